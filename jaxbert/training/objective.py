"""All that the trainer knows of what it trains."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import jax
import numpy as np

from jaxbert.models.network import Params

Totals = dict[str, jax.Array]


class Objective(Protocol):
    """Reports sums and counts under the same names, and never means.

    Only the trainer sees the whole batch, so only it can divide: that is what makes accumulation and
    sharding exact.
    """

    @property
    def weights(self) -> Mapping[str, float]:
        """The weight of each term of the loss. Any other name is only logged."""

    @property
    def fixed_parameters(self) -> Collection[str]:
        """Paths such as "encoder/embeddings/positions" that training leaves as they start."""

    def init(self, key: jax.Array) -> Params:
        """Starting parameters, boxed with their axis names."""

    def corrupt(self, rows: Any) -> tuple[Any, Totals]:
        """The inputs to `loss`, and a count for each of its sums and for "tokens". Uses no parameters."""

    def loss(self, params: Params, inputs: Any, dropout_key: jax.Array | None) -> Totals:
        """The sum of each term and metric over these rows. Evaluation passes no key."""

    def flops_per_token(self, seq_len: int) -> float: ...


class Feed(Protocol):
    def batch(self, step: int, places: np.ndarray) -> Any:
        """The rows at `places` in this step's global batch, as a tree of arrays."""

    def epochs(self, steps: int) -> float: ...


class Heldout(Protocol):
    def __len__(self) -> int: ...

    def batch(self, places: np.ndarray) -> Any:
        """Places past the end give rows that count for nothing."""
