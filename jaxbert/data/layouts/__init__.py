"""The row layouts by name, and the `rows` section of a config."""

from collections.abc import Callable

from pydantic import field_validator

from jaxbert.data.layouts.base import Layout
from jaxbert.data.layouts.segment_pairs import SegmentPairs
from jaxbert.data.layouts.sentences import DocSentences, FullSentences
from jaxbert.errors import UserError, suggestion
from jaxbert.settings import Settings, Share

LAYOUTS: dict[str, Callable[["RowsConfig", int], Layout]] = {
    "segment_pairs": lambda config, seq_len: SegmentPairs(seq_len, config.short_probability),
    "full_sentences": lambda config, seq_len: FullSentences(seq_len),
    "doc_sentences": lambda config, seq_len: DocSentences(seq_len),
}


class RowsConfig(Settings):
    layout: str = "full_sentences"
    pack: bool = False
    short_probability: Share = 0.1

    @field_validator("layout")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in LAYOUTS:
            raise UserError(f"Unknown rows.layout={name}. {suggestion(name, LAYOUTS)}")
        return name

    def build(self, seq_len: int) -> Layout:
        return LAYOUTS[self.layout](self, seq_len)
