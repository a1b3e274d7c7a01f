"""Muon (Jordan et al., 2024): a block's matrix steps along its momentum with every singular value set near 1."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import platform

MOMENTUM = 0.95
_ROUNDS = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ADAM_RMS = 0.2  # the usual size of Adam's update. Matching it lets the two share a rate (Liu et al., 2025)


def applies_to(box: nn.Partitioned) -> bool:
    """Returns whether a parameter is a stack of the layers' matrices."""
    return box.names[:1] == ("layers",) and "embed" in box.names and len(box.names) > 2


def direction(stack: Float[Array, "layers inputs *outputs"], dtype: Any, mesh: Mesh | None = None) -> Array:
    """Returns each layer's matrix orthogonalised in `dtype`, and scaled to the size of Adam's usual update."""
    matrices = stack.reshape(*stack.shape[:2], -1)
    is_tall = matrices.shape[1] > matrices.shape[2]

    def orthogonalise(matrices: Array) -> Array:
        def one_layer(x: Array) -> Array:
            return _orthogonal(x.T, dtype).T if is_tall else _orthogonal(x, dtype)

        # One layer's products are too small to fill a GPU. A CPU is quicker with a layer at a time.
        return jax.vmap(one_layer)(matrices) if platform() == "gpu" else jax.lax.map(one_layer, matrices)

    found = _shared_out(orthogonalise, matrices, mesh) if mesh and mesh.replicas > 1 else orthogonalise(matrices)
    return _ADAM_RMS * math.sqrt(max(matrices.shape[1:])) * found.astype(jnp.float32).reshape(stack.shape)


def _shared_out(function: Callable[[Array], Array], stack: Array, mesh: Mesh) -> Array:
    """Returns `function(stack)`, for which each replica computes a few layers and gathers the rest from others."""
    layers, replicas = len(stack), mesh.replicas
    share = -(-layers // replicas)
    # If there are more replicas than layers, they work in groups, each of which covers all the layers.
    group = min(size for size in range(1, replicas + 1) if replicas % size == 0 and size * share >= layers)
    groups = [list(range(first, first + group)) for first in range(0, replicas, group)]

    def compute_and_gather(stack: Array) -> Array:
        own_layers = jax.lax.axis_index("data") % group * share + jnp.arange(share)
        found = function(jnp.take(stack, own_layers, axis=0, mode="clip"))
        return jax.lax.all_gather(found, "data", axis_index_groups=groups, tiled=True)[:layers]

    return mesh.on_each_replica(compute_and_gather, PartitionSpec(), PartitionSpec())(stack)


def _orthogonal(wide: Float[Array, "short long"], dtype: Any) -> Array:
    """Returns the matrix with every singular value moved close to 1, by Newton-Schulz iterations."""
    precision = jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None
    product = functools.partial(jax.lax.dot_general, precision=precision, preferred_element_type=jnp.float32)
    matmul, by_rows = (functools.partial(product, dimension_numbers=(([1], [axis]), ([], []))) for axis in (0, 1))

    def newton_schulz(_: int, x: Array) -> Array:
        gram = by_rows(x, x).astype(dtype)
        polynomial = _CUBIC * gram.astype(jnp.float32) + _QUINTIC * matmul(gram, gram)
        return (_LINEAR * x.astype(jnp.float32) + matmul(polynomial.astype(dtype), x)).astype(dtype)

    start = (wide / (jnp.linalg.norm(wide) + 1e-8)).astype(dtype)
    return jax.lax.fori_loop(0, _ROUNDS, newton_schulz, start, unroll=platform() == "gpu")
