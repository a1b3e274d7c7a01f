"""Groups rows of similar length into batches, padded to one of a few lengths, each of which is compiled once."""

import collections
import itertools

import numpy as np

from jaxbert.data import random_numbers
from jaxbert.data.rows import NO_ROW
from jaxbert.tasks.features import Features, TaskBatch

_FLOPS_PER_COMPILATION = 3e11  # what a CPU does in that time


def bucket_lengths(lengths: np.ndarray, seq_len: int, most: int, flops_per_token: float) -> np.ndarray:
    """Returns the length to pad each row to. Up to `most` round lengths are chosen, so as to save the most work."""
    ladder = sorted({min(seq_len, step << power) for power in range(seq_len.bit_length()) for step in (8, 12)})
    rungs = np.searchsorted(ladder, lengths)
    counts = np.bincount(rungs)
    *lower, top = np.flatnonzero(counts).tolist()

    def padded(chosen: tuple[int, ...], rungs: np.ndarray) -> np.ndarray:
        return np.array(ladder)[np.array(chosen)[np.searchsorted(chosen, rungs)]]

    def cost(chosen: tuple[int, ...]) -> float:
        return (
            float(padded(chosen, np.arange(top + 1)) @ counts) * flops_per_token + len(chosen) * _FLOPS_PER_COMPILATION
        )

    choices = ((*some, top) for count in range(most) for some in itertools.combinations(lower, count))
    return padded(min(choices, key=cost), rungs)


class Batches:
    """Gives every row once, with the shortest first, as evaluation reads them."""

    def __init__(self, features: Features, padded_lengths: np.ndarray, batch_size: int, pad_id: int) -> None:
        self.batch_size = batch_size
        self.batches = -(-len(features.rows) // batch_size)
        self._features = features
        self._padded_lengths = padded_lengths
        self._pad_id = pad_id
        self._in_order = self._grouped(np.arange(len(padded_lengths)))

    def batch(self, number: int, places: np.ndarray) -> TaskBatch:
        """Returns the rows at `places` in that batch."""
        return self._build(self._in_order[number], places)

    def _grouped(self, order: np.ndarray) -> np.ndarray:
        """Returns each batch's rows. What is left of one length goes with the next, so only the last can be short."""
        rows = order[np.argsort(self._padded_lengths[order], kind="stable")]
        return np.pad(rows, (0, -len(rows) % self.batch_size), constant_values=NO_ROW).reshape(-1, self.batch_size)

    def _length(self, members: np.ndarray) -> int:
        return int(self._padded_lengths[members[members != NO_ROW]].max())

    def _build(self, members: np.ndarray, places: np.ndarray) -> TaskBatch:
        numbers = np.where(places < self.batch_size, members[places % self.batch_size], NO_ROW).astype(np.int32)
        return self._features.batch(numbers, self._length(members), self._pad_id)


class ShuffledBatches(Batches):
    """Gives every row once an epoch, in other batches and in another order each time."""

    def __init__(self, features: Features, padded_lengths: np.ndarray, batch_size: int, pad_id: int, seed: int) -> None:
        super().__init__(features, padded_lengths, batch_size, pad_id)
        self._seed = seed
        self._lengths = np.array([self._length(members) for members in self._in_order])
        self._plans: dict[int, np.ndarray] = {}

    def batch(self, number: int, places: np.ndarray) -> TaskBatch:
        return self._build(self._members(number), places)

    def first_steps(self, start: int, end: int) -> list[int]:
        """Returns one of the steps from `start` to `end` for each length that their batches have."""
        steps = range(start, min(end, start + 2 * self.batches))  # these hold a whole epoch, and so every length
        return list({self._length(self._members(step)): step for step in steps}.values())

    def _members(self, step: int) -> np.ndarray:
        epoch, turn = divmod(step, self.batches)
        if epoch not in self._plans:
            grouped = self._grouped(self._shuffle(len(self._padded_lengths), epoch, 0))
            self._plans = {epoch: grouped[self._shuffle(self.batches, epoch, 1)]}
        return self._plans[epoch][turn]

    def epochs(self, steps: int) -> float:
        """Returns how many passes over the rows so many steps make."""
        return steps / self.batches

    def steps_by_length(self, start: int, end: int) -> dict[int, float]:
        """Returns how many of the steps from `start` to `end` have each length, on average."""
        return {
            length: n * (end - start) / self.batches
            for length, n in collections.Counter(self._lengths.tolist()).items()
        }

    def _shuffle(self, size: int, epoch: int, purpose: int) -> np.ndarray:
        return np.argsort(random_numbers.hashed(self._seed, epoch, purpose, np.arange(size)), kind="stable")
