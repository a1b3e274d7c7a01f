"""The row layouts by name, and the `rows` section of a config."""

from collections.abc import Callable
from typing import Self

from pydantic import model_validator

from jaxbert.data.layouts.base import Layout
from jaxbert.data.layouts.segment_pairs import Halves, OrderedPairs, SegmentPairs
from jaxbert.data.layouts.sentences import DocSentences, DocWords, FullSentences
from jaxbert.errors import UserError, suggestion
from jaxbert.settings import Settings, Share

LAYOUTS: dict[str, Callable[["RowsConfig", int], Layout]] = {
    "segment_pairs": lambda config, seq_len: SegmentPairs(seq_len, config.short_probability),
    "ordered_pairs": lambda config, seq_len: OrderedPairs(seq_len, config.short_probability),
    "halves": lambda config, seq_len: Halves(seq_len, config.short_probability),
    "full_sentences": lambda config, seq_len: FullSentences(seq_len),
    "doc_sentences": lambda config, seq_len: DocSentences(seq_len),
    "doc_words": lambda config, seq_len: DocWords(seq_len),
}
STRIPS = "strips"  # not cut into examples to shuffle, but read in order: see data/strips.py


class RowsConfig(Settings):
    layout: str = "full_sentences"
    """See [Rows and masks](pretraining.md#rows-and-masks)."""
    pack: bool = False
    """Let short examples share a row: up to one for every 16 tokens, and at least 4."""
    short_probability: Share = 0.1
    """In the two-segment layouts, the share of examples with a random shorter length."""
    bidirectional: bool = False
    """`strips` only: odd rows read backwards."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.layout not in (known := [*LAYOUTS, STRIPS]):
            raise UserError(f"Unknown rows.layout={self.layout}. {suggestion(self.layout, known)}")
        if self.layout == STRIPS and self.pack:
            raise UserError("rows.layout=strips has no padding to fill. Use rows.pack=false.")
        if self.layout != STRIPS and self.bidirectional:
            raise UserError(
                f"Only strips are read both ways. With rows.layout={self.layout}, use rows.bidirectional=false."
            )
        return self

    def build(self, seq_len: int) -> Layout:
        return LAYOUTS[self.layout](self, seq_len)

    def num_segments(self, seq_len: int) -> int:
        return 3 if self.layout == STRIPS else self.build(seq_len).num_segments
