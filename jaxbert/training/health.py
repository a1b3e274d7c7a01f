"""Watches each step's outcome for numbers that are not finite, and for spikes."""

import collections
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxbert.errors import UserError
from jaxbert.training.step import Outcome

MOST_SKIPPED, _RECENT_STEPS = 5, 100
_LEAST_HISTORY = 20
_SPIKE_NATS, _SPIKE_DEVIATIONS = 1.0, 12  # above the median, both. The second in median absolute deviations
_REMEDY = "a lower optimizer.learning_rate or another train.seed; `pretrain --from RUN@STEP` keeps the steps before"


class Health:
    def __init__(self, weights: Mapping[str, float], warn: Callable[[int, str], None]) -> None:
        self._weights, self._warn = weights, warn
        self._losses = collections.deque[float](maxlen=_RECENT_STEPS)
        self._skipped = collections.deque[int](maxlen=MOST_SKIPPED)
        self._last_spike = -_RECENT_STEPS

    def is_failing(self, step: int) -> bool:
        """Two steps in a row point to the weights, and one to its batch."""
        return list(self._skipped)[-2:] == [step - 1, step]

    def check(self, outcomes: Sequence[Outcome], first_step: int) -> None:
        for step, outcome in enumerate(outcomes, first_step):
            if outcome.is_finite:
                self._note_loss(step, outcome)
                continue
            terms = {name: outcome.sums[name] for name in self._weights}
            broken = ", ".join(name for name, total in terms.items() if not np.isfinite(total)) or "the gradient"
            self._warn(step, f"Step {step:,} is not finite in {broken}, so it changed no weight.")
            self._skipped.append(step)
            if len(self._skipped) == MOST_SKIPPED and step - self._skipped[0] < _RECENT_STEPS:
                raise self.divergence(step, f"{MOST_SKIPPED} steps since step {self._skipped[0]:,} were")

    def divergence(self, step: int, subject: str) -> UserError:
        message = f"Training diverged at step {step:,}: {subject} not finite."
        self._warn(step, message)
        return UserError(f"{message} The checkpoints are intact. Go on with {_REMEDY}.")

    def _note_loss(self, step: int, outcome: Outcome) -> None:
        loss = sum(
            w * float(outcome.sums[name]) / max(1, int(outcome.counts[name])) for name, w in self._weights.items()
        )
        if len(self._losses) >= _LEAST_HISTORY and step - self._last_spike >= _RECENT_STEPS:
            usual = np.median(self._losses)
            if loss - usual > max(_SPIKE_NATS, _SPIKE_DEVIATIONS * np.median(np.abs(np.array(self._losses) - usual))):
                self._last_spike = step
                self._warn(
                    step,
                    f"The loss spiked at step {step:,}, from about {usual:.2f} to {loss:.2f}. "
                    f"If it stays, try {_REMEDY}.",
                )
        self._losses.append(loss)
