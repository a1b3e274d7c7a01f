"""The `train` section of a config."""

from pydantic import Field, PositiveInt

from jaxbert.data.feed import Phase
from jaxbert.settings import Settings, ShareBelowOne


class BatchConfig(Settings):
    """The part that evaluation has too."""

    batch_size: PositiveInt = 32
    seq_len: int = Field(128, ge=8)
    seed: int = Field(0, ge=0, lt=2**32)


class StepsConfig(BatchConfig):
    """The part that fine-tuning has too."""

    accumulation: PositiveInt = 1
    log_every: PositiveInt = 100


class TrainConfig(StepsConfig):
    steps: int = Field(1000, gt=0, lt=2**31)
    short_seq_len: int = Field(128, ge=8)
    short_fraction: ShareBelowOne = 0.0

    @property
    def phases(self) -> list[Phase]:
        short_steps = min(round(self.short_fraction * self.steps), self.steps - 1)
        if short_steps == 0 or self.short_seq_len >= self.seq_len:
            return [Phase(0, self.seq_len)]
        return [Phase(0, self.short_seq_len), Phase(short_steps, self.seq_len)]

    def seq_len_reached(self, steps: int) -> int:
        """The longest rows in the first `steps` steps."""
        return max(phase.seq_len for phase in self.phases if phase.start < max(steps, 1))
