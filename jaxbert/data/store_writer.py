"""Writes a token store as a stream. The manifest comes last, so a part is never taken for the whole."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert.data.store import FORMAT, MANIFEST, OFFSET, TOKEN_COUNTS, UNFINISHED
from jaxbert.errors import UserError
from jaxbert.folders import is_vacant, sole_writer, write_manifest
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.text.tokens import Tokens

SHARD_TOKENS = 2**29  # a shard ends at the first document past this


def check_free(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise UserError(f"{folder} already holds prepared data. Use it, delete it, or choose another --out.")
    if not is_vacant(folder) and not (folder / UNFINISHED).exists():
        raise UserError(f"{folder} is not empty, and nothing is overwritten. Choose another --out.")


@contextlib.contextmanager
def new_store(folder: Path, tokenizer: Tokenizer) -> Iterator["StoreWriter"]:
    with sole_writer(folder):
        check_free(folder)
        (folder / UNFINISHED).write_text("`jaxbert prepare` has not finished here. Run it again.\n")
        for leftover in ("train", "heldout"):
            shutil.rmtree(folder / leftover, ignore_errors=True)
        yield StoreWriter(folder, tokenizer)


class StoreWriter:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._token_type = np.dtype("<u2" if tokenizer.size <= 2**16 else "<u4")
        self.train, self.heldout = (
            SplitWriter(folder / name, self._token_type, tokenizer.size) for name in ("train", "heldout")
        )

    def finish(self, notes: dict[str, Any]) -> None:
        train, heldout = self.train.close(), self.heldout.close()
        counts = _File(self._folder / TOKEN_COUNTS)
        counts.append(self.train.token_counts.astype(OFFSET))
        counts.close()
        self._tokenizer.save(self._folder / "tokenizer")
        fingerprint = _digest(" ".join(entry["folder"] + entry["fingerprint"] for entry in train + heldout))
        manifest = {"fingerprint": fingerprint, "token_type": self._token_type.str}
        write_manifest(self._folder / MANIFEST, FORMAT, manifest | notes | {"train": train, "heldout": heldout})
        (self._folder / UNFINISHED).unlink()


class SplitWriter:
    def __init__(self, folder: Path, token_type: np.dtype, vocab_size: int) -> None:
        self._folder = folder
        self._token_type = token_type
        self._entries: list[dict[str, Any]] = []
        self._shard: _ShardWriter | None = None
        self._last_document = -1
        self.straddling = 0
        self.token_counts = np.zeros(vocab_size, np.int64)

    def append(self, tokens: Tokens) -> None:
        if not len(tokens.ids):
            return
        self.token_counts += np.bincount(tokens.ids, minlength=len(self.token_counts))
        self.straddling += tokens.straddling
        documents = tokens.document_starts[tokens.document_numbers != self._last_document]
        self._last_document = tokens.document_numbers[-1]
        start = 0
        while start < len(tokens.ids):
            if self._shard is None:
                self._shard = _ShardWriter(self._folder / f"{len(self._entries):05}")
            overflowing = documents[documents >= start + SHARD_TOKENS - self._shard.counts["tokens"]]
            end = int(overflowing[0]) if len(overflowing) else len(tokens.ids)
            self._shard.append(
                tokens.ids[start:end].astype(self._token_type),
                tokens.word_starts[start:end],
                *(at[(start <= at) & (at < end)] - start for at in (tokens.sentence_starts, documents)),
            )
            if len(overflowing):
                self.close()
            start = end

    def close(self) -> list[dict[str, Any]]:
        if self._shard:
            self._entries.append(self._shard.close())
            self._shard = None
        return self._entries


class _ShardWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._name = f"{folder.parent.name}/{folder.name}"
        self._files = self._tokens, self._words, self._sentences, self._documents = [
            _File(folder / f"{name}.bin") for name in ("tokens", "word_starts", "sentence_bounds", "document_bounds")
        ]
        self._spare_bits = np.zeros(0, bool)
        self.counts = {"documents": 0, "sentences": 0, "words": 0, "tokens": 0}

    def append(self, ids: np.ndarray, words: np.ndarray, sentences: np.ndarray, documents: np.ndarray) -> None:
        self._tokens.append(ids)
        self._sentences.append((sentences + self.counts["tokens"]).astype(OFFSET))
        self._documents.append((documents + self.counts["tokens"]).astype(OFFSET))
        bits = np.concatenate([self._spare_bits, words])
        whole_bytes, self._spare_bits = np.split(bits, [len(bits) // 8 * 8])
        self._words.append(np.packbits(whole_bytes, bitorder="little"))
        self.counts["documents"] += len(documents)
        self.counts["sentences"] += len(sentences)
        self.counts["words"] += int(words.sum())
        self.counts["tokens"] += len(ids)

    def close(self) -> dict[str, Any]:
        self._words.append(np.packbits(self._spare_bits, bitorder="little"))
        for bounds in (self._sentences, self._documents):
            bounds.append(np.array([self.counts["tokens"]], OFFSET))
        fingerprint = _digest("".join(file.close() for file in self._files))
        return {"folder": self._name, "fingerprint": fingerprint, **self.counts}


class _File:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._hash = hashlib.sha256()

    def append(self, array: np.ndarray) -> None:
        self._file.write(array.data)
        self._hash.update(array.data)

    def close(self) -> str:
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        return self._hash.hexdigest()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
