"""Runs one block many times, over parameters that are stacked by layer."""

from collections.abc import Collection
from typing import Any

import flax.linen as nn
import jax

from jaxbert.models.network import Params, SpeedConfig, apply

# What a layer keeps for the backward pass, which computes the rest again.
_KEPT = {"full": None, "products": jax.checkpoint_policies.dots_with_no_batch_dims_saveable}


def run_layers(
    owner: nn.Module,
    block: nn.Module,
    layers: range,
    speed: SpeedConfig,
    carry: Any,
    common: Any,
    by_layer: Any = None,
    shared: Collection[str] = (),
) -> tuple[Any, Any]:
    """Scans `block(carry, common, this layer's of by_layer) -> (carry, kept)`, and stacks what is kept.

    The parameters are `owner`'s "layers". A `shared` sublayer is a stack of one, which every layer uses.
    A lone layer may change the shape of `carry`.
    """
    if owner.is_initializing():
        first = jax.tree.map(lambda stack: stack[0], by_layer)
        keys = jax.random.split(owner.make_rng("params"), len(layers))
        stacks = jax.vmap(lambda key: block.init(key, carry, common, first)["params"])(keys)
        stacks |= {name: jax.tree.map(lambda stack: stack[:1], stacks[name]) for name in shared}
        owner.put_variable("params", "layers", nn.meta.add_axis(stacks, 0, {nn.PARTITION_NAME: "layers"}))
        return carry, None

    if not layers:
        return carry, None

    stored: Params = owner.get_variable("params", "layers")
    own = {
        name: jax.tree.map(lambda stack: stack[layers.start : layers.stop], stored[name])
        for name in stored
        if name not in shared
    }
    reused = {name: jax.tree.map(lambda stack: stack[0], stored[name]) for name in shared}

    def layer(carry: Any, this: tuple[Params, Any, jax.Array | None]) -> tuple[Any, Any]:
        params, given, key = this
        return apply(block, params | reused, carry, common, given, dropout_key=key)

    dropout_keys = jax.random.split(owner.make_rng("dropout"), len(layers)) if owner.has_rng("dropout") else None
    is_loop = len(layers) > 1 and not speed.unrolls
    body = jax.checkpoint(layer, prevent_cse=not is_loop, policy=_KEPT[speed.remat]) if speed.remat in _KEPT else layer
    if len(layers) > 1:
        return jax.lax.scan(body, carry, (own, by_layer, dropout_keys), len(layers), unroll=speed.unrolls)
    carry, kept = body(carry, jax.tree.map(lambda stack: stack[0], (own, by_layer, dropout_keys)))
    return carry, jax.tree.map(lambda array: array[None], kept)
