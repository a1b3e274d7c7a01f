"""What a row layout is: a way to cut a shard into spans, and to make an example from a span."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from jaxbert.data.store import Shard

UNLABELLED = -1
_SPANS_PER_LANE = 1024


@dataclass(frozen=True)
class Spans:
    """The stretch of a shard behind each example."""

    starts: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray  # the most tokens that the example can have, control tokens included
    labelled: int = 0  # examples with a pair label
    trimmed: int = 0  # tokens by which spans are longer than their examples


@dataclass(frozen=True)
class Pieces:
    """Examples as stretches of a shard, in order: [CLS] piece [SEP] piece [SEP] ..."""

    examples: np.ndarray  # which example each piece is part of
    starts: np.ndarray
    ends: np.ndarray
    segments: np.ndarray
    labels: np.ndarray  # one for each example


class Layout(Protocol):
    num_segments: ClassVar[int]

    def cut(self, shard: Shard, seed: int) -> Spans:
        """Runs once for a store, and is cached."""

    def pieces(self, shard: Shard, starts: np.ndarray, ends: np.ndarray, keys: np.ndarray) -> Pieces:
        """Runs for each batch. An example's random choices must come from its key alone."""


def walk(shard: Shard, room: int, span_end: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Cuts a shard into consecutive spans, given where a span ends for each start.

    Each span starts where the last one ended, which would be a loop over the corpus. So the shard is
    divided into lanes that are all walked at once, at the cost of one short span at each lane's end.
    """
    size = len(shard.tokens)
    marks = np.arange(0, size, room * _SPANS_PER_LANE)
    cursors = np.unique(shard.sentence_bounds[shard.sentence_at(marks)])
    lane_ends = np.append(cursors[1:], size)
    found = []
    while len(cursors):
        found.append(cursors)
        cursors = span_end(cursors)
        unfinished = cursors < lane_ends
        cursors, lane_ends = cursors[unfinished], lane_ends[unfinished]
    starts = np.sort(np.concatenate(found))
    return starts, np.append(starts[1:], size)


def count_up(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of consecutive groups: sizes (2, 3) give 0, 1, 0, 1, 2."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
