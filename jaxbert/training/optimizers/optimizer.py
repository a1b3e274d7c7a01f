"""Wraps any registered optimizer in what all of them share: the schedule, clipping, layer decay and a stored state."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbert.hardware.mesh import Mesh, map_boxes
from jaxbert.training.optimizers.base import OptimizerConfig, OptimizerSetup, is_matrix, is_stack, own_axes

StoredState = dict[str, Any]


class Optimizer:
    """Turns gradients into changes of the parameters, by the rule that the config names.

    The state is stored as plain dictionaries of arrays, so that checkpoints do not depend on Optax's classes. Its
    `count` is the number of steps so far. `is_fixed` is a tree like the parameters, with True or a mask for what must
    not change.
    """

    def __init__(
        self,
        config: OptimizerConfig,
        learning_rate: optax.Schedule,
        boxed_params: Any,
        is_fixed: Any,
        dtype: Any = jnp.float32,
        mesh: Mesh | None = None,
    ) -> None:
        self._config = config
        self._learning_rate = learning_rate
        self._boxed_params = boxed_params
        self._is_fixed = is_fixed
        self._dtype = dtype
        self._mesh = mesh
        # Most optimizers take each array for one weight, so norms and factored moments would mix the layers of a stack.
        self._is_split = map_boxes(lambda box: is_stack(box) and not config.kind.stacked_layers, boxed_params)
        self._seen_boxes = map_boxes(
            lambda box, is_split: _layer_boxes(box) if is_split else box, boxed_params, self._is_split
        )
        self._state_shapes = jax.eval_shape(self._new_state, nn.unbox(boxed_params))

    def init(self, params: Any) -> StoredState:
        """Returns the state before the first step."""
        return {"count": jnp.zeros((), jnp.int32), **_to_stored(self._new_state(params))}

    def update(self, grads: Any, state: StoredState, params: Any) -> tuple[Any, StoredState]:
        """Returns the changes to add to the parameters, and the next state."""
        if clip_norm := self._config.clip_norm:
            # A product fuses with the moments, where Optax's division leaves a second copy of the gradient.
            grads = optax.tree.scale(jnp.minimum(1, clip_norm / optax.tree.norm(grads)), grads)
        changes, own_state = self._at_step(state["count"]).update(
            self._split(grads), _from_stored(state, self._state_shapes), self._split(params)
        )

        def finish(is_split: bool, is_fixed: Any, scale: Any, change: Any) -> jax.Array:
            return jnp.where(is_fixed, 0, scale * (jnp.stack(change) if is_split else change))

        scales = map_boxes(
            lambda box, scale: scale * self._config.embedding_factor if _is_token_table(box) else scale,
            self._boxed_params,
            _layer_scales(self._boxed_params, self._config.layer_decay),
        )
        changes = jax.tree.map(finish, self._is_split, self._is_fixed, scales, changes)
        return changes, {"count": state["count"] + 1, **_to_stored(own_state)}

    def shardings(self, mesh: Mesh) -> StoredState:
        """Returns where the state lives. An array that mirrors a parameter is split like it, and others are copied."""
        shardings = dict(jax.tree.leaves_with_path(mesh.shardings(self._seen_boxes)))
        shapes = {path: param.shape for path, param in jax.tree.leaves_with_path(nn.unbox(self._seen_boxes))}

        def sharding(path: tuple[Any, ...], array: Any) -> Any:
            endings = (path[start:] for start in range(len(path)))
            return next((shardings[end] for end in endings if shapes.get(end) == array.shape), mesh.replicated)

        return {"count": mesh.replicated, **_to_stored(jax.tree.map_with_path(sharding, self._state_shapes))}

    def _at_step(self, step: jax.Array) -> optax.GradientTransformation:
        """Returns the optimizer with that step's rate. Its own counters stand still when a step is skipped."""
        config = self._config
        decays = map_boxes(lambda box: config.decay_applies_to == "all" or is_matrix(box), self._seen_boxes)
        rate = jnp.asarray(self._learning_rate(step))
        return config.kind.build(OptimizerSetup(config, rate, step, self._seen_boxes, decays, self._dtype, self._mesh))

    def _new_state(self, params: Any) -> Any:
        return self._at_step(jnp.int32(0)).init(self._split(params))

    def _split(self, tree: Any) -> Any:
        """Returns a tree like the parameters as the optimizer sees it: a stack may become a list of its layers."""
        return jax.tree.map(lambda is_split, array: list(array) if is_split else array, self._is_split, tree)


def _layer_boxes(stack: nn.Partitioned) -> list[nn.Partitioned]:
    layers, *shape = stack.value.shape
    return [nn.Partitioned(jax.ShapeDtypeStruct(shape, stack.value.dtype), stack.names[1:])] * layers


def _is_token_table(box: nn.Partitioned) -> bool:
    return box.names[:1] == ("vocab",) and is_matrix(box)


def _is_stored_as_it_is(state: Any) -> bool:
    return type(state) is dict and "count" not in state


def _is_random_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _to_stored(state: Any) -> StoredState:
    """Returns a dictionary as it is, and any other state as its arrays by their paths."""
    if _is_stored_as_it_is(state):
        return state
    return {
        f"state.{_name(path)}": jax.random.key_data(array) if _is_random_key(array) else array
        for path, array in jax.tree.leaves_with_path(state)
    }


def _from_stored(stored: StoredState, shapes: Any) -> Any:
    """Undoes `_to_stored`, for a state with the structure of `shapes`."""
    if _is_stored_as_it_is(shapes):
        return {name: stored[name] for name in shapes}

    def read(path: tuple[Any, ...], shape: Any) -> jax.Array:
        array = stored[f"state.{_name(path)}"]
        return jax.random.wrap_key_data(array) if _is_random_key(shape) else array

    return jax.tree.map_with_path(read, shapes)


def _layer_scales(boxed_params: Any, decay: float) -> Any:
    """Returns each parameter's share of the rate: 1 for a head, `decay` for the encoder's top layer, and so on down."""
    encoder = boxed_params.get("encoder", {})
    depth = max(jax.tree.leaves(map_boxes(lambda box: box.value.shape[0] if is_stack(box) else 0, encoder)), default=0)

    def scale(box: nn.Partitioned) -> Any:
        if not is_stack(box):
            return decay ** (depth + 1)
        return np.expand_dims(decay ** np.arange(box.value.shape[0], 0, -1, dtype=np.float32), own_axes(box))

    return {
        part: map_boxes(scale if part == "encoder" and decay < 1 else lambda _: 1.0, tree)
        for part, tree in boxed_params.items()
    }
