"""Describes what both sides of a speed comparison train."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.generated import generated_store

XLNET_MEMORY = 96
XLNET_TARGET_SHARE = 1 / 6
GENERATOR_FRACTION = 0.25


class Workload(NamedTuple):
    system: str
    layers: int
    hidden: int
    rows: int
    seq_len: int
    warmup: int  # steps before the clock starts
    steps: int
    attention_dropout: float = 0.1
    dtype: str = "float32"
    device: str = "cpu"  # or cuda. Neither side may fall back on another
    loaders: int = 0  # PyTorch's worker processes

    def __str__(self) -> str:
        shape = f"{self.layers} x {self.hidden}, {self.rows} rows of {self.seq_len}"
        return f"{self.system}, {shape}, {self.dtype}, attention dropout {self.attention_dropout}"


def store_of_long_documents(folder: Path) -> Path:
    """Writes a store whose documents are so long that its rows have next to no padding."""
    return generated_store(folder, 4_000_000, document_sentences=4000).path
