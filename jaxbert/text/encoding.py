"""Passages to token ids, with the tokens that begin a word, a sentence and a document."""

import collections
import itertools
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future

import loky
import numpy as np

from jaxbert.text.boundaries import Splitter
from jaxbert.text.characters import HAN
from jaxbert.text.readers import Passage
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.text.tokens import Tokens

BATCH_CHARACTERS = 2**18
_CHARACTERS_WORTH_A_WORKER = 2**20
_IDLE_SECONDS = 60  # workers end by themselves if the parent is killed


class Encoder:
    def __init__(self, tokenizer: Tokenizer, splitter: Splitter) -> None:
        self._backend = tokenizer.for_corpus()
        self._splitter = splitter

    def __call__(self, passages: list[Passage]) -> Tokens:
        # Byte-level BPE needs a space where two lines of a document meet.
        lines = [
            line if index == 0 and passage.opens_document else f" {line}"
            for passage in passages
            for index, line in enumerate(passage.lines)
        ]
        encodings = self._backend.encode_batch(lines, add_special_tokens=False)
        line_tokens = np.array([len(encoding) for encoding in encodings])
        flatten = itertools.chain.from_iterable
        ids = np.fromiter(flatten(encoding.ids for encoding in encodings), np.uint32)
        offsets = np.fromiter(flatten(flatten(encoding.offsets for encoding in encodings)), np.int32)

        line_ends = np.cumsum([len(line) for line in lines])
        line_start = np.repeat(np.append(0, line_ends[:-1]), line_tokens)
        first = np.minimum(line_start + offsets[0::2], np.repeat(line_ends - 1, line_tokens))
        last = np.maximum(first, line_start + offsets[1::2] - 1)

        words = self._splitter.word_numbers(lines)
        first_word, last_word = words[first], words[last]
        word_starts = first_word > np.append(0, last_word[:-1])
        word_tokens = np.flatnonzero(word_starts)
        sentences = self._splitter.sentence_numbers(lines)[first[word_tokens]]
        text = "".join(lines)
        documents = np.repeat([p.document for p in passages], [len(p.lines) for p in passages])
        documents = np.repeat(documents, line_tokens)
        document_starts = np.flatnonzero(np.diff(documents, prepend=-1))
        return Tokens(
            ids=ids,
            word_starts=word_starts,
            sentence_starts=word_tokens[np.diff(sentences, prepend=-1) > 0],
            document_starts=document_starts,
            document_numbers=documents[document_starts],
            straddling=sum(bool(HAN.match(text[end])) for end in last[last_word > first_word]),
            characters=sum(len(line) for passage in passages for line in passage.lines),
        )


def encode_all(
    passages: Iterable[Passage], heldout: Container[int], tokenizer: Tokenizer, splitter: Splitter, characters: int
) -> Iterator[tuple[bool, Tokens]]:
    """Encodes on every core, reading only a few batches ahead. Says of each batch whether it is held out."""
    batches = _batches(passages, heldout)
    workers = min(loky.cpu_count(), characters // _CHARACTERS_WORTH_A_WORKER)
    if workers < 2:
        encoder = Encoder(tokenizer, splitter)
        yield from ((is_heldout, encoder(batch)) for is_heldout, batch in batches)
        return
    # Unlike multiprocessing, loky neither forks JAX's threads nor runs the caller's script again.
    pool = loky.ProcessPoolExecutor(
        workers,
        initializer=_start_worker,
        initargs=(tokenizer, splitter),
        timeout=_IDLE_SECONDS,
        env={"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"},
    )
    pending: collections.deque[Future[tuple[bool, Tokens]]] = collections.deque()
    try:
        for is_heldout, batch in batches:
            pending.append(pool.submit(_encode_in_worker, is_heldout, batch))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(kill_workers=bool(pending))


def _batches(passages: Iterable[Passage], heldout: Container[int]) -> Iterator[tuple[bool, list[Passage]]]:
    batches: dict[bool, list[Passage]] = {False: [], True: []}
    sizes = {False: 0, True: 0}
    for passage in passages:
        side = passage.document in heldout
        if passage.lines:
            batches[side].append(passage)
            sizes[side] += sum(map(len, passage.lines))
        if sizes[side] >= BATCH_CHARACTERS:
            yield side, batches[side]
            batches[side], sizes[side] = [], 0
    yield from ((side, batch) for side, batch in batches.items() if batch)


_worker_encoder: Encoder


def _start_worker(tokenizer: Tokenizer, splitter: Splitter) -> None:
    global _worker_encoder
    _worker_encoder = Encoder(tokenizer, splitter)


def _encode_in_worker(is_heldout: bool, batch: list[Passage]) -> tuple[bool, Tokens]:
    return is_heldout, _worker_encoder(batch)
