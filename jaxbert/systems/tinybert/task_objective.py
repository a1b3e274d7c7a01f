"""The two objectives of TinyBERT's task stage: a fine-tuned teacher's layers, and then its predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbert.data.rows import NO_ROW
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig
from jaxbert.objectives.distillation import teacher_parts
from jaxbert.systems.tinybert.layer_matching import LayerMatching
from jaxbert.tasks.base import Task
from jaxbert.tasks.features import TaskBatch
from jaxbert.tasks.objective import Encoded, FineTuning, text_of
from jaxbert.training.objective import Objective, Result
from jaxbert.training.tally import Totals


class TaskLayers(Objective):
    """Trains the student's layers to imitate the teacher's, on a task's text."""

    def __init__(self, matching: LayerMatching, weights: dict[str, float]) -> None:
        self._matching = matching
        self.weights = weights

    def init(self, key: jax.Array) -> Params:
        encoder_key, projections_key = jax.random.split(key)
        return {"encoder": self._matching.student.init_encoder(encoder_key)} | self._matching.init(projections_key)

    def init_frozen(self, key: jax.Array) -> Params:
        return teacher_parts(self._matching.teacher, key, "encoder")

    def corrupt(self, rows: TaskBatch) -> tuple[TaskBatch, Totals]:
        return rows, self._matching.counts(rows.is_real) | {"tokens": rows.is_real.sum()}

    def loss(self, params: Params, inputs: TaskBatch, dropout_key: jax.Array | None, memory: None) -> Result:
        student, teacher = self._matching.layer_outputs(params, text_of(inputs), dropout_key, to_the_end=False)
        return Result(self._matching.sums(params, student, teacher, inputs.is_real))

    def cost(self, heldout: Mapping[str, float]) -> None:
        """Returns None: the student has no head yet, so no checkpoint of this stage can be the best."""

    def flops_per_token(self, seq_len: int) -> float:
        return self._matching.flops_per_token(seq_len)


class BatchWithLogits(NamedTuple):
    """Holds a task's rows, and the teacher's logits for each row or for each of its tokens."""

    rows: TaskBatch
    teacher_logits: Any


@dataclass(frozen=True)
class WithTeacherLogits:
    """Adds the teacher's logits to each batch of a training feed or of held-out rows."""

    inner: Any
    logits: Sequence[np.ndarray]  # for each row of the task's features

    def batch(self, number: int, places: np.ndarray) -> BatchWithLogits:
        """Returns the inner batch with its logits, which are zero for padding."""
        rows = self.inner.batch(number, places)
        is_per_token = self.logits[0].ndim == 2
        leading = rows.is_real.shape if is_per_token else rows.numbers.shape
        padded = np.zeros((*leading, self.logits[0].shape[-1]), np.float32)
        for place in np.flatnonzero(rows.numbers != NO_ROW):
            own = self.logits[rows.numbers[place]]
            padded[place, : len(own)] = own
        return BatchWithLogits(rows, padded)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class TaskPredictions(FineTuning):
    """Trains the student on the teacher's logits, and on no gold label. The batches bring the logits with them."""

    def __init__(
        self, task: Task, network: NetworkConfig, speed: SpeedConfig, dev: Encoded, temperature: float
    ) -> None:
        super().__init__(task, network, speed, dev)
        self.weights = {"prediction_loss": 1.0}
        self._temperature = temperature

    def corrupt(self, rows: Any) -> tuple[Any, Totals]:
        _, counts = super().corrupt(rows.rows)
        return rows, counts | {"prediction_loss": counts["task_loss"]}

    def loss(self, params: Params, inputs: Any, dropout_key: jax.Array | None, memory: None) -> Result:
        rows, teacher_logits = inputs
        result = super().loss(params, rows, dropout_key, memory)
        _, logits = result.outputs
        losses = self.task.soft_losses(logits, teacher_logits, rows, self._temperature)
        return result._replace(sums=result.sums | {"prediction_loss": losses.sum(where=self.task.counted(rows))})
