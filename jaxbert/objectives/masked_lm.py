"""Masked language modelling: hide some tokens, and predict them from the rest."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxbert.data.layouts import LAYOUTS
from jaxbert.data.masks import Masked
from jaxbert.data.rows import Batch
from jaxbert.models.bert import BertConfig
from jaxbert.models.network import Params, SpeedConfig, apply
from jaxbert.objectives.base import ObjectiveConfig, Setup, TokenPrediction, Yardstick
from jaxbert.training.objective import Result
from jaxbert.training.tally import Totals


class MaskedLMConfig(ObjectiveConfig):
    name: str = "masked_lm"

    parts: ClassVar[tuple[str, ...]] = ("encoder", "mlm_head")
    layouts = tuple(LAYOUTS)
    yardstick: ClassVar[Yardstick | None] = {"rows": {"layout": "doc_sentences"}}

    def build(self, setup: Setup[Any]) -> TokenPrediction[BertConfig]:
        return MaskedLM(self, setup)


class Inputs(NamedTuple):
    rows: Batch
    masked: Masked


class MaskedLM(TokenPrediction[BertConfig]):
    token_loss = "mlm_loss"
    token_head = "mlm_head"

    def corrupt(self, rows: Batch) -> tuple[Inputs, Totals]:
        masked = self._mask(rows)
        return Inputs(rows, masked), self._token_counts(masked, rows.example_numbers)

    def loss(self, params: Params, inputs: Inputs, dropout_key: jax.Array | None, memory: None) -> Result:
        setup = self.setup
        hidden = encode(setup.network, setup.speed, params, inputs.masked.input_ids, inputs.rows, dropout_key)
        return Result(self.score(params, hidden, inputs))

    def score(self, params: Params, hidden: jax.Array, inputs: Inputs) -> Totals:
        logits = self.setup.network.token_logits(params, at(inputs.masked.columns, hidden), self.setup.speed)
        return self._token_sums(logits, inputs.masked)


def encode(
    network: BertConfig, speed: SpeedConfig, params: Params, ids: jax.Array, rows: Batch, dropout_key: jax.Array | None
) -> jax.Array:
    """The last hidden states of `rows`, with `ids` for their tokens."""
    inputs = ids, rows.example_numbers, network.known_segments(rows.segment_ids), rows.positions
    return apply(network.encoder(speed), params["encoder"], *inputs, dropout_key=dropout_key)


def at(columns: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.take_along_axis(vectors, columns[..., None], axis=1)
