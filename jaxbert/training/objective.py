"""The interfaces through which the trainer sees an objective and its rows."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxbert.layers.network import Params
from jaxbert.training.tally import Tally, Totals


class Result(NamedTuple):
    """Holds what an objective's `loss` returns."""

    sums: Totals
    outputs: Any = None  # arrays by row, which evaluation brings to the host for `metrics`
    memory: Any = None  # for the same rows of the next batch


class Objective(abc.ABC):
    """Defines a loss. It reports sums and counts under the same names, and never means.

    Only the trainer sees the whole batch, so only the trainer can divide. That makes accumulation and sharding exact.
    """

    weights: dict[str, float]  # of each term of the loss; any other sum is only logged
    # Parameters at or under these paths, such as "encoder/embeddings", keep their starting values.
    fixed_parameters: Collection[str] = ()
    # So do the entries of single parameters where these masks, by the parameter's path, are True.
    fixed_entries: Mapping[str, np.ndarray] = {}
    # Set this if a row's loss depends on other rows, as with in-batch negatives. `loss` is then given the whole batch,
    # and accumulation is refused, unless the objective is a `Contrastive`. Otherwise it may be given any of the rows.
    rows_interact: bool = False

    @property
    def can_accumulate(self) -> bool:
        """Whether a batch can be split into micro-batches without changing its loss."""
        return not self.rows_interact

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Params:
        """Returns the starting parameters, boxed with their axis names."""

    @abc.abstractmethod
    def corrupt(self, rows: Any) -> tuple[Any, Totals]:
        """Returns the inputs to `loss`, and a count for each of its sums and for "tokens". It uses no parameters."""

    @abc.abstractmethod
    def loss(self, params: Params, inputs: Any, dropout_key: jax.Array | None, memory: Any) -> Result:
        """Returns the sum of each term and metric over these rows. In evaluation `dropout_key` is None.

        Every replica of the model gets the same key. Draw noise with `layers.dropout.Dropout` or `random_bits`, which
        give each row of the batch its own, whatever the mesh.
        """

    @abc.abstractmethod
    def flops_per_token(self, seq_len: int) -> float:
        """Returns the cost of a forward and a backward pass for each token, in rows of that length."""

    def init_frozen(self, key: jax.Array) -> Params:
        """Returns parts that `loss` also reads but that are neither trained nor saved, such as a teacher."""
        return {}

    def memory(self, rows: int) -> Any:
        """Returns the shape of what so many rows carry from batch to batch. It starts as zeros."""
        return None

    def metrics(self, tally: Tally) -> dict[str, float]:
        """Returns the values to log. It runs on the host, so it can compute what is not a mean, such as AUC."""
        return tally.means(self.weights)

    def details(self, tally: Tally) -> dict[str, Any]:
        """Returns whatever else a checkpoint keeps of its evaluation, such as a confusion matrix, as plain values."""
        return {}

    def cost(self, heldout: Mapping[str, float]) -> float | None:
        """Returns the figure that ranks checkpoints, lowest first, or None if this one cannot be the best."""
        return heldout["loss"]

    def is_worse_than_guessing(self, heldout: Mapping[str, float]) -> bool:
        """Returns whether these held-out metrics are so much worse than chance that training must have diverged."""
        return False

    def warnings(self, heldout: Mapping[str, float]) -> list[str]:
        """Returns the warnings that these held-out metrics call for."""
        return []


class Contrastive(Objective):
    """An objective that represents each row by itself, and then compares the representations of the whole batch.

    That lets the trainer accumulate exactly, by caching gradients (Gao et al., 2021).
    """

    rows_interact = True

    @property
    def can_accumulate(self) -> bool:
        return True

    @abc.abstractmethod
    def represent(self, params: Params, inputs: Any, dropout_key: jax.Array | None) -> jax.Array:
        """Returns an array whose first axis runs over these rows, which may be any share of the batch."""

    @abc.abstractmethod
    def compare(self, vectors: jax.Array, inputs: Any) -> Result:
        """Returns the sums of the whole batch from its representations. It uses no parameters."""

    def loss(self, params: Params, inputs: Any, dropout_key: jax.Array | None, memory: Any) -> Result:
        return self.compare(self.represent(params, inputs, dropout_key), inputs)


class Feed(Protocol):
    """Gives the training rows of any step."""

    def batch(self, step: int, places: np.ndarray) -> Any:
        """Returns the rows at `places` in this step's global batch, as a tree of arrays."""

    def epochs(self, steps: int) -> float:
        """Returns how many passes over the data so many steps make."""

    def first_steps(self, start: int, end: int) -> list[int]:
        """Returns one of the steps from `start` to `end` for each shape of batch that they have."""

    def steps_by_length(self, start: int, end: int) -> Mapping[int, float]:
        """Returns how many of the steps from `start` to `end` have rows of each length."""


class Heldout(Protocol):
    """Gives a fixed set of held-out rows, in batches."""

    batches: int
    batch_size: int

    def batch(self, number: int, places: np.ndarray) -> Any:
        """Returns the rows at `places` in that batch. Places past its end give rows that count for nothing."""
