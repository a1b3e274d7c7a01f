"""A model as a Hugging Face folder holds it: a network, its parameters, a tokenizer and perhaps a task's head."""

from dataclasses import dataclass, field
from typing import Any

from jaxbert.errors import UserError
from jaxbert.layers.network import NetworkConfig, Params
from jaxbert.text.tokenizers.tokenizer import Tokenizer

_PART_NAMES = {"mlm_head": "masked-LM head", "lm_head": "language-model head", "pair_head": "sentence-pair head"}


def parts_of(network: NetworkConfig) -> tuple[str, ...]:
    """Returns every part that a model of this network can have, with the encoder first."""
    # A classifier may read a pooler that pretraining did not have.
    pooler = ("pooler",) if network.text_head.activation is None else ()
    return tuple(dict.fromkeys((*network.parts, *pooler, "task_head")))


def part_name(part: str) -> str:
    """Returns what messages call a part of a model's parameters."""
    return _PART_NAMES.get(part, part.replace("_", " "))


@dataclass(frozen=True)
class TaskHead:
    """What a fine-tuned head predicts."""

    kind: str  # as in the class's name, such as "SequenceClassification"
    labels: tuple[str, ...]
    problem_type: str | None = None
    # Only a head that jaxbert trained has these: the rest of its `task` section, and the length of its rows.
    settings: dict[str, Any] = field(default_factory=dict)
    seq_len: int | None = None


@dataclass(frozen=True)
class Embedder:
    """Says how a model makes one vector of a text, in the terms of sentence-transformers."""

    seq_len: int
    pooling: str = "mean"
    normalise: bool = False
    lowercase: bool = False
    similarity: str = "cosine"  # or "dot"
    prompt: str = ""  # put before a text, unless that is a search's query or document
    query_prompt: str = ""
    document_prompt: str = ""
    unsupported: str | None = None  # what a released model has that jaxbert cannot compute


@dataclass(frozen=True)
class Release:
    """A whole model, ready to be written to a folder or just read from one."""

    network: NetworkConfig
    params: Params  # "encoder", and whichever other parts it has
    tokenizer: Tokenizer
    trained_length: int  # the longest rows that it was trained on
    task: TaskHead | None = None
    embedder: Embedder | None = None

    def embedder_or_mean(self) -> Embedder:
        """Returns how the model embeds a text. One that does not say takes the mean of its last hidden states."""
        if self.embedder and self.embedder.unsupported:
            raise UserError(
                f"This sentence-transformers model has {self.embedder.unsupported}, which jaxbert cannot compute. "
                "Export it, which keeps the encoder alone, and use that folder for the mean of the hidden states."
            )
        return self.embedder or Embedder(self.trained_length)
