"""Embedding: texts that belong together get near vectors, and all other texts of the batch get far ones."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveFloat

from jaxbert import console
from jaxbert.data.rows import NO_ROW
from jaxbert.errors import UserError
from jaxbert.hub.release import Embedder, Release, TaskHead
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.examples import Examples, FileOptions, as_filled_text, as_text
from jaxbert.tasks.features import Features, Row, Template, padded_tokens
from jaxbert.tasks.readers.columns import Columns
from jaxbert.tasks.readers.labels import as_label
from jaxbert.training.losses import cross_entropy

NO_TEXT = -1
_COLUMNS = [
    *(
        (anchor, *others)
        for anchor in ("anchor", "query", "question")
        for others in (("positive", "negative"), ("positive", "hard_negative"), ("pos", "neg"), ("positive",), ("pos",))
    ),
    *(("query", second) for second in ("passage", "document", "answer", "text")),
    *(("question", second) for second in ("answer", "passage", "context")),
    *((f"{name}1", f"{name}2") for name in ("sentence", "text", "question")),
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
]
_LABELS = [
    *("label", "labels", "gold_label", "target", "class", "is_duplicate", "is_match"),
    *("score", "similarity", "similarity_score", "relatedness_score", "relevance"),
]
_ANCHORS_AT_ONCE = 512


class TextGroups(NamedTuple):
    """Holds a batch of examples, each of which has an anchor, its positive, and perhaps a negative."""

    candidates: Any  # tokens, as [rows, length, 1 or 2]: the positive and any negative
    anchors: Any  # tokens, as [rows, length]
    texts: Any  # [rows, 2 or 3]: a number for each text, which its copies share, or NO_TEXT
    numbers: Any  # of the examples, or NO_ROW


@dataclass(frozen=True)
class GroupFeatures(Features):
    """Has each example's longest text as its row. `places` has all its texts, and `targets` their numbers."""

    @functools.cached_property
    def _anchor_length(self) -> int:
        """A search's queries are far shorter than its documents, so they are padded less."""
        return -(-max(len(texts[0].ids) for texts in self.places) // 8) * 8

    def batch(self, numbers: np.ndarray, length: int, pad_id: int) -> Any:
        width = len(self.targets[0])
        groups = [() if number == NO_ROW else self.places[number] for number in numbers]
        anchors, *candidates = ([group[at] if group[at:] else None for group in groups] for at in range(width))
        padded = [padded_tokens(column, length, pad_id) for column in candidates]
        return TextGroups(
            tuple(np.stack(arrays, axis=-1) for arrays in zip(*padded, strict=True)),
            padded_tokens(anchors, min(length, self._anchor_length), pad_id),
            np.array([[NO_TEXT] * width if number == NO_ROW else self.targets[number] for number in numbers], np.int32),
            numbers,
        )


class Embedding(Task):
    """Learns one vector for a text, from pairs that belong together or from triples that add a hard negative."""

    name: str = "embedding"
    pooling: Literal["mean", "cls", "max", "last"] = "mean"
    """How the last hidden states become one vector. A sentence-transformers model keeps its own."""
    temperature: PositiveFloat = 0.05
    """The cosines are divided by this before the softmax."""
    positive_label: str | int | bool | None = None
    """In a file of labelled pairs, the label of those to train on. `null` takes `entailment`, if there is that."""
    query_prompt: str = ""
    """Text that is put before each anchor, as E5 needs `query: `. A sentence-transformers model keeps its own."""
    document_prompt: str = ""
    """Text that is put before each positive and negative."""
    lowercase: bool = False
    """Lower the case of every text first, as a few sentence-transformers models do."""

    kind = "Model"
    found_by_training = ("text_fields",)

    @classmethod
    def fits(cls, head: TaskHead) -> bool:
        return False

    @classmethod
    def settings_from(cls, model: Release) -> dict[str, dict[str, Any]]:
        if not model.embedder:
            return {}
        embedder = model.embedder_or_mean()
        kept = {key: getattr(embedder, key) for key in ("pooling", "query_prompt", "document_prompt", "lowercase")}
        return {"task": kept, "train": {"seq_len": embedder.seq_len}}

    def embedder(self, seq_len: int) -> Embedder:
        prompts = {"query_prompt": self.query_prompt, "document_prompt": self.document_prompt}
        prompt = self.query_prompt if self.query_prompt == self.document_prompt else ""
        return Embedder(seq_len, self.pooling, True, self.lowercase, "cosine", prompt, **prompts)

    @property
    def headline(self) -> tuple[str, ...]:
        return ("mrr",)

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        if len(options.text_fields) == 1:
            raise UserError("Give --text-field for the anchor, again for the positive, and for any negative.")
        known = [*filter(None, [self.text_fields]), *_COLUMNS]
        columns = Columns(options, (), None, True, own_labels=_LABELS, only_texts=known, needs_label=False)
        examples = columns.read(path, as_label, text=(_one_text, _one_text, _negative))
        if examples.label_field:
            return self._positive_pairs(examples)
        assert examples.table
        names = examples.table.columns
        if unread := [name for name in names if name not in (*examples.text_fields, *examples.rows[0].ids, "")]:
            console.warn(
                f"{path}: every row is taken to belong together, and {', '.join(unread[:8])} is not read. If a column "
                "says which rows do, name it with --label-field. For one of negatives, give --text-field three times."
            )
        return examples

    def fitted(self, train: Examples) -> Self:
        if len({row.texts[:2] for row in train.rows}) < 2:
            raise UserError(f"{train.source} has one pair, so there is nothing to tell it from. Add more.")
        return self.model_copy(update={"text_fields": train.text_fields})

    def continuing(self, head: TaskHead) -> None:
        """Returns None: this task has no head."""

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        prompts = self.query_prompt, self.document_prompt, self.document_prompt
        groups = [[prompts[at] + text for at, text in enumerate(row.texts) if text] for row in examples.rows]
        rows, truncated = template.for_embedding([text for group in groups for text in group], self.lowercase)
        features, remaining = GroupFeatures([], [], [], {"truncated": truncated}), iter(rows)
        numbers: dict[bytes, int] = {}
        for number, (example, group) in enumerate(zip(examples.rows, groups, strict=True)):
            own: list[Row] = [next(remaining) for _ in group]
            texts = [numbers.setdefault(row.ids.tobytes(), len(numbers)) for row in own]
            texts += [NO_TEXT] * (len(example.texts) - len(own))
            features.add(max(own, key=lambda row: len(row.ids)), number, texts, own)
        return features

    def blank_outputs(self, features: Features, row: int) -> np.ndarray:
        return np.zeros((len(features.targets[row]), 1), np.float32)

    def counted(self, rows: Any) -> jax.Array:
        return rows.numbers != NO_ROW

    def losses(self, logits: jax.Array, rows: Any) -> jax.Array:
        """Returns each anchor's loss, given its cosine with every candidate of the batch, row after row."""
        own = np.arange(len(logits)) * (rows.texts.shape[1] - 1)
        anchors, positives, candidates = rows.texts[:, :1], rows.texts[:, 1:2], rows.texts[:, 1:].ravel()
        # A copy of the anchor or of its positive is no negative, and nor is another positive of the same anchor.
        is_positive = np.resize([True, False][: rows.texts.shape[1] - 1], len(candidates))
        is_sibling = is_positive & (anchors == anchors.repeat(rows.texts.shape[1] - 1))
        is_negative = (candidates != NO_TEXT) & (candidates != anchors) & (candidates != positives) & ~is_sibling
        is_offered = is_negative | (np.arange(len(candidates)) == jnp.asarray(own)[:, None])
        return cross_entropy(jnp.where(is_offered, logits / self.temperature, -1e30), jnp.asarray(own))

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        """Returns each positive's `rank` and `loss` among all the file's candidates, given the unit vectors."""
        from scipy.special import logsumexp

        vectors, texts = np.stack(list(logits)), np.array(features.targets)
        distinct, firsts = np.unique(texts[:, 1:], return_index=True)
        candidates = vectors[:, 1:].reshape(-1, vectors.shape[-1])[firsts]
        positives_of: dict[int, list[int]] = {}
        for anchor, positive in texts[:, :2].tolist():
            positives_of.setdefault(anchor, [anchor, NO_TEXT]).append(positive)
        found = []
        for start in range(0, len(texts), _ANCHORS_AT_ONCE):
            cosines = vectors[start : start + _ANCHORS_AT_ONCE, 0] @ candidates.T
            for (anchor, positive), row in zip(texts[start:, :2].tolist(), cosines, strict=False):
                own, others = row[np.searchsorted(distinct, positive)], row[~np.isin(distinct, positives_of[anchor])]
                loss = logsumexp(np.append(others, own) / self.temperature) - own / self.temperature
                found.append({"rank": 1 + int(np.sum(others >= own)), "loss": float(loss)})
        return found

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        ranks, loss = np.array([found["rank"] for found in predictions]), np.mean([p["loss"] for p in predictions])
        # This loss replaces that of the batches, which depends on their size.
        scores = {"mrr": np.mean(1 / ranks), "accuracy": np.mean(ranks == 1), "loss": loss, "task_loss": loss}
        return {name: float(value) for name, value in scores.items()}

    def _positive_pairs(self, examples: Examples) -> Examples:
        """Returns the rows of a labelled file whose texts belong together. The others would teach the opposite."""
        labels = sorted({row.answer for row in examples.rows})
        usual = labels[0] if len(labels) == 1 else "entailment"
        wanted = usual if self.positive_label is None else str(self.positive_label)
        if not (rows := [row for row in examples.rows if row.answer.casefold() == wanted.casefold()]):
            raise UserError(
                f"The pairs of {examples.source} have a {examples.label_field} ({', '.join(labels[:8])}), and only "
                "those that belong together can be learned from. Name their label with task.positive_label=LABEL, or "
                "leave only such pairs in the file and remove the column."
            )
        console.say(f"{examples.source}: taking the {len(rows):,} pairs whose {examples.label_field} is {wanted}.")
        counts = examples.counts | {"other_pairs": len(examples.rows) - len(rows)}
        return dataclasses.replace(examples, rows=rows, counts=counts)


def _one_text(cell: Any, place: str) -> str:
    if isinstance(cell, list) and len(cell) > 1:
        raise UserError(f"{place} lists {len(cell)} texts. Give each a row of its own.")
    return as_filled_text(cell[0] if isinstance(cell, list) and cell else cell, place)


def _negative(cell: Any, place: str) -> str:
    """Returns an empty text for a row that has no negative."""
    is_absent = cell in (None, []) or (not isinstance(cell, list) and not as_text(cell, place).strip())
    return "" if is_absent else _one_text(cell, place)
