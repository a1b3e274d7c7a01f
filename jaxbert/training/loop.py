"""The training loop: step, log, evaluate and save, from wherever the run last stopped."""

import contextlib
import functools
import time
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.training import progress
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.evaluation import Evaluator
from jaxbert.training.hardware import peak_flops
from jaxbert.training.metrics_log import MetricsLog
from jaxbert.training.objective import Feed
from jaxbert.training.prefetch import prefetched
from jaxbert.training.step import Outcome, State, TrainStep
from jaxbert.training.tally import Tally
from jaxbert.training.train_config import TrainConfig


@dataclass
class _Window:
    """The steps since the last log line. Their outcomes stay on the device until the next."""

    flops_per_token: float
    outcomes: list[Outcome] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)


@dataclass
class Loop:
    step: TrainStep
    feed: Feed
    evaluator: Evaluator | None
    checkpoints: Checkpoints
    log: MetricsLog
    train: TrainConfig
    evaluate_every: int
    save_every: int
    # Real tokens and seconds of training so far, over all resumes.
    spent: dict[str, float] = field(default_factory=lambda: {"tokens": 0, "seconds": 0.0})

    def run(self, state: State, start: int) -> State:
        self._peak = peak_flops(self.step.mesh.device) * self.step.mesh.size
        ends = [phase.start for phase in self.train.phases[1:]] + [self.train.steps]
        for phase, end in zip(self.train.phases, ends, strict=True):
            if steps := range(max(start, phase.start), end):
                console.say(f"Compiling the step for rows of {phase.seq_len}.")
                state = self._run_phase(state, steps, phase.seq_len)
        return state

    def _run_phase(self, state: State, steps: range, seq_len: int) -> State:
        compiled = self.step.compile(self._batch(steps.start))
        flops_per_token = self.step.objective.flops_per_token(seq_len)
        window = _Window(flops_per_token)
        with contextlib.closing(prefetched(self._batch, steps)) as batches:
            for step, batch in batches:
                state, outcome = compiled(state, batch, np.int32(step))
                window.outcomes.append(outcome)
                done = step + 1
                saves = done % self.save_every == 0 or done == self.train.steps
                evaluates = saves or done % self.evaluate_every == 0
                if evaluates or done % self.train.log_every == 0 or done == steps.stop:
                    self._log(window, done)
                    scores = self.evaluate(state, done) if evaluates else {}
                    if saves:
                        self.checkpoints.save(
                            done, state, dict(self.spent), self.step.objective.cost(scores) if scores else None
                        )
                    window = _Window(flops_per_token)
        return state

    def _batch(self, step: int) -> Any:
        rows = functools.partial(self.feed.batch, step)
        return self.step.mesh.put_rows(rows, self.train.batch_size)

    def _log(self, window: _Window, done: int) -> None:
        outcomes = jax.device_get(window.outcomes)
        seconds = time.perf_counter() - window.began
        for step, outcome in enumerate(outcomes, done - len(outcomes) + 1):
            _require_finite(step, {**outcome.sums, "the gradient": outcome.grad_norm})
        tally = Tally((outcome.sums, outcome.counts) for outcome in outcomes)
        self.spent["tokens"] += tally.counts["tokens"]
        self.spent["seconds"] += seconds
        rate = tally.counts["tokens"] / seconds
        values = self.step.objective.metrics(tally) | {
            "learning_rate": float(self.step.learning_rate(done - 1)),
            "grad_norm": float(np.mean([outcome.grad_norm for outcome in outcomes])),
            "tokens_per_second": rate,
            "utilisation": rate * window.flops_per_token / self._peak,
            "epoch": self.feed.epochs(done),
            **self.spent,
        }
        self.log.write(done, "train", values)
        seconds_per_flop = seconds / len(outcomes) / self._flops_between(done - 1, done)
        progress.show_training(done, self.train.steps, values, seconds_per_flop * self._flops_between(done))

    def _flops_between(self, start: int, end: int | None = None) -> float:
        """For one row of each step, so that the time left allows for longer rows to come."""
        total, end = 0.0, end or self.train.steps
        for phase in reversed(self.train.phases):
            steps = max(0, end - max(start, phase.start))
            total += steps * phase.seq_len * self.step.objective.flops_per_token(phase.seq_len)
            end = min(end, phase.start)
        return total

    def evaluate(self, state: State, done: int) -> dict[str, float]:
        if self.evaluator is None:
            return {}
        values = self.step.objective.metrics(self.evaluator(state.params))
        _require_finite(done, {f"held-out {name}": value for name, value in values.items()})
        self.log.write(done, "heldout", values)
        progress.show_heldout(done, values)
        for concern in self.step.objective.concerns(values) if done else ():
            console.warn(concern)
        return values


def _require_finite(step: int, values: dict[str, Any]) -> None:
    if broken := [name for name, value in values.items() if not np.isfinite(value).all()]:
        raise UserError(
            f"Training diverged at step {step}: not finite in {', '.join(broken)}. Nothing from this step on "
            "was saved. Try a lower optimizer.learning_rate or a longer optimizer.warmup_fraction."
        )
