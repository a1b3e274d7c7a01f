"""Tagging: a tag for each word, which is learned on the word's first token."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
import tokenizers

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.examples import Example, Examples, FileOptions, as_text
from jaxbert.tasks.features import NO_TARGET, Features, TaskBatch, Template
from jaxbert.tasks.readers import tags
from jaxbert.tasks.readers.labels import distinct, numbered
from jaxbert.tasks.readers.tagged import TaggedReader
from jaxbert.tasks.readers.tags import OUTSIDE, entities
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.text.words import Units, split_into, units_of
from jaxbert.training.losses import cross_entropy

_UNSEEN = "_"  # CoNLL-U's mark for a word that has not been tagged


class Tagging(Task):
    """Tags each word. Entities are scored whole, and other tags, such as parts of speech, word by word."""

    name: str = "tagging"
    scoring: Literal["auto", "entities", "words"] = "auto"
    """Whether the tags mark `entities`, or only `words`. `auto` finds entities if most tags are O or begin like B-."""
    tag_names: tuple[str, ...] = ()
    """The name of each tag, for a file that has only their numbers."""
    units: Literal["auto"] | Units = "words"
    """What raw text is cut into for tagging. A new run finds it from its training examples."""
    tokenize_by_word: bool = False
    """Tokenize each word by itself, as `transformers` does. A new run does. Otherwise the words are joined first."""

    kind = "TokenClassification"
    newer_defaults = {"tokenize_by_word": True, "units": "auto"}
    found_by_training = (*Task.found_by_training, "scoring")

    @property
    def marks_entities(self) -> bool:
        """Whether the tags mark entities, once the labels are known."""
        if self.scoring != "auto":
            return self.scoring == "entities"
        return any(map(tags.ENTITY_TAG.fullmatch, self.labels)) or not self.labels

    @property
    def headline(self) -> tuple[str, ...]:
        return ("f1",) if self.marks_entities else ("accuracy",)

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        space = " " if self.tokenize_by_word else ""
        reader = TaggedReader(self.text_fields, self.label_field, self.labels, self._split, space)
        examples = reader.read(path, options, labelled)
        if not labelled:
            return examples
        examples = tags.with_named_tags(examples, self.tag_names)
        return tags.as_bio(examples) if self._has_entities(examples) else examples

    def example(self, given: Any, place: str) -> Example:
        words = given if isinstance(given, tuple | list) else self._split(as_text(given, place))
        return Example(tuple(as_text(word, place) for word in words))

    def texts(self, examples: Examples) -> Iterator[str]:
        return (" ".join(example.texts) for example in examples.rows)

    def fitted(self, train: Examples) -> Self:
        found: dict[str, Any] = {"text_fields": train.text_fields, "label_field": train.label_field}
        if self._has_entities(train):
            kinds = distinct(train, ((row.number, found.type) for row in train.rows for found in entities(row.answer)))
            labels = (OUTSIDE, *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"))
            summary = f"Entities: {', '.join(kinds[:50])}."
        else:
            labels = tuple(sorted({tag for row in train.rows for tag in row.answer}))
            found["scoring"] = "words"
            summary = (
                f"{len(labels):,} tags, which mark no entities and are scored by accuracy: {', '.join(labels[:50])}."
            )
        if len(labels) < 2:
            raise UserError(f"Every tag in {train.source} is {labels[0]}. Name the tags' column with --label-field.")
        if self.units == "auto":
            found["units"] = units_of([row.texts for row in train.rows])
        console.say(summary)
        return self.model_copy(update=found | {"labels": self.labels or labels})

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        """Returns the sentences as rows. A long one goes on in further rows, so no word is cut off."""
        counts, room = {"split_sentences": 0, "words_without_tokens": 0}, template.room(1)
        features = Features([], [], [], counts, per_token=True)
        tokenized = self._tokenized([example.texts for example in examples.rows], template)
        truths = self._truths(examples, counts, for_training)
        for number, (example, truth, (ids, words, firsts)) in enumerate(
            zip(examples.rows, truths, tokenized, strict=True)
        ):
            counts["split_sentences"] += len(ids) > room
            counts["words_without_tokens"] += sum(
                bool(word.strip()) for word in np.delete(np.array(example.texts, object), words)
            )
            for start, end in _windows(firsts, len(ids), room):
                row, inside = template.fill(ids[start:end]), (firsts >= start) & (firsts < end)
                columns = firsts[inside] - start + row.starts[0]
                targets = np.full(len(row.ids), NO_TARGET)
                targets[columns] = truth[words[inside]]
                features.add(row, number, targets, (words[inside], columns))
        return features

    def exported_tokenizer(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer.with_prefix_space() if self.tokenize_by_word else tokenizer

    def counted(self, rows: TaskBatch) -> jax.Array:
        return rows.targets != NO_TARGET

    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        return cross_entropy(logits, rows.targets)

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        marks_entities = self.marks_entities
        found = [[OUTSIDE if marks_entities else _UNSEEN] * len(example.texts) for example in examples.rows]
        for number, (words, columns), row in zip(features.examples, features.places, logits, strict=True):
            for word, id_ in zip(words, row[columns].argmax(-1), strict=True):
                found[number][word] = self.labels[id_]
        predictions = []
        for example, sentence in zip(examples.rows, found, strict=True):
            marked = entities(_bridged(example.texts, sentence)) if marks_entities else []
            predictions.append(
                {"words": list(example.texts), "tags": sentence, "entities": [entity._asdict() for entity in marked]}
            )
        return predictions

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        truth, found = [row.answer for row in examples.rows], [prediction["tags"] for prediction in predictions]
        return _entity_scores(truth, found) if self.marks_entities else _word_scores(truth, found)

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        if self.marks_entities:
            return [] if scores["predicted_entities"] else ["The model predicts one class, O, for every word."]
        if scores["accuracy"] > scores["majority_accuracy"]:
            return []
        return [f"The model's accuracy, {scores['accuracy']:.3f}, is no better than that of the commonest tag."]

    def _has_entities(self, examples: Examples) -> bool:
        return self.marks_entities if self.labels or self.scoring != "auto" else tags.marks_entities(examples)

    def _split(self, text: str) -> tuple[str, ...]:
        return split_into("words" if self.units == "auto" else self.units, text)

    def _tokenized(
        self, sentences: Sequence[Sequence[str]], template: Template
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """Yields each sentence's token ids, the numbers of its words that have a token, and their first tokens."""
        if self.tokenize_by_word:
            for encoding in template.tokenize_words(sentences):
                words, firsts = np.unique(np.array(encoding.word_ids, int), return_index=True)
                yield encoding.ids, words, firsts
        else:
            for sentence, encoding in zip(sentences, template.tokenize(list(map(" ".join, sentences))), strict=True):
                yield encoding.ids, *_first_tokens(sentence, encoding)

    def _truths(self, examples: Examples, counts: dict[str, int], for_training: bool) -> Iterator[np.ndarray]:
        """Yields the output that each word of each sentence should get."""
        labels, marks_entities = set(self.labels), self.marks_entities
        # Tag sets have rare members, so a dev set may well have one that training lacks. It counts as an error.
        may_be_unseen = not (marks_entities or for_training) and any(
            labels & set(row.answer or ()) for row in examples.rows
        )
        for example in examples.rows:
            truth = np.full(len(example.texts), NO_TARGET)
            written = list(example.answer or ())
            if marks_entities:  # a released tagger may lack B-PER, or have PER alone
                written = [next(filter(labels.__contains__, (tag, f"I{tag[1:]}", tag[2:])), tag) for tag in written]
            known = [word for word, tag in enumerate(written) if tag in labels or not may_be_unseen]
            truth[known] = numbered(examples, ((example.number, written[word]) for word in known), self.labels)
            if len(known) < len(written):
                counts["unseen_tags"] = counts.get("unseen_tags", 0) + len(written) - len(known)
            yield truth


def _bridged(words: Sequence[str], found: list[str]) -> list[str]:
    """Lets an entity run on over a space, which may have no token to be tagged by. It changes `found`."""
    for at in range(1, len(words) - 1):
        if not words[at].strip() and found[at + 1].startswith("I-") and found[at - 1][2:] == found[at + 1][2:]:
            found[at] = found[at + 1]
    return found


def _entity_scores(truth: list[Sequence[str]], found: list[Sequence[str]]) -> dict[str, float]:
    real, predicted = (
        {(number, kind.casefold(), *span) for number, row in enumerate(side) for kind, *span in entities(row)}
        for side in (truth, found)
    )
    right = len(real & predicted)
    return {
        "f1": 2 * right / max(1, len(real) + len(predicted)),
        "precision": right / max(1, len(predicted)),
        "recall": right / max(1, len(real)),
        "predicted_entities": len(predicted),
    }


def _word_scores(truth: list[Sequence[str]], found: list[Sequence[str]]) -> dict[str, float]:
    pairs = [pair for sentences in zip(truth, found, strict=True) for pair in zip(*sentences, strict=True)]
    commonest = max(collections.Counter(real for real, _ in pairs).values())
    right = sum(real == predicted for real, predicted in pairs)
    return {"accuracy": right / len(pairs), "majority_accuracy": commonest / len(pairs)}


def _first_tokens(words: Sequence[str], encoding: tokenizers.Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of the words that have a token, and the first token of each."""
    sizes = np.array([len(word) for word in words], int)
    starts = np.cumsum(sizes + 1) - sizes - 1
    token_starts, token_ends = np.array([*encoding.offsets, (2**62, 2**62)]).T
    firsts = np.searchsorted(token_ends, starts, side="right")
    has_token = token_starts[firsts] < starts + sizes
    return np.flatnonzero(has_token), firsts[has_token]


def _windows(firsts: np.ndarray, size: int, room: int) -> list[tuple[int, int]]:
    """Returns the start and end of each row of a sentence. Rows break between words where they can."""
    windows = [(0, size)]
    while size - (start := windows[-1][0]) > room:
        end = int(max(firsts[(firsts > start) & (firsts <= start + room)], default=start + room))
        windows[-1:] = [(start, end), (end, size)]
    return windows
