"""Chooses and hides targets inside the compiled step.

Every draw comes from an example's key and a position within that example, so a mask is the same in any
row, batch or mesh, packed or not.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxbert.data.masking import MaskingConfig
from jaxbert.data.rows import Batch
from jaxbert.text.tokenizer import Tokenizer

_WORD_ROUNDS = 4


class Masked(NamedTuple):
    input_ids: Int[Array, "rows length"]
    # Targets are gathered into a fixed number of slots, so that the head runs on them alone.
    columns: Int[Array, "rows slots"]
    targets: Int[Array, "rows slots"]
    is_target: Bool[Array, "rows slots"]
    is_hidden: Bool[Array, "rows slots"]  # the model cannot copy it from its input


def mask(batch: Batch, config: MaskingConfig, tokenizer: Tokenizer) -> Masked:
    return jax.vmap(lambda row: _mask_row(row, config, tokenizer))(batch)


def _mask_row(row: Batch, config: MaskingConfig, tokenizer: Tokenizer) -> Masked:
    length, examples = len(row.input_ids), len(row.example_keys)
    example = jnp.maximum(row.example_numbers.astype(jnp.int32) - 1, 0)
    keys = jax.random.wrap_key_data(row.example_keys[example], impl="threefry2x32")
    draw = jax.vmap(lambda key, position: jax.random.bits(jax.random.fold_in(key, position), (4,)))
    priority, rounding, action, replacement = draw(keys, row.positions).T

    eligible = (row.input_ids[:, None] != np.array(tokenizer.control_ids)).all(-1)
    # Rounding up or down at random keeps the rate exact on short examples too.
    wanted = config.rate * jax.ops.segment_sum(eligible.astype(jnp.int32), example, examples)
    quotas = jnp.maximum((wanted + _unit_interval(rounding[row.example_starts])).astype(jnp.int32), 1)
    if config.unit == "word":
        unit = jax.lax.cummax(jnp.where(row.word_starts, jnp.arange(length), 0))
        chosen = _choose(eligible, unit, example, priority, quotas, _WORD_ROUNDS)
    else:
        chosen = _choose(eligible, jnp.arange(length), example, priority, quotas, rounds=1)

    action = _unit_interval(action)
    replaced = jnp.select(
        [action < config.mask_share, action < config.mask_share + config.random_share],
        [tokenizer.mask_id, _ordinary_ids(replacement, tokenizer)],
        row.input_ids,
    )
    input_ids = jnp.where(chosen, replaced, row.input_ids)

    slots = min(length, math.ceil(config.rate * length) + examples - 1)
    (columns,) = jnp.nonzero(chosen, size=slots)
    is_target = jnp.arange(slots) < chosen.sum()
    targets = row.input_ids[columns]
    return Masked(input_ids, columns, targets, is_target, is_target & (input_ids[columns] != targets))


def _choose(eligible: Array, unit: Array, example: Array, priority: Array, quotas: Array, rounds: int) -> Array:
    """Takes each example's units in random order, passing over any that would overshoot its quota.

    `unit` is the column at which each token's unit starts. A round takes units until one overshoots.
    """
    length = len(unit)
    sizes = jax.ops.segment_sum(eligible.astype(jnp.int32), unit, length)
    example, _, columns, sizes = jax.lax.sort((example, priority, jnp.arange(length), sizes), num_keys=3)
    taken = jnp.zeros(length, bool)
    for _ in range(rounds):
        room = (quotas - jax.ops.segment_sum(sizes * taken, example, len(quotas)))[example]
        offered = jnp.where(~taken & (sizes <= room), sizes, 0)
        totals = jax.ops.segment_sum(offered, example, len(quotas))
        running = jnp.cumsum(offered) - (jnp.cumsum(totals) - totals)[example]
        taken |= (offered > 0) & (running <= room)
    return jnp.zeros(length, bool).at[columns].set(taken)[unit] & eligible


def _ordinary_ids(bits: Array, tokenizer: Tokenizer) -> Array:
    """Uniform over the vocabulary without its control tokens."""
    control = np.array(tokenizer.control_ids)
    rank = (bits % (tokenizer.size - len(control))).astype(jnp.int32)
    return rank + (rank[:, None] >= control - np.arange(len(control))).sum(-1)


def _unit_interval(bits: Array) -> Float[Array, "..."]:
    return (bits >> 12).astype(jnp.float32) / 2**20
