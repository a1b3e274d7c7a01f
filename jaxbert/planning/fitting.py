"""Fits a run to hardware that is not at hand, with that hardware's compiler or else by arithmetic."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxbert import console, libtpu
from jaxbert.errors import UserError
from jaxbert.hardware import gpu_compiler
from jaxbert.hardware.chips import GIB, Hardware
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.hardware.roofline import roofline
from jaxbert.layers.attention import kernel_choice
from jaxbert.layers.network import PLANNED_PLATFORM, SpeedConfig
from jaxbert.planning.planned_run import PlannedRun, StepShape
from jaxbert.planning.result import Budget, StepCost, plan_result
from jaxbert.training.accumulation import USABLE_SHARE, divisors, least_that_fits
from jaxbert.training.footprint import Footprint, compiled_bytes
from jaxbert.training.step import TrainStep

USUAL_UTILISATION = 0.4
_SHARE_OF_THE_CEILING = 0.8  # that hardware is assumed to reach, since launching kernels and communicating take time
_MOST_SPLITS_COMPILED = 3
_MOST_SHAPES_COMPILED = 2  # a task has up to six lengths of row, and the longest says the most
_ROOM_FOR_STATE = 0.4  # the share of a chip's memory, past which the parameters and the optimizer's state are split
_REMATS = ("none", "products", "full")
# The bytes that a compiled step moves for each byte that its backward pass needs, and for each byte of its state.
# They are set so that arithmetic gives no higher ceiling than the compiler for any row of `make ceilings`.
# For most rows it gives a much lower one.
_MOVED_PER_KEPT_BYTE, _MOVED_PER_STATE_BYTE = 8.0, 2.0


class Split(NamedTuple):
    """Holds one way to spread a run over the chips."""

    mesh: MeshConfig
    remat: str


class Fitting:
    """Searches for the fastest settings that fit. Making one changes the platform that this context compiles for."""

    def __init__(self, run: PlannedRun, hardware: Hardware) -> None:
        PLANNED_PLATFORM.set("tpu" if hardware.is_tpu else "gpu")
        self._run, self._hardware = run, hardware
        self._limit = hardware.chip.memory_gib * GIB
        self._devices = hardware.imagined_devices() if hardware.can_be_compiled_for else None
        self._has_cudnn = False
        if self._devices and not hardware.is_tpu:
            self._has_cudnn = gpu_compiler.use_cudnn_if_it_compiles(self._devices[0])
        self._steps: dict[tuple[Split, int], TrainStep] = {}
        self._footprint = functools.cache(self._find_footprint)
        self.split = self._choose_split()

    def result(self, budget: Budget, utilisation: float | None) -> dict[str, Any]:
        """Returns what `plan` returns. The time assumes `utilisation`, as far as each step's ceiling allows it."""
        run, hardware = self._run, self._hardware
        costs = [self._cost(number, utilisation) for number in range(len(run.shapes))]
        with kernel_choice.recorded() as choices:
            parameters = self._find_footprint(len(run.shapes) - 1, self.split.remat).parameters
        if utilisation and (lowest := min(cost.utilisation for cost in costs)) < utilisation:
            console.warn(
                f"This run cannot reach --utilisation {utilisation:g}. The time assumes as low as {lowest:.0%}."
            )
        overrides = [f"mesh.{axis}={size}" for axis, size in self.split.mesh]
        if len(accumulations := {cost.accumulation for cost in costs}) == 1:  # or else each phase finds its own
            overrides.append(f"train.accumulation={accumulations.pop()}")
        overrides.append(f"speed.remat={self.split.remat}")
        peak_flops = hardware.chips * hardware.chip.teraflops * 1e12
        return plan_result(run, costs, budget, peak_flops, self._limit, overrides) | {
            "parameters": parameters,
            "chip": hardware.name,
            "chips": hardware.chips,
            "method": "the compiler" if self._devices else "arithmetic",
            "notes": [*kernel_choice.describe(choices), *self._caveats(choices)],
        }

    def step(self, split: Split, number: int) -> TrainStep:
        """Returns the step of that shape, which keeps whatever it has compiled."""
        if (split, number) not in self._steps:
            step = self._run.shapes[number].train_step(Mesh(split.mesh, self._devices), self._speed(split.remat))
            step.flags |= {} if self._hardware.is_tpu else gpu_compiler.QUICK_FLAGS
            self._steps[split, number] = step
        return self._steps[split, number]

    def _choose_split(self) -> Split:
        """Returns the first split in which the longest rows leave room, or else the one that needs the least."""
        longest, splits = len(self._run.shapes) - 1, list(self._splits())

        def least(split: Split) -> float:
            return self._estimate(split, longest, self._accumulations(split, longest)[-1])

        needed: dict[Split, float] = {}
        room = USABLE_SHARE * self._limit
        while splits and len(needed) < _MOST_SPLITS_COMPILED:
            split = next((split for split in splits if least(split) <= room), None) or min(splits, key=least)
            needed[split] = self._fit(split, longest)[1]
            if needed[split] <= USABLE_SHARE * self._limit:
                return split
            splits = [other for other in splits if least(other) < least(split)]
            room = least(split) * USABLE_SHARE * self._limit / needed[split]
        return min(needed, key=needed.__getitem__)

    def _splits(self) -> Iterator[Split]:
        """Yields the likeliest to be fast first. Recomputing comes next, and splitting a layer is the last resort."""
        run, hardware = self._run, self._hardware
        config, longest, per_slice = run.config, len(run.shapes) - 1, hardware.chips_per_slice
        fixed = {axis: size for axis, size in config.mesh if run.is_given(f"mesh.{axis}") or (size or 1) > 1}
        remats = _REMATS[_REMATS.index(config.speed.remat) :][: 1 if run.is_given("speed.remat") else None]
        is_possible = False
        for tensor in divisors(per_slice):
            unit = hardware.chips // tensor * config.train.least_accumulation
            if config.train.batch_size % unit or ("tensor" not in fixed and config.model.num_heads % tensor):
                continue
            meshes = [
                mesh
                for fsdp in divisors(per_slice // tensor)
                for mesh in [MeshConfig(data=hardware.chips // (fsdp * tensor), fsdp=fsdp, tensor=tensor)]
                if all(size in (None, getattr(mesh, axis)) for axis, size in fixed.items())
            ]
            state = self._footprint(longest, remats[0]).state
            roomy = [mesh for mesh in meshes if state / (mesh.fsdp * tensor) <= _ROOM_FOR_STATE * self._limit]
            is_possible |= bool(meshes)
            yield from (Split(mesh, remat) for remat in remats for mesh in roomy or meshes[-1:])
        if not is_possible:
            given = [f"mesh.{axis}={size}" for axis, size in fixed.items()]
            given.append(f"train.accumulation={config.train.accumulation}")
            raise UserError(
                f"train.batch_size={config.train.batch_size} cannot be divided among {hardware.chips:,} chips with "
                f"{' '.join(given)}. Use a multiple of {hardware.chips * config.train.least_accumulation:,}, fewer "
                "chips, or a mesh whose axes multiply to their number."
            )

    def _fit(self, split: Split, number: int) -> tuple[int, float]:
        """Returns the accumulation that a run would take for that shape, and the bytes that a chip then needs."""
        estimate = functools.partial(self._estimate, split, number)

        def measure(accumulation: int) -> float:
            step, shape = self.step(split, number), self._run.shapes[number]
            if not step.is_compiled(shape.batch, accumulation):
                console.say(
                    f"Compiling rows of {shape.seq_len} for {step.mesh} with train.accumulation={accumulation} and "
                    f"speed.remat={split.remat}. This may take minutes."
                )
            return compiled_bytes(step, shape.batch, accumulation)

        choices, room = self._accumulations(split, number), USABLE_SHARE * self._limit
        return least_that_fits(choices, estimate, measure if self._compiles(number) else estimate, room)

    def _cost(self, number: int, asked: float | None) -> StepCost:
        shape, chip, chips = self._run.shapes[number], self._hardware.chip, self._hardware.chips
        accumulation, needed = self._fit(self.split, number)
        peak_flops, bandwidth = chip.teraflops * 1e12, chip.terabytes_per_second * 1e12
        if self._compiles(number) and not self._hardware.is_tpu:
            program = self.step(self.split, number).compile(shape.batch, accumulation).as_text()
            seconds, reached = roofline(program or "", peak_flops, bandwidth).seconds, _SHARE_OF_THE_CEILING
        else:
            footprint = self._footprint(number, self.split.remat)
            # What is recomputed is moved as often as what is stored.
            kept = self._footprint(number, "none").kept_per_row * shape.rows / chips
            moved = _MOVED_PER_KEPT_BYTE * kept + _MOVED_PER_STATE_BYTE * footprint.state / _state_shards(self.split)
            products = shape.flops / chips * (4 / 3 if self.split.remat == "full" else 1)
            seconds, reached = products / peak_flops + moved / bandwidth, 1.0
        ceiling = shape.flops / chips / peak_flops / seconds
        assumed = min(asked, ceiling) if asked else min(USUAL_UTILISATION, reached * ceiling)
        return StepCost(shape, accumulation, needed, assumed, ceiling)

    def _caveats(self, choices: list[kernel_choice.Choice]) -> list[str]:
        if not self._devices:
            extra = "'jax[tpu]'" if self._hardware.is_tpu else "'jaxbert[cuda]'"
            return [
                f"The memory is an estimate, and the ceiling a low one. For the compiler's figures: pip install {extra}"
            ]
        if self._hardware.is_tpu:
            return ["The memory is the compiler's figure. The ceiling is a low estimate."]
        if not self._has_cudnn and any(choice.kernel == "cuDNN" for choice in choices):
            return ["cuDNN cannot be compiled here. A stand-in takes its place, which makes the ceiling too low."]
        return []

    def _compiles(self, number: int) -> bool:
        shapes = len(self._run.shapes)
        return bool(self._devices) and (number == shapes - 1 or shapes <= _MOST_SHAPES_COMPILED)

    def _accumulations(self, split: Split, number: int) -> list[int]:
        shape, given = self._run.shapes[number], self._run.config.train.accumulation
        if given != "auto" or not shape.stage.objective(self._speed(split.remat)).can_accumulate:
            return [self._run.config.train.least_accumulation]
        return divisors(self._rows_on_a_chip(split, shape))

    def _estimate(self, split: Split, number: int, accumulation: int) -> float:
        rows = self._rows_on_a_chip(split, self._run.shapes[number])
        return self._footprint(number, split.remat).on_a_chip(_state_shards(split), rows, accumulation)

    def _rows_on_a_chip(self, split: Split, shape: StepShape) -> int:
        return shape.rows * split.mesh.tensor // self._hardware.chips

    def _find_footprint(self, number: int, remat: str) -> Footprint:
        shape = self._run.shapes[number]
        return Footprint.of(shape.stage.objective(self._speed(remat)), shape.batch)

    def _speed(self, remat: str) -> SpeedConfig:
        return self._run.config.speed.model_copy(update={"remat": remat})


def environment() -> dict[str, str]:
    """Returns the variables for a process that plans: it leaves this machine's accelerators alone."""
    return libtpu.WITHOUT_A_TPU | gpu_compiler.environment() | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}


def _state_shards(split: Split) -> int:
    return split.mesh.fsdp * split.mesh.tensor
