"""Presents any task to the trainer as an objective."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.data.rows import NO_ROW
from jaxbert.layers.network import EncoderInput, NetworkConfig, Params, SpeedConfig
from jaxbert.layers.task_heads import Head
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Examples
from jaxbert.tasks.features import Features, TaskBatch
from jaxbert.training.objective import Objective, Result
from jaxbert.training.tally import Tally, Totals


class Encoded(NamedTuple):
    """Holds some examples together with their rows of tokens."""

    examples: Examples
    features: Features

    @property
    def counts(self) -> dict[str, int]:
        """The counts of whatever reading and encoding have cut, mended or left out."""
        return self.examples.counts | self.features.counts


class FineTuning(Objective):
    """Trains an encoder and a task's head on the task's loss. With `dev`, evaluation also gives the task's metrics."""

    def __init__(
        self,
        task: Task,
        network: NetworkConfig,
        speed: SpeedConfig,
        dev: Encoded | None = None,
        starting_bias: np.ndarray | None = None,
    ) -> None:
        self.task = task
        self.network = network
        self.head = Head(network, task.kind, len(task.labels), speed)
        self.weights = {"task_loss": 1.0}
        self._dev = dev
        self._starting_bias = starting_bias

    def init(self, key: jax.Array) -> Params:
        encoder_key, head_key = jax.random.split(key)
        parts = self.head.init(head_key)
        if self._starting_bias is not None:
            out = parts["task_head"]["out"]
            out["bias"] = nn.meta.replace_boxed(out["bias"], jnp.asarray(self._starting_bias))
        return {"encoder": self.network.init_encoder(encoder_key)} | parts

    def corrupt(self, rows: TaskBatch) -> tuple[TaskBatch, Totals]:
        return rows, {"task_loss": self.task.counted(rows).sum(), "tokens": rows.is_real.sum()}

    def loss(self, params: Params, inputs: TaskBatch, dropout_key: jax.Array | None, memory: None) -> Result:
        logits = self.head.logits(params, text_of(inputs), dropout_key)
        total = self.task.losses(logits, inputs).sum(where=self.task.counted(inputs))
        return Result({"task_loss": total}, outputs=(inputs.numbers, logits))

    def metrics(self, tally: Tally) -> dict[str, float]:
        means = super().metrics(tally)
        if not (tally.outputs and self._dev and np.isfinite(means["loss"])):
            return means
        examples, features = self._dev
        return means | self.task.score(examples, self.task.decode(examples, features, logits_by_row(tally)))

    def details(self, tally: Tally) -> dict[str, Any]:
        if not self._dev or type(self.task).details is Task.details:  # decoding again would be for nothing
            return {}
        examples, features = self._dev
        return self.task.details(examples, self.task.decode(examples, features, logits_by_row(tally)))

    def cost(self, heldout: Mapping[str, float]) -> float:
        return -self.task.merit(heldout)

    def flops_per_token(self, seq_len: int) -> float:
        spared = self.network.spared_flops(seq_len, 1 / seq_len) if self.head.reads_one_token else 0
        return self.network.flops_per_token(seq_len, 0) - spared


def text_of(rows: TaskBatch) -> EncoderInput:
    """Returns a batch as the encoder takes it."""
    return EncoderInput(rows.input_ids, rows.is_real.astype(np.int32), rows.segment_ids, one_example_per_row=True)


def logits_by_row(tally: Tally) -> list[np.ndarray]:
    """Returns the logits that an evaluation gathered, in the order of the rows."""
    found = {number: row for batch in tally.outputs for number, row in zip(*batch, strict=True) if number != NO_ROW}
    return [found[number] for number in range(len(found))]
