"""The train step: one jitted, sharded function that gives the same gradient however a batch is split."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbert.models.network import Params
from jaxbert.training import optimizers
from jaxbert.training.mesh import Mesh
from jaxbert.training.objective import Objective, Result
from jaxbert.training.tally import Totals
from jaxbert.training.train_config import TrainConfig


class State(NamedTuple):
    params: Params
    optimizer: Any
    memory: Any = None  # what each row of the batch carries from one step to the next


class Outcome(NamedTuple):
    sums: Totals
    counts: Totals
    grad_norm: jax.Array


class TrainStep:
    def __init__(
        self, objective: Objective, train: TrainConfig, optimizer: optimizers.OptimizerConfig, mesh: Mesh
    ) -> None:
        self.objective = objective
        self.mesh = mesh
        self.learning_rate = optimizers.schedule(optimizer, train.steps)
        self._seed = np.uint32(train.seed)
        self._accumulation = train.accumulation
        boxed = jax.eval_shape(objective.init, jax.random.key(0))
        params = nn.unbox(boxed)
        self.parameter_count = sum(leaf.size for leaf in jax.tree.leaves(params))
        self._is_fixed = jax.tree.map_with_path(
            lambda path, _: jax.tree_util.keystr(path, simple=True, separator="/") in objective.fixed_parameters, params
        )
        self._optimizer = optimizers.build(optimizer, train.steps, boxed, self._is_fixed)

        shapes = State(params, jax.eval_shape(self._optimizer.init, params), objective.memory(train.batch_size))
        of_params = mesh.shardings(boxed)
        of_optimizer = optax.tree.map_params(
            self._optimizer,
            lambda _, sharding: sharding,
            shapes.optimizer,
            of_params,
            transform_non_params=lambda _: mesh.replicated,
        )
        self.shardings = State(of_params, of_optimizer, jax.tree.map(lambda _: mesh.rows, shapes.memory))
        self.abstract_state = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            shapes,
            self.shardings,
        )

    def initial_state(self, given: Params | None = None) -> State:
        """Created already sharded, so that no device holds the whole model. `given` parts replace new ones."""

        def create(seed: jax.Array) -> State:
            params = nn.unbox(self.objective.init(jax.random.key(seed)))
            return State(params, self._optimizer.init(params))

        state = jax.jit(create, out_shardings=self.shardings._replace(memory=None))(self._seed)
        placed = {part: jax.device_put(tree, self.shardings.params[part]) for part, tree in (given or {}).items()}
        return State(state.params | placed, state.optimizer, self.mesh.zero_rows(self.abstract_state.memory))

    def compile(self, batch: Any) -> jax.stages.Compiled:
        """The step for batches of this shape: (state, batch, step number) -> (state, outcome)."""
        jitted = jax.jit(
            self._step,
            in_shardings=(self.shardings, self.mesh.rows, self.mesh.replicated),
            out_shardings=(self.shardings, self.mesh.replicated),
            donate_argnums=0,
        )
        return jitted.lower(self.abstract_state, batch, np.int32(0)).compile()

    def _step(self, state: State, batch: Any, step: jax.Array) -> tuple[State, Outcome]:
        with self.mesh.tracing():
            grads, sums, counts, memory = self.gradients(state.params, batch, step, state.memory)
            updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
            params = optax.apply_updates(state.params, updates)
            return State(params, optimizer, memory), Outcome(sums, counts, optax.tree.norm(grads))

    def gradients(
        self, params: Params, batch: Any, step: jax.Array, memory: Any = None
    ) -> tuple[Params, Totals, Totals, Any]:
        objective = self.objective
        batch, memory = jax.tree.map(self._deal, (batch, memory))
        # Counted over the whole batch first. Corrupting twice is cheaper than keeping every row's inputs.
        counts = _add_up(jax.lax.map(lambda rows: objective.corrupt(rows)[1], batch))

        def share_of_loss(params: Params, rows: Any, key: jax.Array, memory: Any) -> tuple[jax.Array, Result]:
            params = jax.tree.map(lambda p, fixed: jax.lax.stop_gradient(p) if fixed else p, params, self._is_fixed)
            result = objective.loss(params, objective.corrupt(rows)[0], key, memory)
            terms = (w * result.sums[name] / jnp.maximum(counts[name], 1) for name, w in objective.weights.items())
            return sum(terms, jnp.float32(0)), result._replace(outputs=None)

        def accumulate(total: Params, micro_batch: tuple[Any, jax.Array, Any]) -> tuple[Params, Result]:
            grads, result = jax.grad(share_of_loss, has_aux=True)(params, *micro_batch)
            return jax.lax.with_sharding_constraint(optax.tree.add(total, grads), self.shardings.params), result

        keys = jax.random.split(jax.random.fold_in(jax.random.key(self._seed), ~step), self._accumulation)
        grads, results = jax.lax.scan(accumulate, optax.tree.zeros_like(params), (batch, keys, memory))
        return grads, _add_up(results.sums), counts, jax.tree.map(_collect, results.memory)

    def _deal(self, rows: jax.Array) -> jax.Array:
        """Deals rows to the micro-batches like cards, so that each stays on its device."""
        dealt = rows.reshape(len(rows) // self._accumulation, self._accumulation, *rows.shape[1:]).swapaxes(0, 1)
        return nn.with_logical_constraint(dealt, (None, "batch", *[None] * (rows.ndim - 1)))


def _collect(dealt: jax.Array) -> jax.Array:
    return dealt.swapaxes(0, 1).reshape(dealt.shape[0] * dealt.shape[1], *dealt.shape[2:])


def _add_up(totals: Totals) -> Totals:
    return {name: values.sum(axis=0) for name, values in totals.items()}
