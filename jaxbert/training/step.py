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
from jaxbert.training.objective import Objective, Totals
from jaxbert.training.train_config import TrainConfig


class State(NamedTuple):
    params: Params
    optimizer: Any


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
        boxed = jax.eval_shape(objective.init, jax.random.key(0))
        params = nn.unbox(boxed)
        self.parameter_count = sum(leaf.size for leaf in jax.tree.leaves(params))
        self._is_fixed = jax.tree.map_with_path(
            lambda path, _: jax.tree_util.keystr(path, simple=True, separator="/") in objective.fixed_parameters, params
        )
        self._optimizer = optimizers.adam(optimizer, train.steps, boxed, self._is_fixed)

        shapes = State(params, jax.eval_shape(self._optimizer.init, params))
        of_params = mesh.shardings(boxed)
        of_optimizer = optax.tree.map_params(
            self._optimizer,
            lambda _, sharding: sharding,
            shapes.optimizer,
            of_params,
            transform_non_params=lambda _: mesh.replicated,
        )
        self.shardings = State(of_params, of_optimizer)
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

        state = jax.jit(create, out_shardings=self.shardings)(self._seed)
        placed = {part: jax.device_put(tree, self.shardings.params[part]) for part, tree in (given or {}).items()}
        return State(state.params | placed, state.optimizer)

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
            grads, sums, counts = self.gradients(state.params, batch, step)
            updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
            params = optax.apply_updates(state.params, updates)
            return State(params, optimizer), Outcome(sums, counts, optax.tree.norm(grads))

    def gradients(self, params: Params, batch: Any, step: jax.Array) -> tuple[Params, Totals, Totals]:
        objective = self.objective
        # Counted over the whole batch first. Corrupting twice is cheaper than keeping every row's inputs.
        counts = _add_up(jax.lax.map(lambda rows: objective.corrupt(rows)[1], batch))

        def share_of_loss(params: Params, rows: Any, key: jax.Array) -> tuple[jax.Array, Totals]:
            params = jax.tree.map(lambda p, fixed: jax.lax.stop_gradient(p) if fixed else p, params, self._is_fixed)
            sums = objective.loss(params, objective.corrupt(rows)[0], key)
            terms = (weight * sums[name] / jnp.maximum(counts[name], 1) for name, weight in objective.weights.items())
            return sum(terms, jnp.float32(0)), sums

        def accumulate(total: Params, micro_batch: tuple[Any, jax.Array]) -> tuple[Params, Totals]:
            grads, sums = jax.grad(share_of_loss, has_aux=True)(params, *micro_batch)
            return jax.lax.with_sharding_constraint(optax.tree.add(total, grads), self.shardings.params), sums

        micro_batches = len(jax.tree.leaves(batch)[0])
        keys = jax.random.split(jax.random.fold_in(jax.random.key(self._seed), ~step), micro_batches)
        grads, sums = jax.lax.scan(accumulate, optax.tree.zeros_like(params), (batch, keys))
        return grads, _add_up(sums), counts


def _add_up(totals: Totals) -> Totals:
    return {name: values.sum() for name, values in totals.items()}
