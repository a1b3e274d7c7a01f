"""Masked language modelling: hide some tokens, and predict them from the rest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.data.masks import Masked, mask
from jaxbert.data.rows import Batch
from jaxbert.models.network import Params, apply
from jaxbert.objectives.base import ObjectiveConfig, Setup
from jaxbert.objectives.losses import cross_entropy
from jaxbert.training.objective import Totals


class MaskedLMConfig(ObjectiveConfig):
    name: str = "masked_lm"
    frequency_bias: bool = False  # start the output bias at the tokens' log frequencies

    def build(self, setup: Setup) -> "MaskedLM":
        return MaskedLM(self, setup)


class Inputs(NamedTuple):
    rows: Batch
    masked: Masked


class MaskedLM:
    parts: tuple[str, ...] = ("encoder", "mlm_head")

    def __init__(self, config: MaskedLMConfig, setup: Setup) -> None:
        self.config = config
        self.setup = setup
        self.weights = {"mlm_loss": 1.0}
        self.fixed_parameters = [f"encoder/{path}" for path in setup.network.fixed_parameters()]
        self._encoder = setup.network.encoder(setup.speed)
        self._head = setup.network.masked_lm_head(setup.speed)

    def init(self, key: jax.Array) -> Params:
        network, frequencies = self.setup.network, self.setup.log_frequencies
        parts = network.init_parts(key)
        if self.config.frequency_bias:
            bias = np.pad(frequencies, (0, network.vocab_size - len(frequencies)), "minimum")
            head = parts["mlm_head"]
            head["bias"] = head["bias"].replace_boxed(jnp.asarray(bias - bias.mean()))
        return {name: parts[name] for name in self.parts}

    def corrupt(self, rows: Batch) -> tuple[Inputs, Totals]:
        masked = mask(rows, self.setup.masking, self.setup.tokenizer)
        targets, hidden = masked.is_target.sum(), masked.is_hidden.sum()
        counts = {"mlm_loss": targets, "accuracy": targets, "masked_loss": hidden, "unigram_loss": hidden}
        return Inputs(rows, masked), counts | {"tokens": jnp.count_nonzero(rows.example_numbers)}

    def loss(self, params: Params, inputs: Inputs, dropout_key: jax.Array | None) -> Totals:
        rows, masked = inputs
        tokens = masked.input_ids, rows.example_numbers, rows.segment_ids, rows.positions
        hidden = apply(self._encoder, params["encoder"], *tokens, dropout_key=dropout_key)
        return self.score(params, hidden, inputs)

    def score(self, params: Params, hidden: jax.Array, inputs: Inputs) -> Totals:
        masked = inputs.masked
        at_targets = jnp.take_along_axis(hidden, masked.columns[..., None], axis=1)
        table = self.setup.network.token_table(params["encoder"])
        logits = apply(self._head, params["mlm_head"], at_targets, table)
        losses = cross_entropy(logits, masked.targets)
        return {
            "mlm_loss": losses.sum(where=masked.is_target),
            "accuracy": jnp.sum(masked.is_target & (logits.argmax(-1) == masked.targets)),
            # A target left visible can be copied, so the baseline is compared on the others.
            "masked_loss": losses.sum(where=masked.is_hidden),
            "unigram_loss": -jnp.asarray(self.setup.log_frequencies)[masked.targets].sum(where=masked.is_hidden),
        }

    def flops_per_token(self, seq_len: int) -> float:
        return self.setup.network.flops_per_token(seq_len, self.setup.masking.rate)
