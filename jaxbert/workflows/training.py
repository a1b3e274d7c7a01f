"""Takes a run folder to its last step, from its latest checkpoint or from the start."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from jaxbert import console
from jaxbert.models.network import Params
from jaxbert.runs.folder import RunFolder
from jaxbert.training.checkpoints import CheckpointConfig, Checkpoints, memory_gb
from jaxbert.training.hardware import explaining_out_of_memory
from jaxbert.training.loop import Course, Loop
from jaxbert.training.metrics_log import MetricsLog
from jaxbert.training.step import State, TrainStep


def train(
    run: RunFolder,
    course: Course,
    checkpoint: CheckpointConfig,
    given: Callable[[], Params | None],
    judge_start: Callable[[Mapping[str, float]], None] | None = None,
) -> None:
    """A new run begins with the `given` parameters and, if there is a `judge_start`, scores them.

    A course that follows another takes over the parts that they share, with a new optimizer.
    """
    step, end = course.step, course.first_step + course.train.steps
    with (
        explaining_out_of_memory(course.train.accumulation),
        contextlib.closing(Checkpoints(run.checkpoints, checkpoint)) as checkpoints,
    ):
        start = max(checkpoints.steps(), default=0)
        if start >= end:
            console.say(f"{run.path} has already finished its steps up to {end:,}.")
            return
        if (size := memory_gb(step.abstract_state)) > checkpoint.max_memory_gb:
            console.say(f"The recurrent memory, {size:.3g} GB, is past checkpoint.max_memory_gb and will not be saved.")
        if start > course.first_step:
            state, progress = _restored(step, checkpoints, start)
        elif start:
            shared = {
                part: tree for part, tree in checkpoints.read_params(start).items() if part in step.shardings.params
            }
            state, progress = (
                step.initial_state((given() or {}) | shared, course.train.seed),
                checkpoints.read_progress(start),
            )
        else:
            state, progress = step.initial_state(given(), course.train.seed), {}
        state = step.with_frozen(state, course.frozen)
        with contextlib.closing(MetricsLog(run.path, start)) as log:
            loop = Loop(course, checkpoints, log, checkpoint.every or course.evaluate_every, progress)
            if judge_start and not start:
                judge_start(loop.evaluate(state, 0))
            loop.run(state, start)


def _restored(step: TrainStep, checkpoints: Checkpoints, start: int) -> tuple[State, dict[str, Any]]:
    console.say(f"Resuming from step {start:,}.")
    state, progress = checkpoints.restore(start, step.abstract_state)
    if state.memory is None and step.abstract_state.memory is not None:
        if memory_gb(step.abstract_state):
            console.warn("The recurrent memory was not saved, so it starts empty.")
        state = state._replace(memory=step.mesh.zero_rows(step.abstract_state.memory))
    return state, progress
