"""A stage of a run: what is trained on which rows, and the same thing compiled for the devices at hand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxbert import console, watchdog
from jaxbert.hardware.limits import peak_flops
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.attention import kernel_choice
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.training.accumulation import choose_accumulation
from jaxbert.training.evaluation import Evaluator
from jaxbert.training.objective import Feed, Heldout, Objective
from jaxbert.training.optimizers import OptimizerConfig
from jaxbert.training.step import TrainStep
from jaxbert.training.train_config import TrainConfig

Probe = Callable[[Params], dict[str, float]]  # scores the parameters on something other than their own loss
_COMPILING_SECONDS = 4 * watchdog.HOUR


@dataclass(frozen=True)
class Stage:
    """Describes one objective trained with one optimizer, whatever the hardware. Most runs have a single stage."""

    objective: Callable[[SpeedConfig], Objective]  # a function, so that a plan can try several speed settings
    feed: Feed
    heldout: Callable[[int], Heldout] | None  # takes a batch size
    train: TrainConfig
    optimizer: OptimizerConfig
    evaluate_every: int
    description: str  # its steps and rows, for the start of a run
    frozen: Params = field(default_factory=dict)  # at least the parts that the objective's `init_frozen` names
    first_step: int = 0  # the number of steps in the run's earlier stages
    heldout_name: str | None = None  # changes with the held-out rows, if a resumed run may have other ones
    probes: Sequence[Callable[[Mesh, SpeedConfig], Probe]] = ()

    @property
    def last_step(self) -> int:
        """The run's step count when this stage ends."""
        return self.first_step + self.train.steps

    def batch_shapes(self, start: int = 0) -> list[Any]:
        """Returns each shape that a global batch has from the stage's step `start` on, with the shortest rows first."""
        return sorted(map(self._batch_shape, self.feed.first_steps(start, self.train.steps)), key=row_length)

    def _batch_shape(self, step: int) -> Any:
        rows = self.train.phase_at(step).batch_size
        one_row = self.feed.batch(step, np.arange(1))
        return jax.tree.map(lambda array: jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype), one_row)


class CompiledStage:
    """Holds a stage's train step and evaluator on a mesh. Runs that differ only in their seed can share one."""

    def __init__(self, stage: Stage, mesh: Mesh, speed: SpeedConfig) -> None:
        self.objective = stage.objective(speed)
        train = stage.train
        self.step = TrainStep(
            self.objective, train.steps, train.batch_size, stage.optimizer, mesh, speed, train.phases[-1].start
        )
        self.evaluator = Evaluator(self.objective, mesh)
        # On a CPU this is timed, which must be done before a run's own threads begin to compete for the cores.
        self.peak_flops = peak_flops(mesh.device) * mesh.size
        self.probes = [build(mesh, speed) for build in stage.probes]
        self.accumulations: dict[str, int] = {}  # by the shape of the batch, such as "256x128"

    def compile(self, stage: Stage, start: int, recorded: Mapping[str, int]) -> None:
        """Compiles the evaluation, and the step for every batch shape from the stage's step `start` on.

        With `train.accumulation=auto`, a shape keeps its `recorded` accumulation for as long as that fits.
        """
        with kernel_choice.recorded() as choices, watchdog.limited("compiling", _COMPILING_SECONDS):
            for batch in stage.batch_shapes(start):
                shape, accumulation = shape_name(batch), stage.train.accumulation
                if shape in self.accumulations:
                    continue
                console.say(f"Compiling the step for rows of {row_length(batch)}.")
                if accumulation == "auto":
                    accumulation = choose_accumulation(self.step, batch, recorded.get(shape))
                    if accumulation > 1:
                        console.say(f"Each batch is split into {accumulation} micro-batches (train.accumulation=auto).")
                self.step.compile(batch, accumulation)
                self.accumulations[shape] = accumulation
        for line in kernel_choice.describe(choices):
            console.say(line)
        if heldout := self.heldout(stage):
            state = self.step.abstract_state
            with watchdog.limited("compiling", _COMPILING_SECONDS):
                self.evaluator.compile(state.params | state.frozen, heldout)

    def step_for(self, batch: Any) -> jax.stages.Compiled:
        """Returns the compiled step for a batch of a shape that `compile` has seen."""
        return self.step.compile(batch, self.accumulations[shape_name(batch)])

    def heldout(self, stage: Stage) -> Heldout | None:
        """Returns the held-out rows, in batches no larger than the smallest micro-batch of training."""
        micro_batch = max(1, stage.train.batch_size // max(self.accumulations.values()))
        return stage.heldout(micro_batch) if stage.heldout else None


def row_length(batch: Any) -> int:
    """Returns the number of tokens in each row. A batch's first array holds its token ids."""
    return jax.tree.leaves(batch)[0].shape[1]


def shape_name(batch: Any) -> str:
    """Returns the batch's rows and their length, as in "256x128"."""
    return f"{len(jax.tree.leaves(batch)[0])}x{row_length(batch)}"
