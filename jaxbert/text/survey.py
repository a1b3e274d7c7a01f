"""A first pass over the corpus: check every file, choose held-out documents, sample text."""

import hashlib
import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from jaxbert.text.characters import code_points
from jaxbert.text.readers import Passage

HELDOUT_SHARE = 0.05
MAX_HELDOUT_CHARACTERS = 2_000_000
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Survey:
    documents: int
    characters: int
    heldout_documents: frozenset[int]
    sample: list[str]  # lines from all over the training text, to train a tokenizer on
    character_counts: Counter[str]  # of the whole corpus, if asked for


def survey(passages: Iterable[Passage], *, hold_out: bool, sample_characters: int, count_characters: bool) -> Survey:
    candidates = _LowestHashes[int](4 * MAX_HELDOUT_CHARACTERS)
    sample = _LowestHashes[tuple[int, str]](sample_characters)
    counter = _CharacterCounter()
    documents = total = 0
    for number, document in itertools.groupby(passages, key=lambda passage: passage.document):
        digest, size = hashlib.blake2b(digest_size=7), 0
        for passage in document:
            size += sum(map(len, passage.lines))
            text = "\n".join(passage.lines)
            digest.update(text.encode())
            if sample_characters and text:
                # Reversed, or the sample would be the very documents that are held out.
                sample.add(int.from_bytes(digest.digest()[::-1]), len(text), (number, text))
            if count_characters:
                counter.add(text)
        documents += 1
        total += size
        if hold_out and 0 < size <= MAX_HELDOUT_CHARACTERS:
            candidates.add(int.from_bytes(digest.digest()), size, number)
    heldout = _choose_heldout(candidates, total)
    kept = (text for _, _, (number, text) in sample if number not in heldout)
    return Survey(documents, total, heldout, [line for text in kept for line in text.split("\n")], counter.counts())


class _LowestHashes(Generic[_Item]):
    """A uniform sample of bounded size that takes all the items with one hash, or none of them."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._heap: list[tuple[int, int, _Item]] = []
        self._ceiling = 2**64

    def add(self, digest: int, size: int, item: _Item) -> None:
        if digest >= self._ceiling:
            return
        heapq.heappush(self._heap, (-digest, size, item))
        self._room -= size
        while self._room < 0:
            negated, size, _ = heapq.heappop(self._heap)
            self._ceiling = -negated
            self._room += size

    def __iter__(self) -> Iterator[tuple[int, int, _Item]]:
        entries = sorted((-negated, size, item) for negated, size, item in self._heap)
        return (entry for entry in entries if entry[0] < self._ceiling)


def _choose_heldout(candidates: _LowestHashes[int], total: int) -> frozenset[int]:
    """Documents by their hash, so that every copy of one falls on the same side."""
    wanted = min(HELDOUT_SHARE * total, MAX_HELDOUT_CHARACTERS)
    chosen: set[int] = set()
    taken = 0
    for _, group in itertools.groupby(candidates, key=lambda entry: entry[0]):
        copies = list(group)
        size = sum(size for _, size, _ in copies)
        if taken + size <= total / 4:
            chosen.update(number for _, _, number in copies)
            taken += size
        if taken >= wanted:
            break
    return frozenset(chosen)


class _CharacterCounter:
    """Counts in batches, since NumPy is slow on short texts and Python on long ones."""

    def __init__(self) -> None:
        self._counts = np.zeros(0x110000, np.int64)
        self._waiting: list[str] = []
        self._size = 0

    def add(self, text: str) -> None:
        self._waiting.append(text)
        self._size += len(text)
        if self._size > 2**20:
            self._flush()

    def counts(self) -> Counter[str]:
        self._flush()
        return Counter({chr(code): int(self._counts[code]) for code in np.flatnonzero(self._counts)})

    def _flush(self) -> None:
        counts = np.bincount(code_points("".join(self._waiting)))
        self._counts[: len(counts)] += counts
        self._waiting, self._size = [], 0
