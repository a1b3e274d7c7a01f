"""The `masking` section of a config."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from jaxbert.errors import UserError
from jaxbert.settings import Settings, Share


class MaskingConfig(Settings):
    mode: Literal["static", "dynamic"] = "dynamic"
    """Static masking cycles through `masking.copies`."""
    copies: PositiveInt = 10
    """Of each example, each with its own pair and mask."""
    unit: Literal["token", "word"] = "token"
    """What is chosen as a whole."""
    max_span: PositiveInt = 1
    """Units chosen together: n of them with a chance that goes as 1/n."""
    rate: float = Field(0.15, gt=0, le=1)
    """The share of tokens that are targets."""
    rarity: Share = 0.0
    """A token's chance to be a target goes as its frequency to minus this power."""
    mask_share: Share = 0.8
    """Of targets, shown as the mask."""
    random_share: Share = 0.1
    """Of targets, shown as a random token. The rest stay."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise UserError("masking.mask_share and masking.random_share add up to more than 1. Lower one.")
        if self.rarity and (self.unit != "token" or self.max_span > 1):
            raise UserError("masking.rarity weighs single tokens. Use masking.unit=token masking.max_span=1.")
        return self

    def copy_for(self, epochs: np.ndarray) -> np.ndarray:
        """Which version of an example, with its own pair and mask, each epoch sees."""
        return epochs % self.copies if self.mode == "static" else epochs
