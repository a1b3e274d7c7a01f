"""BERT's objective: masked language modelling, and whether segment B follows segment A."""

import jax
import jax.numpy as jnp

from jaxbert import console
from jaxbert.data.layouts.base import UNLABELLED
from jaxbert.data.rows import Batch, Rows
from jaxbert.errors import UserError
from jaxbert.models.network import Params, apply
from jaxbert.objectives.base import Setup
from jaxbert.objectives.losses import cross_entropy
from jaxbert.objectives.masked_lm import Inputs, MaskedLM, MaskedLMConfig
from jaxbert.training.objective import Totals

_FEWEST_LABELLED = 0.1


class NextSentenceConfig(MaskedLMConfig):
    name: str = "next_sentence"

    def build(self, setup: Setup) -> "NextSentence":
        return NextSentence(self, setup)

    def check(self, rows: Rows) -> None:
        if rows.config.layout != "segment_pairs":
            raise UserError(
                f"objective.name=next_sentence needs rows.layout=segment_pairs, not {rows.config.layout}. "
                "To train without the sentence task, add objective.name=masked_lm."
            )
        message = (
            f"Only {rows.labelled:,} of {rows.examples:,} examples can be sentence pairs: the training text has "
            f"{rows.sentences:,} sentences in {rows.documents:,} documents. Pairs need two or more documents, and "
            f"several sentences in each that are shorter than a row ({rows.seq_len} tokens). In plain text a blank "
            "line ends a document. Mend the corpus, or train without the sentence task: "
            "objective.name=masked_lm rows.layout=full_sentences"
        )
        if rows.labelled < _FEWEST_LABELLED * rows.examples:
            raise UserError(message)
        if rows.labelled < rows.examples / 2:
            console.warn(message)


class NextSentence(MaskedLM):
    parts = ("encoder", "mlm_head", "pooler", "pair_head")

    def __init__(self, config: MaskedLMConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.weights["pair_loss"] = 1.0
        self._pooler = setup.network.pooler(setup.speed)
        self._pair_head = setup.network.classifier(2, setup.speed)

    def corrupt(self, rows: Batch) -> tuple[Inputs, Totals]:
        inputs, counts = super().corrupt(rows)
        pairs = jnp.sum(rows.pair_labels != UNLABELLED)
        return inputs, counts | {"pair_loss": pairs, "pair_accuracy": pairs}

    def score(self, params: Params, hidden: jax.Array, inputs: Inputs) -> Totals:
        labels = inputs.rows.pair_labels
        first = jnp.take_along_axis(hidden, inputs.rows.example_starts[..., None], axis=1)
        logits = apply(self._pair_head, params["pair_head"], apply(self._pooler, params["pooler"], first))
        return super().score(params, hidden, inputs) | {
            "pair_loss": cross_entropy(logits, labels).sum(where=labels != UNLABELLED),
            "pair_accuracy": jnp.sum(logits.argmax(-1) == labels),
        }
