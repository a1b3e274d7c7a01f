"""The `masking` section of a config."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from jaxbert.errors import UserError
from jaxbert.settings import Settings, Share


class MaskingConfig(Settings):
    mode: Literal["static", "dynamic"] = "dynamic"
    copies: PositiveInt = 10
    unit: Literal["token", "word"] = "token"
    max_span: PositiveInt = 1  # units in a row, with n as likely as 1/n
    rate: float = Field(0.15, gt=0, le=1)
    rarity: Share = 0.0  # a token is as likely a target as its frequency to this negative power
    mask_share: Share = 0.8
    random_share: Share = 0.1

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
