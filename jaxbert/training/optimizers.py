"""The papers' Adam and schedules, which differ from Optax's defaults."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from pydantic import NonNegativeFloat, PositiveFloat

from jaxbert.settings import Settings, ShareBelowOne
from jaxbert.training.mesh import map_boxes


class OptimizerConfig(Settings):
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["linear", "linear_from_start", "constant"] = "linear"
    warmup_fraction: ShareBelowOne = 0.01
    beta1: ShareBelowOne = 0.9
    beta2: ShareBelowOne = 0.999
    epsilon: PositiveFloat = 1e-6
    bias_correction: bool = True
    weight_decay: NonNegativeFloat = 0.01
    decay_applies_to: Literal["matrices", "all"] = "matrices"
    clip_norm: PositiveFloat | None = 1.0


def schedule(config: OptimizerConfig, steps: int) -> optax.Schedule:
    """BERT's line falls from step 0, so its rate drops a little as the warmup ends."""
    warmup = min(round(config.warmup_fraction * steps), steps - 1)
    falls_over = steps if config.schedule == "linear_from_start" else steps - warmup

    def rate(step: Any) -> jax.Array:
        later = 1.0 if config.schedule == "constant" else (steps - step) / falls_over
        return config.learning_rate * jnp.where(step < warmup, step / max(warmup, 1), later)

    return rate


def adam(config: OptimizerConfig, steps: int, boxed_params: Any, is_fixed: Any) -> optax.GradientTransformation:
    """Decoupled decay, and epsilon added before any bias correction, as in BERT's and RoBERTa's code.

    The state is a plain dictionary, so that checkpoints do not depend on Optax's classes.
    """
    rate = schedule(config, steps)
    # By axis name, since a stack of biases has two axes too.
    is_matrix = map_boxes(lambda box: sum(name != "layers" for name in box.names) > 1, boxed_params)
    decays = jax.tree.map(
        lambda matrix, fixed: config.weight_decay * (not fixed and (matrix or config.decay_applies_to == "all")),
        is_matrix,
        is_fixed,
    )
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()

    def init(params: Any) -> Any:
        zeros = optax.tree.zeros_like
        return {"count": jnp.zeros((), jnp.int32), "mean": zeros(params), "square": zeros(params)}

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        grads, _ = clip.update(grads, optax.EmptyState())
        count = state["count"] + 1
        mean = optax.tree.update_moment(grads, state["mean"], config.beta1, 1)
        square = optax.tree.update_moment(grads, state["square"], config.beta2, 2)
        correction = jnp.sqrt(1 - config.beta2**count) / (1 - config.beta1**count) if config.bias_correction else 1
        step_size = rate(state["count"])

        def change(mean: jax.Array, square: jax.Array, param: jax.Array, decay: float) -> jax.Array:
            return -step_size * (correction * mean / (jnp.sqrt(square) + config.epsilon) + decay * param)

        return jax.tree.map(change, mean, square, params, decays), {"count": count, "mean": mean, "square": square}

    return optax.GradientTransformation(init, update)
