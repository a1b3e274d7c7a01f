"""Multi-head attention that keeps packed examples apart."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def attend(
    query: Float[Array, "rows length heads width"],
    key: Float[Array, "rows length heads width"],
    value: Float[Array, "rows length heads width"],
    example_numbers: Int[Array, "rows length"],
    dropout: Callable[[Array], Array],
    precision: jax.lax.Precision | None,
) -> Float[Array, "rows length heads width"]:
    """A token sees its own example. Padding, numbered 0, is seen by nothing."""
    query, key, value = (nn.with_logical_constraint(x, ("batch", None, "heads", None)) for x in (query, key, value))
    seer, seen = example_numbers[:, None, :, None], example_numbers[:, None, None, :]
    visible = (seen != 0) & ((seer == seen) | (seer == 0))
    # Finite, so that a row of nothing but padding gives no NaN.
    weights = jax.nn.softmax(jnp.where(visible, scores(query, key, precision), -1e30)).astype(value.dtype)
    return jnp.einsum("bhqk,bkhd->bqhd", dropout(weights), value, precision=precision)


def scores(query: Array, key: Array, precision: jax.lax.Precision | None) -> Float[Array, "rows heads length length"]:
    scaled = query * query.shape[-1] ** -0.5
    return jnp.einsum("bqhd,bkhd->bhqk", scaled, key, precision=precision, preferred_element_type=jnp.float32)
