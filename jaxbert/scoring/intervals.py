"""Gives a score its 95% interval, from both the choice of dev examples and the seeds of training.

The examples' share is found by the jackknife: the metric is computed again with each of some groups left out. That
works for any metric, and two models that are scored on the same groups can be compared example by example.
"""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxbert.data import random_numbers

_GROUPS = 40


class Variance(NamedTuple):
    """One source of doubt about a mean: its variance, and the degrees of freedom with which that is known."""

    value: float
    degrees: int


class Estimate(NamedTuple):
    """Holds a mean over seeds, with what is needed for its interval."""

    mean: float
    without_each_group: np.ndarray
    of_seeds: tuple[Variance, ...]

    @classmethod
    def of(cls, metrics: Sequence[Callable[[np.ndarray], float]], examples: int) -> Self:
        """Returns the estimate for some seeds. Each has a function that scores the examples with the given numbers."""
        everything, count = np.arange(examples), min(_GROUPS, examples)
        groups = np.argsort(random_numbers.hashed(0, everything)) % count
        whole = [metric(everything) for metric in metrics]
        kept = [everything[groups != group] for group in range(count)] if count > 2 else []
        partial = np.array([statistics.mean(metric(numbers) for metric in metrics) for numbers in kept])
        of_seeds = (Variance(statistics.variance(whole) / len(whole), len(whole) - 1),) if whole[1:] else ()
        return cls(statistics.mean(whole), partial, of_seeds)

    def minus(self, other: Self) -> "Estimate":
        """Returns the difference from another model's score on the same examples."""
        partial = self.without_each_group - other.without_each_group
        return Estimate(self.mean - other.mean, partial, self.of_seeds + other.of_seeds)

    def interval(self) -> list[float] | None:
        """Returns the ends of the 95% interval by Welch's t, or None if there are too few examples for one."""
        from scipy import stats

        if not (groups := len(self.without_each_group)):
            return None
        parts = [Variance((groups - 1) * float(self.without_each_group.var()), groups - 1), *self.of_seeds]
        if (total := sum(part.value for part in parts)) < 1e-24:
            return [self.mean, self.mean]
        degrees = 1 / sum((part.value / total) ** 2 / part.degrees for part in parts)
        half = float(stats.t.ppf(0.975, degrees)) * total**0.5
        return [self.mean - half, self.mean + half]
