"""Turns examples into rows of tokens, with the control tokens where the model's own tokenizer puts them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from jaxbert.data.rows import NO_ROW
from jaxbert.errors import UserError
from jaxbert.text.tokenizers.tokenizer import Tokenizer

NO_TARGET = -1
_TEXTS_AT_ONCE = 4096


class Row(NamedTuple):
    """Holds the tokens of a text or a pair, with their control tokens."""

    ids: np.ndarray
    segments: np.ndarray
    starts: tuple[int, ...]  # the column of each text's first token


class TaskBatch(NamedTuple):
    """Holds some padded rows of a task, with their targets."""

    input_ids: Any
    is_real: Any
    segment_ids: Any
    targets: Any
    numbers: Any  # of the rows among the features, or NO_ROW


def padded_tokens(rows: Sequence[Row | None], length: int, pad_id: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the ids, the attention mask and the segments of rows that are padded to `length`. None is all padding."""
    is_real = np.arange(length) < np.array([len(row.ids) if row else 0 for row in rows])[:, None]
    ids, segments = np.full(is_real.shape, pad_id, np.int32), np.zeros(is_real.shape, np.int8)
    if filled := [row for row in rows if row]:
        ids[is_real] = np.concatenate([row.ids for row in filled])
        segments[is_real] = np.concatenate([row.segments for row in filled])
    return ids, is_real.astype(np.int32), segments


class Template:
    """Tokenizes texts and lays them out in rows of at most `seq_len` tokens."""

    def __init__(self, tokenizer: Tokenizer, seq_len: int) -> None:
        self.seq_len = seq_len
        self.pad_id = tokenizer.pad_id
        self.summary_is_last = tokenizer.summary_is_last
        self._tokenizer = tokenizer
        self._backend = tokenizer.for_tasks()
        self._parts = {count: _parts(tokenizer.backend.encode(*"ab"[:count])) for count in (1, 2)}

    def tokenize(self, texts: Sequence[str]) -> Iterator[tokenizers.Encoding]:
        """Yields each text's tokens, without control tokens."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield from self._backend.encode_batch(texts[start : start + _TEXTS_AT_ONCE], add_special_tokens=False)

    def tokenize_words(self, sentences: Sequence[Sequence[str]]) -> Iterator[tokenizers.Encoding]:
        """Tokenizes each word by itself and as if a space preceded it, as `transformers` does for a list of words."""
        for start in range(0, len(sentences), _TEXTS_AT_ONCE):
            batch = sentences[start : start + _TEXTS_AT_ONCE]
            yield from self._word_backend.encode_batch(batch, is_pretokenized=True, add_special_tokens=False)

    def for_embedding(self, texts: Sequence[str], lowercase: bool) -> tuple[list[Row], int]:
        """Returns a row for each text, and how many were cut. As in other libraries, a written [SEP] is that token."""
        rows, truncated, room = [], 0, self.room(1)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = [text.lower() if lowercase else text for text in texts[start : start + _TEXTS_AT_ONCE]]
            for encoding in self._tokenizer.backend.encode_batch_fast(batch, add_special_tokens=False):
                truncated += len(encoding) > room
                rows.append(self.fill(encoding.ids[:room]))
        return rows, truncated

    @functools.cached_property
    def _word_backend(self) -> tokenizers.Tokenizer:
        return self._tokenizer.with_prefix_space().for_tasks() if self._tokenizer.is_byte_level else self._backend

    def room(self, texts: int) -> int:
        """Returns how many tokens a row has left for one text or for two."""
        return self.seq_len - sum(id_ is not None for id_, _ in self._parts[texts])

    def fill(self, *texts: Sequence[int]) -> Row:
        """Returns the row for the token ids of one text or two, which must fit."""
        ids: list[int] = []
        segments, starts = [], []
        for id_, segment in self._parts[len(texts)]:
            if id_ is None:
                starts.append(len(ids))
            added = texts[len(starts) - 1] if id_ is None else [id_]
            ids += added
            segments += [segment] * len(added)
        return Row(np.array(ids, np.int32), np.array(segments, np.int8), tuple(starts))


def _parts(probe: tokenizers.Encoding) -> list[tuple[int | None, int]]:
    """Returns each control token's id, or None for a text, with its segment."""
    parts: list[tuple[int | None, int]] = []
    tokens = zip(probe.special_tokens_mask, probe.ids, probe.type_ids, strict=True)
    for is_control, run in itertools.groupby(tokens, key=lambda token: token[0]):
        found = [(id_ if is_control else None, segment) for _, id_, segment in run]
        parts += found if is_control else found[:1]
    if sum(id_ is None for id_, _ in parts) != probe.n_sequences:
        raise UserError("The model's tokenizer puts nothing between the texts of a pair. Use its original tokenizer.")
    return parts


@dataclass(frozen=True)
class Features:
    """Holds the rows of some examples. An example has one row, or several if it is read through windows."""

    rows: list[Row]
    examples: list[int]  # the example that each row belongs to
    targets: list[Any]  # for each row: an array of any fixed shape, or with `per_token` one along the row
    counts: dict[str, int]  # of what did not fit
    places: list[Any] = field(default_factory=list)  # for each row, how its tokens lie in the example
    per_token: bool = False

    def add(self, row: Row, example: int, target: Any, place: Any) -> None:
        """Adds one row of an example."""
        self.rows.append(row)
        self.examples.append(example)
        self.targets.append(target)
        self.places.append(place)

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each row."""
        return np.array([len(row.ids) for row in self.rows])

    def batch(self, numbers: np.ndarray, length: int, pad_id: int) -> Any:
        """Returns the rows with these numbers as a batch of that length. NO_ROW gives a row of padding."""
        rows = [None if number == NO_ROW else self.rows[number] for number in numbers]
        (ids, is_real, segments), like = padded_tokens(rows, length, pad_id), np.asarray(self.targets[0])
        shape = (*ids.shape, *like.shape[1:]) if self.per_token else (len(rows), *like.shape)
        targets = np.full(shape, NO_TARGET, np.float32 if like.dtype.kind == "f" else np.int32)
        for place in np.flatnonzero(numbers != NO_ROW):
            tokens = place, slice(is_real[place].sum())
            targets[tokens if self.per_token else place] = self.targets[numbers[place]]
        return TaskBatch(ids, is_real.astype(bool), segments, targets, numbers)
