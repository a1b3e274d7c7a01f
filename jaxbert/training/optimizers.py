"""The papers' Adam, LAMB and schedules, which differ from Optax's defaults."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field, NonNegativeFloat, PositiveFloat

from jaxbert.settings import Settings, ShareBelowOne
from jaxbert.training.mesh import map_boxes


class OptimizerConfig(Settings):
    name: Literal["adam", "lamb"] = "adam"
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["linear", "linear_from_start", "linear_times_warmup", "constant"] = "linear"
    final_fraction: ShareBelowOne = 0.0
    warmup_fraction: ShareBelowOne = 0.01
    beta1: ShareBelowOne = 0.9
    beta2: ShareBelowOne = 0.999
    epsilon: PositiveFloat = 1e-6
    bias_correction: bool = True
    weight_decay: NonNegativeFloat = 0.01
    decay_applies_to: Literal["matrices", "all"] = "matrices"
    layer_decay: float = Field(default=1, gt=0, le=1)
    clip_norm: PositiveFloat | None = 1.0


def schedule(config: OptimizerConfig, steps: int) -> optax.Schedule:
    """BERT's line falls from step 0, so its rate drops a little as the warmup ends. ELECTRA's multiplies the two."""
    warmup = min(round(config.warmup_fraction * steps), steps - 1)
    falls_over = steps - warmup if config.schedule == "linear" else steps

    def rate(step: Any) -> jax.Array:
        left = 1.0 if config.schedule == "constant" else (steps - step) / falls_over
        later = config.final_fraction + (1 - config.final_fraction) * left
        rising = step / max(warmup, 1) * (later if config.schedule == "linear_times_warmup" else 1)
        return config.learning_rate * jnp.where(step < warmup, rising, later)

    return rate


def build(config: OptimizerConfig, steps: int, boxed_params: Any, is_fixed: Any) -> optax.GradientTransformation:
    """Decoupled decay, and epsilon added before any bias correction, as in BERT's and RoBERTa's code.

    The state is a plain dictionary, so that checkpoints do not depend on Optax's classes.
    """
    rate = schedule(config, steps)
    decays = map_boxes(
        lambda box, fixed: config.weight_decay * (not fixed and (_is_matrix(box) or config.decay_applies_to == "all")),
        boxed_params,
        is_fixed,
    )
    scales = _layer_scales(boxed_params, config.layer_decay)

    def init(params: Any) -> Any:
        zeros = optax.tree.zeros_like
        return {"count": jnp.zeros((), jnp.int32), "mean": zeros(params), "square": zeros(params)}

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if config.clip_norm:
            # A product fuses with the moments, where Optax's division leaves a second copy of the gradient.
            grads = optax.tree.scale(jnp.minimum(1, config.clip_norm / optax.tree.norm(grads)), grads)
        count = state["count"] + 1
        mean = optax.tree.update_moment(grads, state["mean"], config.beta1, 1)
        square = optax.tree.update_moment(grads, state["square"], config.beta2, 2)
        correction = jnp.sqrt(1 - config.beta2**count) / (1 - config.beta1**count) if config.bias_correction else 1
        step_size = rate(state["count"])

        def change(
            box: nn.Partitioned, mean: jax.Array, square: jax.Array, param: jax.Array, decay: float, scale: Any
        ) -> Any:
            direction = correction * mean / (jnp.sqrt(square) + config.epsilon) + decay * param
            if config.name == "lamb" and _is_matrix(box):
                direction *= _trust_ratio(box, param, direction)
            return -step_size * scale * direction

        changes = map_boxes(change, boxed_params, mean, square, params, decays, scales)
        return changes, {"count": count, "mean": mean, "square": square}

    return optax.GradientTransformation(init, update)


def _layer_scales(boxed_params: Any, decay: float) -> Any:
    """Of the rate: 1 for a head, `decay` for the encoder's top layer, and so on down to the embeddings."""
    encoder = boxed_params.get("encoder", {})
    depth = max(
        jax.tree.leaves(map_boxes(lambda box: box.value.shape[0] * (box.names[0] == "layers"), encoder)), default=0
    )

    def scale(box: nn.Partitioned) -> Any:
        if box.names[0] != "layers":
            return decay ** (depth + 1)
        return np.expand_dims(decay ** np.arange(box.value.shape[0], 0, -1, dtype=np.float32), _own_axes(box))

    return {
        part: map_boxes(scale if part == "encoder" and decay < 1 else lambda _: 1.0, tree)
        for part, tree in boxed_params.items()
    }


def _own_axes(box: nn.Partitioned) -> tuple[int, ...]:
    """The axes of one layer's tensor, found by name: a stack of biases has two axes too."""
    return tuple(axis for axis, name in enumerate(box.names) if name != "layers")


def _is_matrix(box: nn.Partitioned) -> bool:
    return len(_own_axes(box)) > 1


def _trust_ratio(box: nn.Partitioned, param: jax.Array, direction: jax.Array) -> jax.Array:
    """LAMB makes each layer's step as large as its matrix, unless either is zero. ALBERT's sets no bounds."""
    size, step = (jnp.sqrt(jnp.sum(x**2, _own_axes(box), keepdims=True)) for x in (param, direction))
    return jnp.where((size > 0) & (step > 0), size / step, 1)
