"""A store's rows for each step: a pure function of the seed and the step, with no state to save."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbert.data import chance
from jaxbert.data.layouts import RowsConfig
from jaxbert.data.masking import MaskingConfig
from jaxbert.data.rows import NO_ROW, Batch, Rows
from jaxbert.data.store import Store

_HELDOUT_SEED = 0


class Phase(NamedTuple):
    """The steps from `start` on have rows of this length."""

    start: int
    seq_len: int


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
        self.phases = {phase.start: Rows(store.train, store.tokenizer, rows, phase.seq_len, seed) for phase in phases}
        self._masking = masking
        self._batch_size = batch_size
        self._seed = seed

    def batch(self, step: int, places: np.ndarray) -> Batch:
        start = max(start for start in self.phases if start <= step)
        rows = self.phases[start]
        row_ids, epochs = chance.shuffled_rows((step - start) * self._batch_size + places, len(rows), self._seed)
        return rows.build(row_ids, self._masking.copy_for(epochs))

    def epochs(self, steps: int) -> float:
        ends = [*list(self.phases)[1:], steps]
        return sum(
            max(0, min(end, steps) - start) * self._batch_size / len(rows)
            for (start, rows), end in zip(self.phases.items(), ends, strict=True)
        )


class HeldoutFeed:
    """Up to `limit` held-out rows, with the same pairs and masks whatever the run's seed."""

    def __init__(self, store: Store, rows: RowsConfig, seq_len: int, limit: int, seed: int = _HELDOUT_SEED) -> None:
        self._rows = Rows(store.heldout, store.tokenizer, rows, seq_len, seed)
        size = len(self._rows)
        self._chosen = chance.shuffled_rows(np.arange(min(limit, size)), size, seed)[0]

    def __len__(self) -> int:
        return len(self._chosen)

    def batch(self, places: np.ndarray) -> Batch:
        rows = np.where(places < len(self), self._chosen[places % len(self)], NO_ROW)
        return self._rows.build(rows, np.zeros_like(rows))
