"""The registry of row layouts, and the `rows` section of a config, which chooses one."""

from collections.abc import Callable
from typing import Self

from pydantic import model_validator

from jaxbert.data.layouts.base import Layout, OrderedLayout
from jaxbert.data.layouts.segment_pairs import Halves, OrderedPairs, SegmentPairs
from jaxbert.data.layouts.sentences import DocSentences, DocWords, FullSentences, SingleSentences
from jaxbert.errors import UserError
from jaxbert.registry import Registry
from jaxbert.settings import Settings, Share

_ANY_LENGTH = 128  # for asking what kind of layout a name stands for


class RowsConfig(Settings):
    """The `rows` section: how the text is cut into the rows of a batch."""

    layout: str = "full_sentences"
    """How text is cut into rows. See [Rows and masks](pretraining.md#rows-and-masks)."""
    pack: bool = False
    """Let short examples share a row. A row holds up to one example for every 16 tokens, and always has room for 4."""
    short_probability: Share = 0.1
    """In the two-segment layouts, the share of examples that are given a random, shorter length."""
    bidirectional: bool = False
    """Read the text backwards in every second row. Only the `strips` layout can do this."""

    @model_validator(mode="after")
    def _options_suit_the_layout(self) -> Self:
        if self.is_ordered and self.pack:
            raise UserError(f"rows.layout={self.layout} has no padding to fill. Use rows.pack=false.")
        if not self.is_ordered and self.bidirectional:
            raise UserError(f"rows.layout={self.layout} cannot be read both ways. Use rows.bidirectional=false.")
        return self

    @property
    def is_ordered(self) -> bool:
        """Whether the layout reads the text in order, and does not cut it into examples to shuffle."""
        return isinstance(self.build(_ANY_LENGTH), OrderedLayout)

    def build(self, seq_len: int) -> Layout | OrderedLayout:
        """Returns the chosen layout, for rows of `seq_len` tokens."""
        return LAYOUTS.choose(self.layout)(self, seq_len)

    def num_segments(self, seq_len: int) -> int:
        """Returns how many different segment ids the rows use."""
        return self.build(seq_len).num_segments


LayoutFactory = Callable[[RowsConfig, int], Layout | OrderedLayout]

LAYOUTS = Registry[LayoutFactory]("rows.layout", default="full_sentences")
LAYOUTS.register("full_sentences", lambda config, seq_len: FullSentences(seq_len))
LAYOUTS.register("doc_sentences", lambda config, seq_len: DocSentences(seq_len))
LAYOUTS.register("single_sentences", lambda config, seq_len: SingleSentences(seq_len))
LAYOUTS.register("doc_words", lambda config, seq_len: DocWords(seq_len))
LAYOUTS.register("segment_pairs", lambda config, seq_len: SegmentPairs(seq_len, config.short_probability))
LAYOUTS.register("ordered_pairs", lambda config, seq_len: OrderedPairs(seq_len, config.short_probability))
LAYOUTS.register("halves", lambda config, seq_len: Halves(seq_len, config.short_probability))
