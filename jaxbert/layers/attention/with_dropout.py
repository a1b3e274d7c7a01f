"""A fused attention kernel with dropout, in Pallas. It draws the very masks that plain attention does.

It is FlashAttention (Dao et al., 2022): the scores exist only a tile at a time, and the backward pass computes them
again. The masks need not be stored either, because each is a hash of its place.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, UInt32

from jaxbert.layers.attention.reference import AttentionMask, Heads
from jaxbert.layers.dropout import is_kept, scrambled
from jaxbert.layers.network import platform

Noise = UInt32[Array, "rows length heads 2"]  # each query's counter for its first key, and its row's salt


def noise_for(words: UInt32[Array, "2 rows"], length: int, heads: int) -> Noise:
    """Returns what the kernel needs to draw the masks that `dropout.random_bits` gives for these words."""
    offset, salt = words[:, :, None, None]
    first_key = length * (length * jnp.arange(heads, dtype=jnp.uint32) + jnp.arange(length, dtype=jnp.uint32)[:, None])
    return jnp.stack(jnp.broadcast_arrays(offset + first_key, salt), axis=-1)


def attention(
    query: Heads,
    key: Heads,
    value: Heads,
    attention_mask: AttentionMask,
    noise: Noise,
    rate: float,
    interpret: bool = False,
) -> Heads:
    """Returns attention with dropout on its weights. With `interpret`, the kernel runs slowly on any device."""
    query, key, value, noise = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value, noise))
    examples = jnp.broadcast_to(attention_mask.examples.astype(jnp.int32)[:, None], query.shape[:3])
    # A kernel takes one number for each query as a column, and one for each key as a row.
    about_queries = examples[..., None], noise[..., :1], noise[..., 1:]
    return _attention(query, key, value, about_queries, examples[:, :, None], rate, interpret).swapaxes(1, 2)


@functools.partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def _attention(*arguments: Any) -> Array:
    return _forward(*arguments)[0]


def _forward(
    query: Array, key: Array, value: Array, about_queries: Any, key_examples: Array, rate: float, interpret: bool
) -> tuple[Array, Any]:
    def kernel(query: Any, about: Any, key: Any, value: Any, key_examples: Any, output: Any, log_total: Any) -> None:
        queries, facts = query[...], [fact[...] for fact in about]

        def add_keys(tile: Any, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            highest, total, weighted = so_far
            keys = _tile(tile)
            scores, _, kept = _scores(queries, key[keys, :], facts, key_examples[:, keys], tile, rate)
            new_highest = jnp.maximum(highest, scores.max(axis=1, keepdims=True))
            odds, shrink = jnp.exp(scores - new_highest), jnp.exp(highest - new_highest)
            weighted = shrink * weighted + _product(jnp.where(kept, odds, 0), value[keys, :], 1, 0)
            return new_highest, shrink * total + odds.sum(axis=1, keepdims=True), weighted

        zeros = jnp.zeros((_tile_size(), 1), jnp.float32)
        start = zeros - 1e30, zeros, jnp.zeros(queries.shape, jnp.float32)
        highest, total, weighted = jax.lax.fori_loop(0, key.shape[0] // _tile_size(), add_keys, start)
        output[...] = (weighted / (total * (1 - rate))).astype(output.dtype)
        log_total[...] = highest + jnp.log(total)

    results = query, jax.ShapeDtypeStruct(about_queries[0].shape, jnp.float32)
    output, log_total = _run(kernel, (query, about_queries), (key, value, key_examples), results, interpret)
    return output, (query, key, value, about_queries, key_examples, output, log_total)


def _backward(rate: float, interpret: bool, kept: Any, output_grad: Array) -> tuple[Any, ...]:
    query, key, value, about_queries, key_examples, output, log_total = kept
    mean_grad = jnp.sum(output.astype(jnp.float32) * output_grad, axis=-1, keepdims=True)
    by_query = query, output_grad, log_total, mean_grad, *about_queries

    def tile_grads(
        by_query: list[Array], keys: Array, values: Array, examples: Array, tile: Any
    ) -> tuple[Array, Array]:
        """Returns one tile's weights after dropout, and the gradient of its scores."""
        queries, output_grad, log_total, mean_grad, *facts = by_query
        scores, seen, kept = _scores(queries, keys, facts, examples, tile, rate)
        weights = jnp.exp(scores - log_total)
        dropped = jnp.where(kept, weights / (1 - rate), 0)
        return dropped, jnp.where(seen, dropped * _product(output_grad, values, 1, 1) - weights * mean_grad, 0)

    def query_kernel(by_query: Any, key: Any, value: Any, key_examples: Any, query_grad: Any) -> None:
        own = [array[...] for array in by_query]

        def add_keys(tile: Any, total: Array) -> Array:
            keys = _tile(tile)
            _, score_grads = tile_grads(own, key[keys, :], value[keys, :], key_examples[:, keys], tile)
            return total + _product(score_grads, key[keys, :], 1, 0)

        total = jax.lax.fori_loop(0, key.shape[0] // _tile_size(), add_keys, jnp.zeros(query_grad.shape, jnp.float32))
        query_grad[...] = total.astype(query_grad.dtype)

    def key_kernel(key: Any, value: Any, by_query: Any, key_examples: Any, key_grad: Any, value_grad: Any) -> None:
        own_tile = pl.program_id(2)
        keys, values, examples = key[...], value[...], key_examples[:, _tile(own_tile)]

        def add_queries(tile: Any, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            these = [array[_tile(tile), :] for array in by_query]
            dropped, score_grads = tile_grads(these, keys, values, examples, own_tile)
            return totals[0] + _product(score_grads.T, these[0], 1, 0), totals[1] + _product(dropped.T, these[1], 1, 0)

        zeros = jnp.zeros(keys.shape, jnp.float32)
        totals = jax.lax.fori_loop(0, by_query[0].shape[0] // _tile_size(), add_queries, (zeros, zeros))
        key_grad[...], value_grad[...] = (total.astype(keys.dtype) for total in totals)

    (query_grad,) = _run(query_kernel, (by_query,), (key, value, key_examples), (query,), interpret)
    return query_grad, *_run(key_kernel, (key, value), (by_query, key_examples), (key, value), interpret), None, None


_attention.defvjp(_forward, _backward)


def _scores(queries: Array, keys: Array, facts: list[Array], examples: Array, tile: Any, rate: float) -> Any:
    """Returns one tile's scores, which of them are visible, and which dropout keeps. `tile` numbers the keys."""
    own_examples, first_counter, salt = facts
    seen = (examples != 0) & ((own_examples == examples) | (own_examples == 0))
    columns = tile * _tile_size() + jax.lax.broadcasted_iota(jnp.int32, (_tile_size(), _tile_size()), 1)
    kept = is_kept(scrambled(first_counter + columns.astype(jnp.uint32), salt), rate)
    return jnp.where(seen, _product(queries, keys, 1, 1), -1e30), seen, kept


def _product(left: Array, right: Array, left_axis: int, right_axis: int) -> Array:
    axes = ((left_axis,), (right_axis,)), ((), ())
    return jax.lax.dot_general(left.astype(right.dtype), right, axes, preferred_element_type=jnp.float32)


def _tile_size() -> int:
    """Returns how many queries, and how many keys, a tile has. On an H100, 64 takes a quarter less time than 128."""
    return 64 if platform() == "gpu" else 128


def _tile(number: Any) -> Any:
    return pl.ds(pl.multiple_of(number * _tile_size(), _tile_size()), _tile_size())


def _run(kernel: Callable[..., None], tiled: Any, whole: Any, results: Any, interpret: bool) -> Any:
    """Calls `kernel` for each row, head and tile. It gets a tile of `tiled` and of `results`, and all of `whole`."""

    def a_tile(array: Any) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, _tile_size(), array.shape[3]), lambda row, head, tile: (row, head, tile, 0))

    def all_of(array: Any) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, *array.shape[2:]), lambda row, head, tile: (row, head, 0, 0))

    rows, heads, length, _ = results[0].shape
    return pl.pallas_call(
        kernel,
        [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results],
        grid=(rows, heads, length // _tile_size()),
        in_specs=[*jax.tree.map(a_tile, tiled), *jax.tree.map(all_of, whole)],
        out_specs=[a_tile(result) for result in results],
        compiler_params=None if interpret or platform() != "gpu" else _for_triton(),
        interpret=interpret,
    )(*tiled, *whole)


def _for_triton() -> Any:
    from jax.experimental.pallas import triton  # only some versions of JAX have it

    return triton.CompilerParams(num_warps=4, num_stages=3)
