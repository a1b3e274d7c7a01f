"""The `train` section of a config."""

from pydantic import Field, PositiveInt

from jaxbert.data.feed import Phase
from jaxbert.settings import Settings, ShareBelowOne


class BatchConfig(Settings):
    """The part that evaluation has too."""

    batch_size: PositiveInt = 32
    """Rows in one update, over all devices and micro-batches."""
    seq_len: int = Field(128, ge=8)
    seed: int = Field(0, ge=0, lt=2**32)
    """For weights, order, pairs, masks and dropout."""


class StepsConfig(BatchConfig):
    """The part that fine-tuning has too."""

    accumulation: PositiveInt = 1
    """Micro-batches in one update."""
    log_every: PositiveInt = 100


class TrainConfig(StepsConfig):
    steps: int = Field(1000, gt=0, lt=2**31)
    """In fine-tuning, these replace the epochs."""
    short_seq_len: int = Field(128, ge=8)
    """Their length, if under `train.seq_len`."""
    short_fraction: ShareBelowOne = 0.0
    """The share of steps, at the start, with short rows."""
    same_tokens_per_step: bool = False
    """Short rows come in a batch that is as many times larger as they are shorter."""

    @property
    def phases(self) -> list[Phase]:
        short_steps = min(round(self.short_fraction * self.steps), self.steps - 1)
        if short_steps == 0 or self.short_seq_len >= self.seq_len:
            return [Phase(0, self.seq_len, self.batch_size)]
        # A multiple, so that whatever mesh and accumulation divide one batch divide the other.
        rows = self.batch_size * (self.seq_len // self.short_seq_len if self.same_tokens_per_step else 1)
        return [Phase(0, self.short_seq_len, rows), Phase(short_steps, self.seq_len, self.batch_size)]

    def phase_at(self, step: int) -> Phase:
        """Of the step with that number, from 0."""
        return max(phase for phase in self.phases if phase.start <= max(step, 0))
