"""A store's rows for each step: a pure function of the seed and the step, with no state to save."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbert.data import chance
from jaxbert.data.layouts import STRIPS, RowsConfig
from jaxbert.data.masking import MaskingConfig
from jaxbert.data.rows import NO_ROW, Batch, Rows
from jaxbert.data.store import Store
from jaxbert.data.strips import StripBatch, Strips, shortest_strip
from jaxbert.errors import UserError

_HELDOUT_STRIPS = 8


class Phase(NamedTuple):
    """The steps from `start` on have rows of this length."""

    start: int
    seq_len: int


class _Shuffled:
    """Every row once an epoch, in a new order each time."""

    def __init__(self, store: Store, config: RowsConfig, seq_len: int, batch_size: int, seed: int) -> None:
        self.rows = Rows(store.train, store.tokenizer, config, seq_len, seed)
        self.steps_per_epoch = len(self.rows) / batch_size
        self._batch_size = batch_size
        self._seed = seed

    def batch(self, step: int, places: np.ndarray, masking: MaskingConfig) -> Batch:
        row_ids, epochs = chance.shuffled_rows(step * self._batch_size + places, len(self.rows), self._seed)
        return self.rows.build(row_ids, masking.copy_for(epochs))


class _InOrder:
    """Every strip from one end to the other in an epoch."""

    def __init__(self, store: Store, config: RowsConfig, seq_len: int, batch_size: int, seed: int) -> None:
        self.rows = Strips(store.train, store.tokenizer, seq_len, batch_size, config.bidirectional, seed)
        self.steps_per_epoch = self.rows.rows_per_strip

    def batch(self, step: int, places: np.ndarray, masking: MaskingConfig) -> StripBatch:
        epoch, number = divmod(step, self.steps_per_epoch)
        return self.rows.build(places, number, int(masking.copy_for(np.array(epoch))))


class TrainingFeed:
    def __init__(
        self,
        store: Store,
        rows: RowsConfig,
        masking: MaskingConfig,
        phases: Sequence[Phase],
        batch_size: int,
        seed: int,
    ) -> None:
        order = _InOrder if rows.layout == STRIPS else _Shuffled
        self._orders = {phase.start: order(store, rows, phase.seq_len, batch_size, seed) for phase in phases}
        self._masking = masking
        self.phases = {start: order.rows for start, order in self._orders.items()}

    def batch(self, step: int, places: np.ndarray) -> Batch | StripBatch:
        start = max(start for start in self._orders if start <= step)
        return self._orders[start].batch(step - start, places, self._masking)

    def epochs(self, steps: int) -> float:
        ends = [*list(self._orders)[1:], steps]
        return sum(
            max(0, min(end, steps) - start) / order.steps_per_epoch
            for (start, order), end in zip(self._orders.items(), ends, strict=True)
        )


class HeldoutRows:
    def __init__(self, store: Store, rows: RowsConfig, seq_len: int, limit: int, batch_size: int, seed: int) -> None:
        self._rows = Rows(store.heldout, store.tokenizer, rows, seq_len, seed)
        self.count = min(limit, len(self._rows))
        self._chosen = chance.shuffled_rows(np.arange(self.count), len(self._rows), seed)[0]
        self.batch_size = min(batch_size, self.count)
        self.batches = -(-self.count // self.batch_size)

    def batch(self, number: int, places: np.ndarray) -> Batch:
        wanted = number * self.batch_size + places
        rows = np.where((places < self.batch_size) & (wanted < self.count), self._chosen[wanted % self.count], NO_ROW)
        return self._rows.build(rows, np.zeros_like(rows))


class HeldoutStrips:
    """A few strips read forwards, whatever the batch size, so that the score does not depend on it."""

    def __init__(self, store: Store, seq_len: int, limit: int, seed: int) -> None:
        tokens = store.count("tokens", "heldout") + store.count("documents", "heldout")
        self.batch_size = min(_HELDOUT_STRIPS, limit, tokens // shortest_strip(seq_len))
        if not self.batch_size:
            raise UserError(
                f"The held-out text of {store.path} is too short for one strip: it has {tokens:,} tokens, and rows of "
                f"{seq_len} need {shortest_strip(seq_len):,}. Hold out more, or lower train.seq_len."
            )
        self._strips = Strips(store.heldout, store.tokenizer, seq_len, self.batch_size, False, seed)
        self.batches = min(self._strips.rows_per_strip, limit // self.batch_size)
        self.count = self.batches * self.batch_size

    def batch(self, number: int, places: np.ndarray) -> StripBatch:
        return self._strips.build(places, number, 0)


def heldout_feed(
    store: Store, rows: RowsConfig, seq_len: int, limit: int, batch_size: int, seed: int = 0
) -> HeldoutRows | HeldoutStrips:
    """Up to `limit` held-out rows, with the same pairs and masks whatever the run's seed."""
    if rows.layout == STRIPS:
        return HeldoutStrips(store, seq_len, limit, seed)
    return HeldoutRows(store, rows, seq_len, limit, batch_size, seed)
