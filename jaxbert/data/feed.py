"""A store's rows for each step: a pure function of the seed and the step, with no state to save."""

import math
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
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # whose multiples spread evenly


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
    """Every strip once round in an epoch, from where the seed says or the phase before stopped."""

    def __init__(
        self, store: Store, config: RowsConfig, seq_len: int, batch_size: int, seed: int, epochs: float
    ) -> None:
        self.rows = Strips(store.train, store.tokenizer, seq_len, batch_size, config.bidirectional, seed)
        self.steps_per_epoch = self.rows.rows_per_strip
        self._skipped = math.ceil((seed * _GOLDEN_RATIO % 1 + epochs) * self.steps_per_epoch)

    def batch(self, step: int, places: np.ndarray, masking: MaskingConfig) -> StripBatch:
        epoch, number = divmod(self._skipped + step, self.steps_per_epoch)
        batch = self.rows.build(places, number, int(masking.copy_for(np.array(epoch))))
        return batch._replace(is_first=batch.is_first | (step == 0))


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
        self._orders: dict[int, _InOrder | _Shuffled] = {}
        for start, seq_len in phases:
            settings = store, rows, seq_len, batch_size, seed
            self._orders[start] = (
                _InOrder(*settings, self.epochs(start)) if rows.layout == STRIPS else _Shuffled(*settings)
            )
        self._masking = masking
        self.phases = {start: order.rows for start, order in self._orders.items()}

    def batch(self, step: int, places: np.ndarray) -> Batch | StripBatch:
        start = max(start for start in self._orders if start <= step)
        return self._orders[start].batch(step - start, places, self._masking)

    def epochs(self, steps: int) -> float:
        taken = self._steps_in_phases(0, steps)
        return sum(count / order.steps_per_epoch for order, count in zip(self._orders.values(), taken, strict=True))

    def steps_by_length(self, start: int, end: int) -> dict[int, float]:
        return dict(
            zip((rows.seq_len for rows in self.phases.values()), self._steps_in_phases(start, end), strict=True)
        )

    def _steps_in_phases(self, start: int, end: int) -> list[int]:
        return np.diff(np.clip([*self._orders, end], start, end)).tolist()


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
