"""What a pretraining objective is built from."""

import abc
from dataclasses import dataclass

import numpy as np

from jaxbert.data.masking import MaskingConfig
from jaxbert.data.rows import Rows
from jaxbert.models.network import NetworkConfig, SpeedConfig
from jaxbert.settings import Settings
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.training.objective import Objective


@dataclass(frozen=True)
class Setup:
    network: NetworkConfig
    speed: SpeedConfig
    masking: MaskingConfig
    tokenizer: Tokenizer
    log_frequencies: np.ndarray


class ObjectiveConfig(Settings):
    name: str

    @abc.abstractmethod
    def build(self, setup: Setup) -> Objective: ...

    def check(self, rows: Rows) -> None:
        """Raises a UserError if the objective cannot be learned from these rows."""
