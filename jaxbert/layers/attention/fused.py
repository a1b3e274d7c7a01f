"""Attention kernels that store no head's scores: cuDNN's on a GPU, and splash attention on a TPU."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxbert.layers.attention.local import Blocks
from jaxbert.layers.attention.reference import AttentionMask, Heads, plain, visible

Kernel = Callable[[Heads, Heads, Heads, AttentionMask], Heads]
SPLASH_TILE = 128
_BLOCK_IN_REACHES = 4  # smaller blocks copy more keys, and larger ones compute more scores that are masked


def cudnn(query: Heads, key: Heads, value: Heads, attention_mask: AttentionMask) -> Heads:
    """Returns attention as NVIDIA's cuDNN computes it."""
    attention = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    examples, one_example_per_row, reach = attention_mask
    if reach is not None:
        # cuDNN's own sliding window looks only backward, and knows nothing of packed examples.
        blocks = Blocks(examples.shape[1], reach, size=_BLOCK_IN_REACHES * reach)
        seen = visible(blocks.queries(examples), blocks.keys(examples)) & blocks.within_reach()
        seen |= blocks.distances() == 0  # or padding that is far from any text would see nothing
        return blocks.join(attention(blocks.queries(query), blocks.keys(key), blocks.keys(value), mask=seen))
    if not one_example_per_row:
        # One dense mask serves all heads. A row of nothing but padding sees itself.
        examples = jnp.where(examples.any(axis=1, keepdims=True), examples, 1)
        return attention(query, key, value, mask=visible(examples, examples))
    # Lengths spare the dense mask. cuDNN need not write the gradients past them, so those are cleared here.
    is_real = examples != 0
    key, value = (_gradient_only_where(is_real[..., None, None], x) for x in (key, value))
    return attention(query, key, value, key_value_seq_lengths=jnp.maximum(is_real.sum(axis=1, dtype=jnp.int32), 1))


@jax.custom_vjp
def _gradient_only_where(is_wanted: jax.Array, x: jax.Array) -> jax.Array:
    """Returns `x` as it is, with a gradient that is zero wherever it is not wanted."""
    return x


_gradient_only_where.defvjp(
    lambda is_wanted, x: (x, is_wanted), lambda is_wanted, gradient: (None, jnp.where(is_wanted, gradient, 0))
)


def splash(query: Heads, key: Heads, value: Heads, attention_mask: AttentionMask, interpret: bool = False) -> Heads:
    """Returns attention as JAX's TPU kernel computes it. With `interpret`, the kernel runs slowly on any device."""
    from jax.experimental.pallas.ops.tpu import splash_attention as library  # slow to import

    _, length, heads, width = query.shape
    tile = math.gcd(length, 4 * SPLASH_TILE)
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([library.FullMask((length, length))] * heads),
        block_sizes=library.BlockSizes(
            block_q=tile, block_kv=tile, block_q_dkv=tile, block_kv_dkv=tile, use_fused_bwd_kernel=True
        ),
        interpret=interpret,
    )
    examples = attention_mask.examples.astype(jnp.int32)
    heads_first = (x.swapaxes(1, 2) for x in (query * width**-0.5, key, value))
    return jax.vmap(kernel)(*heads_first, library.SegmentIds(examples, examples)).swapaxes(1, 2)


def _keeping_no_scores(query: Heads, key: Heads, value: Heads, attention_mask: AttentionMask) -> Heads:
    return jax.checkpoint(functools.partial(plain, attention_mask=attention_mask))(query, key, value)


FUSED: dict[str, Kernel] = {"cuDNN": cudnn, "splash": splash}
# What a plan compiles. Where cuDNN cannot be compiled, a stand-in that stores as little takes its place.
PLANNED = FUSED | {"cuDNN": _keeping_no_scores}


def on_each_device(
    kernel: Callable[..., Heads],
    query: Heads,
    key: Heads,
    value: Heads,
    attention_mask: AttentionMask,
    *more: jax.Array,
) -> Heads:
    """Runs `kernel` on each device's own rows and heads, since the compiler cannot split it.

    Any `more` of its arguments must have the first three axes of `query`.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.are_all_axes_manual:
        return kernel(query, key, value, attention_mask, *more)
    rows, heads = nn.logical_to_mesh_axes(("batch", "heads"))  # type: ignore[misc]
    split = PartitionSpec(rows, None, heads if heads and query.shape[2] % mesh.shape[heads] == 0 else None)
    return jax.shard_map(
        lambda inputs, examples, more: kernel(*inputs, attention_mask._replace(examples=examples), *more),
        in_specs=(split, PartitionSpec(rows), split),
        out_specs=split,
        axis_names=set(mesh.axis_names) - set(mesh.manual_axes),
        check_vma=False,
    )((query, key, value), attention_mask.examples, more)
