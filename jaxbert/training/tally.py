"""Sums and counts, added up on the host and divided last."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import jax

from jaxbert.training.objective import Totals


class Tally:
    def __init__(self, batches: Iterable[tuple[Totals, Totals]]) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self.counts: dict[str, int] = defaultdict(int)
        for sums, counts in jax.device_get(list(batches)):
            for name, value in sums.items():
                self._sums[name] += float(value)
            for name, value in counts.items():
                self.counts[name] += int(value)

    def means(self, weights: Mapping[str, float]) -> dict[str, float]:
        """The weighted `loss`, and the mean of everything that was counted at least once."""
        means = {name: total / self.counts[name] for name, total in self._sums.items() if self.counts[name]}
        return {"loss": sum(weight * means.get(name, 0.0) for name, weight in weights.items())} | means
