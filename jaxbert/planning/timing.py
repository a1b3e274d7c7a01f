"""`plan --hardware here`: times a run's step with a few speed settings on the devices at hand."""

import functools
import math
import time
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from jaxbert import console
from jaxbert.data.rows import Batch
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.allocator import keeping_freed_memory
from jaxbert.hardware.limits import memory_limit, peak_flops
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.attention import kernel_choice
from jaxbert.layers.network import SpeedConfig
from jaxbert.planning.planned_run import PlannedRun, StepShape
from jaxbert.planning.result import Budget, StepCost, plan_result
from jaxbert.training.accumulation import USABLE_SHARE, divisors, least_that_fits
from jaxbert.training.footprint import Footprint, compiled_bytes
from jaxbert.training.step import TrainStep

# The settings to try on each platform, with the most promising first.
_CANDIDATES: dict[str, list[tuple[str, Any]]] = {
    "cpu": [("dtype", "bfloat16"), ("layers", "scan")],
    "gpu": [("compiler_flags", False), ("remat", "products"), ("attention", "plain")],
    "tpu": [("remat", "products"), ("layers", "unroll"), ("attention", "plain"), ("compiler_flags", False)],
}
_PATIENCE_SECONDS = 240  # after which no further setting is begun
_SECONDS_TIMED, _LEAST_STEPS, _MOST_STEPS = 3.0, 2, 50
_LONGEST_STEP_SECONDS = 1.5  # at the peak rate. A step with more work is timed on fewer rows
_MOST_MICRO_BATCHES = 4  # in a timed step; the rest would take as long each
_LEAST_GAIN = 1.03  # that counts as faster, and not as noise


class _Trial(NamedTuple):
    changes: dict[str, Any]  # to the `speed` section
    cost: StepCost
    tokens_per_second: float
    timed_rows: int
    parameters: int
    kernels: list[kernel_choice.Choice]


def time_here(run: PlannedRun, budget: Budget) -> dict[str, Any]:
    """Returns what `plan` returns, from the fastest of a few settings. Every host must make this call."""
    mesh, deadline = Mesh(run.config.mesh), time.monotonic() + _PATIENCE_SECONDS
    mesh.check_batch(run.config.train.batch_size, run.config.train.least_accumulation)
    limit = min(hosts.gather(memory_limit(mesh.local_devices)))
    main = max(run.shapes, key=lambda shape: shape.steps * shape.flops)

    def has_time() -> bool:
        return all(hosts.gather(time.monotonic() < deadline))

    best = _try(run, main, mesh, limit, {})
    trials, untried = [best], []
    for key, value in _CANDIDATES.get(mesh.device.platform, []):
        is_idle = key == "attention" and all(choice.kernel == kernel_choice.PLAIN for choice in best.kernels)
        if run.is_given(f"speed.{key}") or getattr(run.config.speed, key) == value or is_idle:
            continue
        if not has_time():
            untried.append(f"speed.{key}={value}")
            continue
        trials.append(_try(run, main, mesh, limit, best.changes | {key: value}))
        best = trials[-1] if trials[-1].tokens_per_second > _LEAST_GAIN * best.tokens_per_second else best
    if not best.tokens_per_second:
        raise UserError("The step does not fit on these devices. Try speed.remat=full, mesh.fsdp or shorter rows.")

    notes = kernel_choice.describe(best.kernels)
    costs = {id(main): best.cost}
    for shape in reversed(run.shapes):
        if shape is not main and (shape is run.shapes[-1] or (len(run.shapes) == 2 and has_time())):
            costs[id(shape)] = _try(run, shape, mesh, limit, best.changes).cost
    if len(costs) < len(run.shapes):
        notes.append(f"Lengths that were not timed are assumed to run at the utilisation of rows of {main.seq_len}.")
    if best.timed_rows < main.rows:
        notes.append(
            f"{best.timed_rows:,} of the batch's {main.rows:,} rows were timed, so a run may be a little faster."
        )
    if untried:
        notes.append(f"There was no time to try {', '.join(untried)}. Give one as an override to time it.")
    # A shape that does not fit has no speed of its own either.
    found = [costs.get(id(shape), best.cost._replace(shape=shape)) for shape in run.shapes]
    found = [cost._replace(utilisation=cost.utilisation or best.cost.utilisation) for cost in found]
    return plan_result(run, found, budget, peak_flops(mesh.device) * mesh.size, limit, _overrides(best.changes)) | {
        "parameters": best.parameters,
        "chip": mesh.device.device_kind,
        "chips": mesh.size,
        "method": "timing",
        "tokens_per_second": best.tokens_per_second,
        "trials": [
            {"overrides": _overrides(trial.changes), "tokens_per_second": trial.tokens_per_second} for trial in trials
        ],
        "notes": notes,
    }


def _try(run: PlannedRun, shape: StepShape, mesh: Mesh, limit: float, changes: dict[str, Any]) -> _Trial:
    """Compiles and times one shape of step. One that does not fit has a speed of zero."""
    name = " ".join(_overrides(changes)) or "the config's own settings"
    console.say(f"Compiling and timing rows of {shape.seq_len} with {name}.")
    speed = SpeedConfig(**run.config.speed.model_dump() | changes)
    objective, rows = shape.stage.objective(speed), shape.rows // mesh.row_shards
    peak = min(hosts.gather(peak_flops(mesh.device))) * mesh.size
    affordable = max(1, int(rows * _LONGEST_STEP_SECONDS * peak / shape.flops))

    @functools.cache
    def sample(accumulation: int) -> tuple[TrainStep, Any, int]:
        """Returns a step and a batch with a few of the real step's micro-batches, and their number."""
        micro_rows = min(rows // accumulation, affordable)
        count = min(accumulation, _MOST_MICRO_BATCHES, max(1, affordable // micro_rows))
        size = count * micro_rows * mesh.row_shards
        batch = mesh.put_rows(functools.partial(_full_rows, run, shape), size)
        return shape.train_step(mesh, speed, size), batch, count

    def estimate(accumulation: int) -> float:
        return footprint.on_a_chip(mesh.state_shards, rows, accumulation)

    def measure(accumulation: int) -> float:
        if rows // accumulation > affordable:
            return estimate(accumulation)
        step, batch, count = sample(accumulation)
        left_out = rows - count * (rows // accumulation)
        return max(hosts.gather(compiled_bytes(step, batch, count))) + left_out * footprint.carried_per_row

    with kernel_choice.recorded() as kernels:
        footprint = Footprint.of(objective, shape.batch)
        _trace_evaluation(shape, speed)
    is_free = run.config.train.accumulation == "auto" and objective.can_accumulate
    choices = divisors(rows) if is_free else [run.config.train.least_accumulation]
    accumulation, needed = least_that_fits(choices, estimate, measure, USABLE_SHARE * limit)
    timed_rows, rate = 0, 0.0
    if needed <= limit:
        step, batch, count = sample(accumulation)
        timed_rows = len(jax.tree.leaves(batch)[0])
        rate = timed_rows * shape.seq_len / _seconds_a_step(step, batch, count, shape)
    utilisation = rate * shape.flops / (shape.rows * shape.seq_len) / peak
    console.say(f"{rate:,.0f} tokens/s, {utilisation:.0%} of peak." if rate else "It does not fit.")
    cost = StepCost(shape, accumulation, needed, utilisation)
    return _Trial(changes, cost, rate, timed_rows, footprint.parameters, kernels)


def _seconds_a_step(step: TrainStep, batch: Any, accumulation: int, shape: StepShape) -> float:
    compiled, votes = step.compile(batch, accumulation), step.mesh.votes(0)
    state = step.initial_state()
    # A teacher's values do not change the time.
    frozen = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.01, leaf.dtype), step.abstract_state.frozen)
    state = step.with_frozen(state, frozen)

    def seconds_for(steps: int) -> float:
        nonlocal state
        began = time.perf_counter()
        for number in range(steps):
            state, outcome = compiled(state, batch, np.int32(number), np.uint32(0), votes)
        if not outcome.is_finite:
            raise UserError(
                f"A step on rows of {shape.seq_len} is not finite here. Please report this, with the config."
            )
        return max(hosts.gather(time.perf_counter() - began)) / steps

    with keeping_freed_memory(step.mesh.device):
        seconds_for(1)  # the first step loads the program
        return seconds_for(min(max(math.ceil(_SECONDS_TIMED / seconds_for(1)), _LEAST_STEPS), _MOST_STEPS))


def _full_rows(run: PlannedRun, shape: StepShape, places: np.ndarray) -> Any:
    """Returns rows of that shape. Without data they are random tokens, since a kernel may skip padding."""
    feed, train = shape.stage.feed, shape.stage.train
    batches = (feed.batch(step, places) for step in feed.first_steps(0, train.steps))
    batch = next(batch for batch in batches if jax.tree.leaves(batch)[0].shape[1] == shape.seq_len)

    def filled(rows: Any) -> Any:
        if not isinstance(rows, Batch) or rows.example_numbers.any():
            return rows
        ids = np.random.default_rng(0).integers(run.config.model.vocab_size, size=rows.input_ids.shape, dtype=np.int32)
        positions = np.broadcast_to(np.arange(shape.seq_len, dtype=np.int32), ids.shape)
        return rows._replace(input_ids=ids, example_numbers=np.ones_like(rows.example_numbers), positions=positions)

    return jax.tree.map(filled, batch, is_leaf=lambda node: isinstance(node, Batch))


def _trace_evaluation(shape: StepShape, speed: SpeedConfig) -> None:
    """Has the kernel of evaluation checked too. It has no dropout, so it may be fused where training's is not."""
    objective = shape.stage.objective(speed)

    def evaluate(batch: Any, memory: Any) -> Any:
        params = objective.init(jax.random.key(0)) | objective.init_frozen(jax.random.key(0))
        return objective.loss(nn.unbox(params), objective.corrupt(batch)[0], None, memory)

    jax.eval_shape(evaluate, shape.batch, objective.memory(shape.rows))


def _overrides(changes: dict[str, Any]) -> list[str]:
    return [f"speed.{key}={str(value).lower()}" for key, value in changes.items()]
