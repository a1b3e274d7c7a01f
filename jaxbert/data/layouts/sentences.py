"""RoBERTa's layouts, which fill an example with whole sentences, and one that fills it with whole words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxbert.data.layouts.base import UNLABELLED, Pieces, Spans, count_up, walk
from jaxbert.data.store import Shard

_LONGEST_WORD = 8  # tokens; a longer one may be cut


@dataclass(frozen=True)
class DocSentences:
    """Fills an example with sentences of one document. A sentence longer than a row continues in the next example."""

    seq_len: int
    num_segments: ClassVar[int] = 1

    def cut(self, shard: Shard, seed: int) -> Spans:
        """Returns spans of as many whole sentences as fit, none of which passes the end of its document."""
        room = self.seq_len - 2
        reach = self._reach(shard, room)

        def span_end(starts: np.ndarray) -> np.ndarray:
            limits = reach(starts)
            last_whole = self._last_break(shard, limits)
            return np.where(last_whole > starts, last_whole, limits)

        starts, ends = walk(shard, room, span_end)
        separators = shard.document_at(ends - 1) - shard.document_at(starts) + 1
        return Spans(starts, ends, 1 + ends - starts + separators)

    def pieces(self, shard: Shard, starts: np.ndarray, ends: np.ndarray, keys: np.ndarray) -> Pieces:
        """Returns each span as an example of one segment."""
        first = shard.document_at(starts)
        counts = shard.document_at(ends - 1) - first + 1
        examples = np.repeat(np.arange(len(starts)), counts)
        documents = first[examples] + count_up(counts)
        return Pieces(
            examples,
            np.maximum(starts[examples], shard.document_bounds[documents]),
            np.minimum(ends[examples], shard.document_bounds[documents + 1]),
            segments=np.zeros_like(examples),
            labels=np.full(len(starts), UNLABELLED),
        )

    def _reach(self, shard: Shard, room: int) -> Callable[[np.ndarray], np.ndarray]:
        return lambda starts: np.minimum(starts + room, shard.document_end(starts))

    def _last_break(self, shard: Shard, limits: np.ndarray) -> np.ndarray:
        return shard.sentence_bounds[shard.sentence_at(limits)]


@dataclass(frozen=True)
class SingleSentences(DocSentences):
    """Makes an example of each sentence."""

    def _reach(self, shard: Shard, room: int) -> Callable[[np.ndarray], np.ndarray]:
        return lambda starts: np.minimum(starts + room, shard.sentence_bounds[shard.sentence_at(starts) + 1])


@dataclass(frozen=True)
class DocWords(DocSentences):
    """Ends an example between any two words, so every example but a document's last fills its row."""

    def _last_break(self, shard: Shard, limits: np.ndarray) -> np.ndarray:
        near = np.maximum(limits[:, None] - np.arange(_LONGEST_WORD), 0)
        is_break = (near == len(shard.tokens)) | shard.starts_word(np.minimum(near, len(shard.tokens) - 1))
        return limits - is_break.argmax(axis=1)


@dataclass(frozen=True)
class FullSentences(DocSentences):
    """Lets an example run on into the next document, after a separator."""

    def _reach(self, shard: Shard, room: int) -> Callable[[np.ndarray], np.ndarray]:
        # Offsets in a stream that has a separator after each document.
        separated_bounds = shard.document_bounds + np.arange(len(shard.document_bounds))

        def reach(starts: np.ndarray) -> np.ndarray:
            limits = starts + shard.document_at(starts) + room
            separators = np.searchsorted(separated_bounds, limits, side="right") - 1
            return np.minimum(limits - separators, len(shard.tokens))

        return reach
