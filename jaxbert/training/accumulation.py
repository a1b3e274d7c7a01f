"""Chooses how many micro-batches a step is split into, so that it fits in the devices' memory."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.chips import GIB
from jaxbert.hardware.limits import memory_limit
from jaxbert.training.footprint import Footprint, compiled_bytes
from jaxbert.training.step import TrainStep

USABLE_SHARE = 0.9  # of a device's memory. The rest is left for evaluation, saving and the batches in waiting
_WORTH_A_TRY = 1.05  # an estimate that is over the limit by less than this factor is checked by compiling


def choose_accumulation(step: TrainStep, batch: Any, kept: int | None = None) -> int:
    """Returns the least accumulation with which the step leaves a tenth of each device's memory free.

    The step is left compiled for the answer. `kept` is the accumulation of an earlier start, which is returned while
    it still fits. Every host must make this call, and all get the same answer.
    """
    mesh, batch_size = step.mesh, len(jax.tree.leaves(batch)[0])
    mesh.check_batch(batch_size, 1)
    rows = batch_size // mesh.row_shards
    choices = divisors(rows) if step.objective.can_accumulate else [1]
    limit = min(hosts.gather(memory_limit(mesh.local_devices)))

    def measure(accumulation: int) -> float:
        return max(hosts.gather(compiled_bytes(step, batch, accumulation)))

    # A CPU nearly always has room, so the arithmetic is not worth its time there.
    first = kept if kept in choices else 1 if mesh.device.platform == "cpu" else None
    if first and measure(first) <= USABLE_SHARE * limit:
        return first
    footprint = Footprint.of(step.objective, batch)
    accumulation, needed = least_that_fits(
        choices, lambda choice: footprint.on_a_chip(mesh.state_shards, rows, choice), measure, USABLE_SHARE * limit
    )
    if needed > limit:
        size = "more than that" if math.isinf(needed) else f"{needed / GIB:,.1f} GiB"
        raise UserError(
            f"A device has {limit / GIB:,.1f} GiB, and the step needs {size} even with "
            f"train.accumulation={accumulation}. {_remedy(step, footprint, rows, accumulation)}"
        )
    if needed > USABLE_SHARE * limit:
        console.warn(
            f"The step takes {needed / limit:.0%} of a device's memory, so the run may yet run out. "
            f"{_remedy(step, footprint, rows, accumulation)}"
        )
    return accumulation


def least_that_fits(
    choices: list[int], estimate: Callable[[int], float], measure: Callable[[int], float], room: float
) -> tuple[int, float]:
    """Returns the least of the rising `choices` that fits in `room` bytes, or else the last, and the bytes it needs.

    To `measure` takes a compilation, so the `estimate` says where to look, and each measurement corrects it.
    """
    measured: dict[int, float] = {}
    untried = list(choices)
    while untried:
        promising = [choice for choice in untried if _corrected(estimate, measured, choice) <= _WORTH_A_TRY * room]
        if not promising and any(needed <= room for needed in measured.values()):
            break
        tried = promising[0] if promising else untried[-1]
        measured[tried] = measure(tried)
        fits = measured[tried] <= room
        untried = [choice for choice in untried if (choice < tried if fits else choice > tried)]
    best = min((choice for choice, needed in measured.items() if needed <= room), default=choices[-1])
    return best, measured[best]


def divisors(number: int) -> list[int]:
    """Returns the divisors of a number, in rising order."""
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _corrected(estimate: Callable[[int], float], measured: dict[int, float], choice: int) -> float:
    """Returns the bytes to expect. They are a fixed part and a part that is divided by the accumulation."""
    known = [(tried, needed) for tried, needed in measured.items() if math.isfinite(needed)][-2:]
    if not known:
        return estimate(choice)
    if len(known) == 1:
        return estimate(choice) * known[0][1] / estimate(known[0][0])
    (one, bytes_of_one), (other, bytes_of_other) = known
    divided_part = (bytes_of_one - bytes_of_other) / (1 / one - 1 / other)
    return bytes_of_other + divided_part * (1 / choice - 1 / other)


def _remedy(step: TrainStep, footprint: Footprint, rows: int, accumulation: int) -> str:
    """Returns advice that shrinks the largest part of the step's memory."""
    mesh = step.mesh
    state, carried = footprint.state / mesh.state_shards, rows * footprint.carried_per_row
    activations = rows * footprint.kept_per_row / accumulation
    if state >= max(carried, activations):
        if mesh.state_shards < mesh.size:
            remedy = f"Spread them with mesh.data=1 mesh.fsdp={mesh.row_shards}"
        else:
            remedy = "Spread them over more devices with mesh.fsdp, or train a smaller model"
        return f"The parameters and the optimizer's state take the most. {remedy}."
    if carried >= activations:
        return "The rows' recurrent memory takes the most. Use more devices, or a smaller train.batch_size."
    if step.speed.remat != "full":
        return "The activations take the most. Recompute them with speed.remat=full."
    smaller = "train.seq_len" if step.objective.can_accumulate else "train.batch_size"
    return f"The activations take the most. Split them with mesh.tensor, or use a smaller {smaller}."
