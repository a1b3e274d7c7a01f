"""The interface of a task that scores a model as it is, with no head trained for it."""

import abc
from typing import Any, ClassVar, Self

import numpy as np

from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import Release
from jaxbert.layers.network import SpeedConfig
from jaxbert.storage import PathLike
from jaxbert.tasks.examples import Examples, FileOptions
from jaxbert.training.train_config import BatchConfig


class Yardstick(abc.ABC):
    """Holds a file's examples. It measures a model on each, and scores any subset of those outcomes."""

    name: ClassVar[str]
    headline: ClassVar[tuple[str, ...]]  # the metrics whose mean compares models

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    @classmethod
    @abc.abstractmethod
    def read(cls, source: PathLike, options: FileOptions) -> Self:
        """Reads the examples that `--dev` names."""

    @abc.abstractmethod
    def outcomes(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> np.ndarray:
        """Returns an array with the model's outcome for each example."""

    @abc.abstractmethod
    def score(self, outcomes: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
        """Returns the metrics of the examples that have the given `numbers`."""
