"""Small layers whose parameters carry axis names. They store float32 and compute in the input's type."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbert.models.network import SpeedConfig, platform

Axes = tuple[str | None, ...]
Initializer = jax.nn.initializers.Initializer

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}
INITIALIZERS: dict[str, Initializer] = {
    "normal": jax.nn.initializers.normal(0.02),
    "truncated_normal": jax.nn.initializers.truncated_normal(0.02),
}


def dense(features: int, axes: Axes, init: Initializer, speed: SpeedConfig, name: str) -> nn.Module:
    return nn.Dense(
        features,
        dtype=speed.compute_dtype,
        precision=speed.precision,
        dot_general=_product_for_a_cpu if platform() == "cpu" else None,
        kernel_init=nn.with_logical_partitioning(init, axes),
        bias_init=nn.with_logical_partitioning(nn.initializers.zeros, axes[-1:]),
        name=name,
    )


def _product_for_a_cpu(left: jax.Array, right: jax.Array, axes: Any, precision: Any) -> jax.Array:
    """XLA uses a CPU's bfloat16 instructions only for a product that gives float32."""
    return jax.lax.dot_general(left, right, axes, precision, jnp.float32).astype(left.dtype)


def layer_norm(epsilon: float, speed: SpeedConfig, name: str) -> nn.Module:
    return nn.LayerNorm(
        epsilon,
        dtype=speed.compute_dtype,
        use_fast_variance=False,  # E[x²] - E[x]² loses digits to the outliers of trained models
        scale_init=nn.with_logical_partitioning(nn.initializers.ones, ("norm",)),
        bias_init=nn.with_logical_partitioning(nn.initializers.zeros, ("norm",)),
        name=name,
    )


def look_up(table: Float[Array, "entries width"], ids: Int[Array, "rows length"]) -> Array:
    """An id past the table gives NaN, where plain indexing would silently give the last row."""
    whole_table = nn.with_logical_constraint(table, (None, None))
    return shard_rows(jnp.take(whole_table, ids.astype(jnp.int32), axis=0, mode="fill"))


def shard_rows(x: jax.Array, last_axis: str | None = None) -> jax.Array:
    return nn.with_logical_constraint(x, ("batch", *[None] * (x.ndim - 2), last_axis))
