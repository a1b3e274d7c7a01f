"""Muon (Jordan et al., 2024): a block's matrix steps along its momentum with every singular value set near 1."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

MOMENTUM = 0.95
_ROUNDS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ADAM_RMS = 0.2  # of its usual update, which lets the two share a rate (Liu et al., 2025)


def applies_to(box: nn.Partitioned) -> bool:
    return box.names[0] == "layers" and "embed" in box.names and len(box.names) > 2


def direction(stack: Float[Array, "layers inputs *outputs"], dtype: Any) -> Array:
    """A layer at a time, which bounds the memory and is quicker on a CPU than batched products."""
    matrices = stack.reshape(*stack.shape[:2], -1)
    is_tall = matrices.shape[1] > matrices.shape[2]
    found = jax.lax.map(lambda x: _orthogonal(x.T, dtype).T if is_tall else _orthogonal(x, dtype), matrices)
    return _ADAM_RMS * math.sqrt(max(matrices.shape[1:])) * found.reshape(stack.shape)


def _orthogonal(wide: Float[Array, "short long"], dtype: Any) -> Array:
    precision = jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None
    product = functools.partial(jax.lax.dot_general, precision=precision, preferred_element_type=jnp.float32)
    matmul, by_rows = (functools.partial(product, dimension_numbers=(([1], [axis]), ([], []))) for axis in (0, 1))

    def newton_schulz(_: int, x: Array) -> Array:
        gram = by_rows(x, x).astype(dtype)
        polynomial = _CUBIC * gram.astype(jnp.float32) + _QUINTIC * matmul(gram, gram)
        return (_LINEAR * x.astype(jnp.float32) + matmul(polynomial.astype(dtype), x)).astype(dtype)

    start = (wide / (jnp.linalg.norm(wide) + 1e-8)).astype(dtype)
    return jax.lax.fori_loop(0, _ROUNDS, newton_schulz, start).astype(jnp.float32)
