"""The training loop: it steps, logs, evaluates and saves, from wherever the run last stopped."""

import collections
import contextlib
import datetime
import enum
import functools
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbert import console, watchdog
from jaxbert.hardware import hosts, profiling
from jaxbert.hardware.allocator import keeping_freed_memory
from jaxbert.training import callbacks
from jaxbert.training.checkpoint_writer import CheckpointWriter
from jaxbert.training.health import Health
from jaxbert.training.metrics_log import MetricsLog
from jaxbert.training.retention import CheckpointConfig
from jaxbert.training.signals import Caught
from jaxbert.training.stage import CompiledStage, Stage, row_length
from jaxbert.training.step import Outcome, State
from jaxbert.training.tally import Tally

_BATCHES_AHEAD = 2
_STEPS_AHEAD = 2


class _Request(enum.IntEnum):
    """What a host asks for after a step. The highest request of any host is what all of them do."""

    CONTINUE = 0
    SAVE = 1
    STOP = 2


@dataclass
class _Interval:
    """Collects the steps since the last log line. Their outcomes stay on the device until the next line."""

    outcomes: list[Outcome] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock, so that other work does not count as training time."""
        jax.block_until_ready(self.outcomes)
        stopped = time.perf_counter()
        yield
        self.began += time.perf_counter() - stopped


class Loop:
    """Trains one stage. Steps are numbered within the whole run, by how many have been done."""

    def __init__(
        self,
        stage: Stage,
        compiled: CompiledStage,
        checkpoints: CheckpointWriter,
        log: MetricsLog,
        progress: Mapping[str, Any],
        caught: Caught,
        first_loss: float | None = None,
    ) -> None:
        self._stage = stage
        self._compiled = compiled
        self._objective = compiled.objective
        self._mesh = compiled.step.mesh
        self._heldout = compiled.heldout(stage)
        self._checkpoints = checkpoints
        self._metrics = log
        self._caught = caught
        self._callbacks = callbacks.attached()
        self._health = Health(self._objective.weights, self._warn, first_loss)
        self._step_pace, self._evaluation_pace, self._probe_pace = watchdog.Pace(), watchdog.Pace(), watchdog.Pace()
        self._interval = _Interval()
        self._details: dict[str, Any] = {}  # of the latest evaluation
        self._as_votes = functools.cache(self._mesh.votes)
        self._earlier_vote: Any = _Request.CONTINUE
        # The real tokens and the seconds of training so far, over all resumes.
        self._spent = {name: progress.get(name, 0) for name in ("tokens", "seconds")}

    def run(self, state: State, start: int, saving: CheckpointConfig, trace_folder: Path | None = None) -> None:
        """Trains from step `start` until the stage's last step, or until any host receives a signal."""
        stage = self._stage
        steps = range(start - stage.first_step, stage.train.steps)
        traced = profiling.traced_steps(steps.start, steps.stop) if trace_folder else range(0)
        with (
            keeping_freed_memory(self._mesh.device),
            contextlib.closing(_prefetched(self._batch, steps)) as batches,
            contextlib.ExitStack() as trace,
        ):
            self._interval = _Interval()
            for index in steps:
                step = stage.first_step + index + 1
                if trace_folder and index == traced.start:
                    with self._interval.paused():
                        trace.enter_context(profiling.tracing(trace_folder))
                with self._step_pace.limited(f"on step {step:,}"):
                    state = self._take_step(state, next(batches), index)
                    if traced and index == traced[-1]:
                        with self._interval.paused(), watchdog.limited("writing the trace", watchdog.HOUR):
                            trace.close()
                    if self._after_step(state, step, saving) == _Request.STOP:
                        return

    def _take_step(self, state: State, batch: Any, index: int) -> State:
        seed, votes = np.uint32(self._stage.train.seed), self._as_votes(self._own_request())
        state, outcome = self._compiled.step_for(batch)(state, batch, np.int32(index), seed, votes)
        self._interval.outcomes.append(outcome)
        self._interval.lengths.append(row_length(batch))
        # The host stays only a few steps ahead of the devices, so the watchdog can tell a hang from a long queue.
        jax.block_until_ready(self._interval.outcomes[-_STEPS_AHEAD:][0])
        return state

    def _after_step(self, state: State, step: int, saving: CheckpointConfig) -> _Request:
        """Logs, evaluates and saves if it is time to, and returns what the hosts have asked for."""
        stage, done = self._stage, step - self._stage.first_step
        self._tell("on_step", step, state.params)
        # Hosts must decide alike, so the step counts their votes. Reading them a step late idles no device.
        vote, self._earlier_vote = _Request(int(self._earlier_vote)), self._interval.outcomes[-1].vote
        request = vote if hosts.count() > 1 else self._own_request()
        is_last, is_for_good = step == stage.last_step, bool(saving.keep_every and step % saving.keep_every == 0)
        is_planned_save = is_last or is_for_good or done % (saving.every or stage.evaluate_every) == 0
        evaluates = is_planned_save or done % stage.evaluate_every == 0
        if evaluates or request or done % stage.train.log_every == 0:
            self._log(self._interval, step)
            scores = self.evaluate(state, step) if evaluates else {}
            # Weights that keep failing must not push good checkpoints out.
            if (is_planned_save or request) and (is_last or not self._health.is_failing(step)):
                self._save(state, step, scores if is_planned_save else None, is_for_good)
                self._earlier_vote = _Request.CONTINUE
            self._interval = _Interval()
        return request

    def evaluate(self, state: State, step: int) -> dict[str, float]:
        """Scores the held-out rows and any probes, logs the metrics, and returns those of the held-out rows."""
        values = self._score_heldout_rows(state, step)
        if self._compiled.probes:
            with self._probe_pace.limited("scoring the probes"):
                scores = {name: score for probe in self._compiled.probes for name, score in probe(state.params).items()}
            _show_scores("probes", step, scores)
            self._record(step, "probes", scores)
        return values

    def _score_heldout_rows(self, state: State, step: int) -> dict[str, float]:
        if self._heldout is None:
            return {}
        with self._evaluation_pace.limited("scoring the held-out rows"):
            tally = self._compiled.evaluator(state.params | state.frozen, self._heldout)
            values = self._objective.metrics(tally)
        if broken := [name for name, value in values.items() if not np.isfinite(value)]:
            raise self._health.divergence(step, f"the held-out {', '.join(broken)} came out not finite")
        self._details = self._objective.details(tally)
        _show_scores("held-out", step, values)
        self._record(step, "heldout", values)
        self._health.check_heldout(step, values["loss"], self._objective.is_worse_than_guessing(values))
        if step:
            for message in self._objective.warnings(values):
                self._warn(step, message)
        return values

    def _own_request(self) -> _Request:
        if self._caught.number:
            return _Request.STOP
        return _Request.SAVE if self._checkpoints.is_overdue() else _Request.CONTINUE

    def _batch(self, index: int) -> Any:
        rows = functools.partial(self._stage.feed.batch, index)
        return self._mesh.put_rows(rows, self._stage.train.phase_at(index).batch_size)

    def _save(self, state: State, step: int, scores: dict[str, float] | None, is_for_good: bool) -> None:
        """Begins a checkpoint. Only a planned one has `scores`, so that the best does not depend on the clock."""
        notes: dict[str, Any] = {"unplanned": True} if scores is None else {"for_good": is_for_good}
        if scores and (cost := self._objective.cost(scores)) is not None:
            notes |= {"cost": cost, "heldout": self._stage.heldout_name}
        progress = self._spent | {"heldout": scores or {}, "log": self._metrics.unwritten()}
        progress |= {"details": self._details} if scores and self._details else {}
        self._checkpoints.save(step, state, progress, notes)
        self._tell("on_checkpoint", step)

    def _log(self, interval: _Interval, step: int) -> None:
        stage, done = self._stage, step - self._stage.first_step
        attempts = jax.device_get(interval.outcomes)
        seconds = time.perf_counter() - interval.began
        self._health.check(attempts, step - len(attempts) + 1)
        self._checkpoints.check()
        self._spent["seconds"] += seconds
        if not (outcomes := [outcome for outcome in attempts if outcome.is_finite]):
            return
        tally = Tally((outcome.sums, outcome.counts) for outcome in outcomes)
        self._spent["tokens"] += tally.counts["tokens"]
        flops = sum(
            int(outcome.counts["tokens"]) * self._objective.flops_per_token(length)
            for outcome, length in zip(attempts, interval.lengths, strict=True)
        )
        values = self._objective.metrics(tally) | {
            "learning_rate": float(self._compiled.step.learning_rate(done - 1)),
            "grad_norm": float(np.mean([outcome.grad_norm for outcome in outcomes])),
            "tokens_per_second": tally.counts["tokens"] / seconds,
            "utilisation": flops / seconds / self._compiled.peak_flops,
            "epoch": stage.feed.epochs(done),
            **self._spent,
        }
        # The time left goes by work and not by steps, since longer rows may be still to come.
        work_left = self._work(stage.feed.steps_by_length(done, stage.train.steps))
        _show_progress(
            step, stage.last_step, values, seconds * work_left / self._work(collections.Counter(interval.lengths))
        )
        self._record(step, "train", values)

    def _work(self, steps_by_length: Mapping[int, float]) -> float:
        """Returns the FLOPs of so many steps with rows of each length."""
        train = self._stage.train
        rows = {phase.seq_len: phase.batch_size for phase in train.phases}
        return sum(
            steps * rows.get(length, train.batch_size) * length * self._objective.flops_per_token(length)
            for length, steps in steps_by_length.items()
        )

    def _record(self, step: int, split: str, values: Mapping[str, float]) -> None:
        self._metrics.write(step, split, values)
        self._tell("on_metrics", step, split, values)

    def _warn(self, step: int, message: str) -> None:
        console.warn(message)
        self._metrics.warn(step, message)
        self._tell("on_warning", step, message)

    def _tell(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            with watchdog.limited("running a callback", 12 * watchdog.HOUR):
                getattr(callback, event)(*arguments)


def _prefetched(build: Callable[[int], Any], steps: range) -> Generator[Any, None, None]:
    """Yields the batch of each step, which another thread builds a little ahead."""
    pending: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(1, "jaxbert-rows") as thread:
        for step in steps:
            pending.append(thread.submit(build, step))
            if len(pending) > _BATCHES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _show_scores(title: str, step: int, values: Mapping[str, float]) -> None:
    shown = (f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}" for name, value in values.items())
    console.say(f"{title} at step {step:,}:  " + "  ".join(shown))


def _show_progress(step: int, steps: int, values: Mapping[str, float], seconds_left: float) -> None:
    console.say(
        f"step {step:>{len(f'{steps:,}')},}/{steps:,}  loss {values['loss']:.3f}  "
        f"{values['tokens_per_second']:,.0f} tokens/s  {values['utilisation']:.0%} of peak  "
        f"epoch {values['epoch']:.2f}  {datetime.timedelta(seconds=round(seconds_left))} left"
    )
