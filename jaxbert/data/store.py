"""The token store that `prepare` writes: memory-mapped shards, a tokenizer and a manifest."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert.errors import UserError
from jaxbert.folders import PathLike, local_path, read_manifest
from jaxbert.text.tokenizer import Tokenizer

FORMAT = 1
MANIFEST = "store.json"
UNFINISHED = "UNFINISHED"
TOKEN_COUNTS = "token_counts.bin"
OFFSET = np.dtype("<i8")


@dataclass(frozen=True)
class Shard:
    """Whole documents. Both lists of bounds are token offsets that run from 0 to the shard's size."""

    fingerprint: str
    tokens: np.ndarray
    word_start_bits: np.ndarray
    sentence_bounds: np.ndarray
    document_bounds: np.ndarray

    def starts_word(self, offsets: np.ndarray) -> np.ndarray:
        return (self.word_start_bits[offsets >> 3] >> (offsets & 7) & 1).astype(bool)

    def sentence_at(self, offsets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.sentence_bounds, offsets, side="right") - 1

    def document_at(self, offsets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.document_bounds, offsets, side="right") - 1

    def document_end(self, offsets: np.ndarray) -> np.ndarray:
        return self.document_bounds[self.document_at(offsets) + 1]


class Store:
    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        if not (self.path / MANIFEST).is_file():
            if (self.path / UNFINISHED).exists():
                raise UserError(f"{self.path} is unfinished. Run `jaxbert prepare` to its end first.")
            raise UserError(f"{self.path} is not prepared data. Make it with `jaxbert prepare ... --out DATA`.")
        self.manifest = read_manifest(self.path / MANIFEST, FORMAT)
        self.train = [self._open(entry) for entry in self.manifest["train"]]
        self.heldout = [self._open(entry) for entry in self.manifest["heldout"]]

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.path / "tokenizer")

    @property
    def fingerprint(self) -> str:
        """Follows the contents and not the path."""
        return self.manifest["fingerprint"]

    def count(self, unit: str, split: str = "train") -> int:
        """The documents, sentences, words or tokens in a split."""
        return sum(entry[unit] for entry in self.manifest[split])

    def summary(self) -> dict[str, Any]:
        """What a run records of its data."""
        counts = {unit: self.count(unit) for unit in ("documents", "sentences", "tokens")}
        return {"path": str(self.path), "fingerprint": self.fingerprint, **counts}

    def log_frequencies(self) -> np.ndarray:
        """Each token's log probability in the training text, with one added to every count."""
        counts = self._map(self.path / TOKEN_COUNTS, OFFSET, self.tokenizer.size) + 1.0
        counts[list(self.tokenizer.control_ids)] = 1
        return np.log(counts / counts.sum()).astype(np.float32)

    def _open(self, entry: dict[str, Any]) -> Shard:
        folder = self.path / entry["folder"]
        return Shard(
            entry["fingerprint"],
            self._map(folder / "tokens.bin", np.dtype(self.manifest["token_type"]), entry["tokens"]),
            self._map(folder / "word_starts.bin", np.dtype(np.uint8), -(-entry["tokens"] // 8)),
            self._map(folder / "sentence_bounds.bin", OFFSET, entry["sentences"] + 1),
            self._map(folder / "document_bounds.bin", OFFSET, entry["documents"] + 1),
        )

    def _map(self, file: Path, dtype: np.dtype, count: int) -> np.ndarray:
        if not file.is_file() or file.stat().st_size != count * dtype.itemsize:
            raise UserError(f"{file} is missing or has the wrong size. Copy or prepare {self.path} again.")
        return np.asarray(np.memmap(file, dtype, "r"))
