"""The train step: one jitted, sharded function that gives the same gradient however a batch is split."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec

from jaxbert.errors import UserError
from jaxbert.hardware import compiler
from jaxbert.hardware.mesh import Mesh, constrain, put
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.training import optimizers
from jaxbert.training.objective import Contrastive, Objective, Result
from jaxbert.training.tally import Totals

_Share = Callable[..., tuple[jax.Array, Result]]  # a micro-batch's part of the loss, as `_share_of_loss` gives it


class State(NamedTuple):
    """Holds everything that one step passes to the next."""

    params: Params
    optimizer: Any
    memory: Any = None  # what each row of the batch carries from one step to the next
    frozen: Any = None  # parameters that are only read


class Outcome(NamedTuple):
    """Holds what a step reports to the host."""

    sums: Totals
    counts: Totals
    grad_norm: jax.Array
    is_finite: jax.Array  # if not, the step changed nothing
    vote: jax.Array  # the highest vote of any host


class TrainStep:
    """Builds and compiles the function that takes one optimizer step.

    `steps` is the length of the learning-rate schedule, and `short_steps` that of its short phase. `batch_size` is the
    number of rows that carry a recurrent memory, if the objective has one.
    """

    def __init__(
        self,
        objective: Objective,
        steps: int,
        batch_size: int,
        optimizer: optimizers.OptimizerConfig,
        mesh: Mesh,
        speed: SpeedConfig,
        short_steps: int = 0,
    ) -> None:
        self.objective = objective
        self.mesh = mesh
        self.speed = speed
        self.learning_rate = optimizers.schedule(optimizer, steps, short_steps)
        self._compiled: dict[Any, jax.stages.Compiled] = {}
        self.flags = compiler.flags(mesh.device.platform) if speed.compiler_flags else {}
        boxed = jax.eval_shape(objective.init, jax.random.key(0))
        params = nn.unbox(boxed)
        self.parameter_count = sum(leaf.size for leaf in jax.tree.leaves(params))
        self._is_fixed = _mark_fixed(params, objective.fixed_parameters, objective.fixed_entries)
        self._optimizer = optimizers.Optimizer(
            optimizer, self.learning_rate, boxed, self._is_fixed, speed.compute_dtype, mesh
        )

        frozen = jax.eval_shape(objective.init_frozen, jax.random.key(0))
        memory = objective.memory(batch_size)
        shapes = State(params, jax.eval_shape(self._optimizer.init, params), memory, nn.unbox(frozen))
        of_memory = jax.tree.map(lambda _: mesh.rows, memory)
        self.shardings = State(
            mesh.shardings(boxed), self._optimizer.shardings(mesh), of_memory, mesh.shardings(frozen)
        )
        self.abstract_state = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            shapes,
            self.shardings,
        )

    def initial_state(self, given: Params | None = None, seed: int = 0) -> State:
        """Returns the state before the first step. The `given` parts of the model replace newly drawn ones.

        It is created already sharded, so that no device needs room for the whole model.
        """
        given = given or {}
        shardings = {part: tree for part, tree in self.shardings.params.items() if part not in given}

        def create(seed: jax.Array, placed: Params) -> tuple[Params, Any]:
            params = nn.unbox(self.objective.init(jax.random.key(seed)))
            # Some optimizers keep a copy of the starting parameters, so they must see the given ones.
            return {part: params[part] for part in shardings}, self._optimizer.init(params | placed)

        placed = {part: put(tree, self.shardings.params[part]) for part, tree in given.items()}
        new, optimizer = jax.jit(create, out_shardings=(shardings, self.shardings.optimizer))(np.uint32(seed), placed)
        return State(new | placed, optimizer, self.mesh.zero_rows(self.abstract_state.memory), {})

    def with_frozen(self, state: State, frozen: Params) -> State:
        """Returns the state with parameters that are only read, such as a teacher's, placed on the mesh."""
        return state._replace(frozen=put(frozen, self.shardings.frozen))

    def is_compiled(self, batch: Any, accumulation: int) -> bool:
        """Returns whether `compile` would return at once."""
        return (_shapes(batch), accumulation) in self._compiled

    def compile(self, batch: Any, accumulation: int) -> jax.stages.Compiled:
        """Returns the step for batches of this shape: (state, batch, step number, seed, votes) -> (state, outcome).

        Only the shapes and types of `batch` are read, so its leaves may be `jax.ShapeDtypeStruct`s.
        """
        key = _shapes(batch), accumulation
        if key not in self._compiled:
            self._compiled[key] = compiler.compile_with(self.flags, self.trace(batch, accumulation).lower())
        return self._compiled[key]

    def trace(self, batch: Any, accumulation: int) -> jax.stages.Traced:
        """Returns the step, traced for batches of this shape but not yet compiled."""
        if accumulation > 1 and not self.objective.can_accumulate:
            raise UserError(
                f"This objective compares the rows of a batch with each other, so train.accumulation={accumulation} "
                "would change its loss. Use train.accumulation=1, with speed.remat=full if memory is short."
            )
        self.mesh.check_batch(len(jax.tree.leaves(batch)[0]), accumulation)
        batch = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), batch)
        everywhere = self.mesh.replicated
        jitted = jax.jit(
            self._step,
            static_argnums=5,
            in_shardings=(self.shardings, self.mesh.rows, everywhere, everywhere, self.mesh.by_device),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=0,
        )
        numbers = np.int32(0), np.uint32(0), jax.ShapeDtypeStruct((self.mesh.size,), np.int32)
        return jitted.trace(self.abstract_state, batch, *numbers, accumulation)

    def _step(
        self, state: State, batch: Any, step: jax.Array, seed: jax.Array, votes: jax.Array, accumulation: int
    ) -> tuple[State, Outcome]:
        with self.mesh.tracing():
            grads, sums, counts, memory = self.gradients(
                state.params, batch, step, state.memory, seed, state.frozen, accumulation
            )
            updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
            params = optax.apply_updates(state.params, updates)
            norm = optax.tree.norm(grads)
            is_finite = jnp.isfinite(norm + sum(sums[name] for name in self.objective.weights))
            # The count goes on, so that the schedule keeps to the steps.
            before = state.params, state.optimizer | {"count": optimizer["count"]}, state.memory
            params, optimizer, memory = optax.tree.where(is_finite, (params, optimizer, memory), before)
            return State(params, optimizer, memory, state.frozen), Outcome(sums, counts, norm, is_finite, votes.max())

    def gradients(
        self,
        params: Params,
        batch: Any,
        step: jax.Array,
        memory: Any = None,
        seed: Any = 0,
        frozen: Params | None = None,
        accumulation: int = 1,
    ) -> tuple[Params, Totals, Totals, Any]:
        """Returns the gradient of the whole batch's loss, the objective's sums and counts, and the next memory."""
        dealt, memory = jax.tree.map(lambda rows: _deal(rows, accumulation), (batch, memory))
        counts, frozen, objective = self._count(dealt), frozen or {}, self.objective
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), ~step), accumulation)
        if isinstance(objective, Contrastive) and accumulation > 1:
            cached, sums = _gradient_of_representations(objective, params | frozen, batch, dealt, keys, counts)
            share = functools.partial(_share_by_cached_gradient, objective)
            return self._by_replica(share)(params, frozen, counts, (dealt, keys, cached))[0], sums, counts, None
        share = functools.partial(_share_of_loss, objective)
        accumulate = functools.partial(self._accumulate, share) if objective.rows_interact else self._by_replica(share)
        grads, sums, memory = accumulate(params, frozen, counts, (dealt, keys, memory))
        return grads, sums, counts, jax.tree.map(_collect, memory)

    def _by_replica(self, share: _Share) -> Callable[..., tuple[Params, Totals, Any]]:
        """Returns `_accumulate` as each replica runs it on its own rows, followed by one sum over the replicas.

        Left to the compiler, the replicas would add up their gradients after every micro-batch.
        """
        if self.mesh.replicas == 1:
            return functools.partial(self._accumulate, share)

        def accumulate_and_reduce(*arguments: Any) -> tuple[Params, Totals, Any]:
            grads, sums, memory = self._accumulate(share, *arguments)
            return *jax.lax.psum((grads, sums), "data"), memory

        whole, by_row = PartitionSpec(), PartitionSpec(None, "data")
        arguments, results = (whole, whole, whole, (by_row, whole, by_row)), (whole, whole, by_row)
        return self.mesh.on_each_replica(accumulate_and_reduce, arguments, results)

    def _count(self, dealt: Any) -> Totals:
        """Returns what the sums will be divided by. Corrupting rows twice is cheaper than keeping all their inputs."""
        if self.objective.rows_interact:
            return jax.tree.map(jnp.sum, jax.lax.map(lambda rows: self.objective.corrupt(rows)[1], dealt))
        # Row by row, so that the devices need not communicate inside the loop.
        by_row = jax.vmap(lambda row: self.objective.corrupt(jax.tree.map(lambda array: array[None], row))[1])
        return jax.tree.map(jnp.sum, jax.lax.map(by_row, dealt))

    def _accumulate(
        self, share: _Share, params: Params, frozen: Params, counts: Totals, micro_batches: tuple[Any, jax.Array, Any]
    ) -> tuple[Params, Totals, Any]:
        """Adds up the gradients and sums of micro-batches, each given as its rows, dropout key and memory."""

        def share_of_loss(params: Params, *micro_batch: Any) -> tuple[jax.Array, Result]:
            return share(jax.tree.map(_without_gradient_where, self._is_fixed, params) | frozen, counts, *micro_batch)

        def add(total: Params, micro_batch: tuple[Any, jax.Array, Any]) -> tuple[Params, Result]:
            grads, result = jax.grad(share_of_loss, has_aux=True)(params, *micro_batch)
            return constrain(optax.tree.add(total, grads), self.shardings.params), result

        grads, results = jax.lax.scan(add, optax.tree.zeros_like(params), micro_batches)
        return grads, _add_up(results.sums), results.memory


def _share_of_loss(
    objective: Objective, params: Params, counts: Totals, rows: Any, key: jax.Array, memory: Any
) -> tuple[jax.Array, Result]:
    result = objective.loss(params, objective.corrupt(rows)[0], key, memory)
    return _weighted(objective, result.sums, counts), result._replace(outputs=None)


def _weighted(objective: Objective, sums: Totals, counts: Totals) -> jax.Array:
    terms = (weight * sums[name] / jnp.maximum(counts[name], 1) for name, weight in objective.weights.items())
    return sum(terms, jnp.float32(0))


def _gradient_of_representations(
    objective: Contrastive, params: Params, batch: Any, dealt: Any, keys: jax.Array, counts: Totals
) -> tuple[jax.Array, Totals]:
    """Returns the loss's gradient for each row's representation, by micro-batch, and the batch's sums.

    This first pass keeps no activations. The second has the same dropout keys, and so computes the same values.
    """
    vectors = jax.lax.map(lambda it: objective.represent(params, objective.corrupt(it[0])[0], it[1]), (dealt, keys))

    def loss(vectors: jax.Array) -> tuple[jax.Array, Totals]:
        sums = objective.compare(_collect(vectors), objective.corrupt(batch)[0]).sums
        return _weighted(objective, sums, counts), sums

    return jax.grad(loss, has_aux=True)(vectors)


def _share_by_cached_gradient(
    objective: Contrastive, params: Params, counts: Totals, rows: Any, key: jax.Array, cached: jax.Array
) -> tuple[jax.Array, Result]:
    """Returns a number whose gradient is that of the whole loss through these rows, by the chain rule."""
    return jnp.sum(objective.represent(params, objective.corrupt(rows)[0], key) * cached), Result({})


def _without_gradient_where(is_fixed: bool | np.ndarray, param: jax.Array) -> jax.Array:
    if isinstance(is_fixed, np.ndarray):
        return jnp.where(is_fixed, jax.lax.stop_gradient(param), param)
    return jax.lax.stop_gradient(param) if is_fixed else param


def _mark_fixed(params: Params, prefixes: Collection[str], masks: Mapping[str, np.ndarray]) -> Any:
    """Returns a tree like `params` with True at or under the paths in `prefixes`, and elsewhere any mask or False."""
    paths = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path, simple=True, separator="/"), params)

    def is_under(path: str, prefix: str) -> bool:
        return f"{path}/".startswith(f"{prefix.rstrip('/')}/")

    for prefix in (*prefixes, *masks):
        if not any(is_under(path, prefix) for path in jax.tree.leaves(paths)):
            raise UserError(
                f"The objective's fixed_parameters names {prefix!r}, which matches no parameter. "
                f"A path looks like {jax.tree.leaves(paths)[0]!r}, and begins with one of: {', '.join(params)}."
            )
    return jax.tree.map(
        lambda path: any(is_under(path, prefix) for prefix in prefixes) or masks.get(path, False), paths
    )


def _deal(rows: jax.Array, accumulation: int) -> jax.Array:
    """Deals rows to the micro-batches like cards, so that each row stays on its device."""
    dealt = rows.reshape(len(rows) // accumulation, accumulation, *rows.shape[1:]).swapaxes(0, 1)
    return nn.with_logical_constraint(dealt, (None, "batch", *[None] * (rows.ndim - 1)))


def _shapes(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape for leaf in jax.tree.leaves(batch))


def _collect(dealt: jax.Array) -> jax.Array:
    """Undoes `_deal`."""
    return dealt.swapaxes(0, 1).reshape(dealt.shape[0] * dealt.shape[1], *dealt.shape[2:])


def _add_up(totals: Totals) -> Totals:
    return {name: values.sum(axis=0) for name, values in totals.items()}
