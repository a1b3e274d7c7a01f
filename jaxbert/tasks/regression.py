"""Regression: one number for a text or a pair."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from pydantic import PositiveFloat

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hub.release import TaskHead
from jaxbert.layers.network import Params
from jaxbert.tasks.base import Prediction
from jaxbert.tasks.examples import Examples, FileOptions, as_text
from jaxbert.tasks.features import Features, TaskBatch, Template
from jaxbert.tasks.text_level import TextLevel

# A head's float32 output is rounded to about 1e-7 of the labels' mean. Past this many deviations from zero, that shows.
_LARGEST_MEAN = 1000


class Regression(TextLevel):
    """Predicts a number. The head learns standard scores, since it could never reach a label such as 250,000."""

    name: str = "regression"
    scale: tuple[float, PositiveFloat] | None = None
    """The mean and standard deviation of the training labels, which training finds."""
    offset: float = 0.0
    """A number that is added to each output in double precision. A finished model has one if its labels need it."""

    problem_type = "regression"

    @classmethod
    def fits(cls, head: TaskHead) -> bool:
        return head.kind == cls.kind and len(head.labels) == 1 and head.problem_type != "multi_label_classification"

    @property
    def headline(self) -> tuple[str, ...]:
        return ("pearson", "spearman")

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        examples = self._columns(options, labelled).read(path, as_number)
        *others, last = examples.rows
        is_bare = "".join(last.texts).strip(" :").casefold() in ("", "total", "sum", "合计", "总计")
        if (
            labelled
            and is_bare
            and others
            and math.isclose(last.answer, sum(row.answer for row in others), rel_tol=1e-3)
        ):
            raise examples.error(last.number, "this row is the total of the others. Remove it.")
        return examples

    def fitted(self, train: Examples) -> Self:
        values = np.array([row.answer for row in train.rows]) - self.offset
        if not np.ptp(values):
            raise UserError(f"Every row of {train.source} has the label {train.rows[0].answer:g}. Check --label-field.")
        scale = self.scale or (float(f"{values.mean():.12g}"), float(f"{values.std():.12g}"))
        return self._fitted(train, labels=("value",), scale=scale)

    def continuing(self, head: TaskHead) -> None:
        """Returns None: a finished head is on its own labels' scale, so it is never trained on."""

    def finished(self, head: Params, scores: Mapping[str, float]) -> tuple[Self, Params]:
        mean, spread = self.scale or (0, 1)
        apart = mean if abs(mean) > _LARGEST_MEAN * spread else 0
        out = {"kernel": head["out"]["kernel"] * spread, "bias": head["out"]["bias"] * spread + (mean - apart)}
        return self.model_copy(update={"scale": None, "offset": self.offset + apart}), head | {"out": out}

    def exported(self, head: Params) -> tuple[Self, Params]:
        if not self.offset:
            return self, head
        console.warn(
            f"The labels are near {self.offset:.3g}, so the export's float32 outputs are rounded to multiples of "
            f"{abs(np.spacing(np.float32(self.offset))):g}, which the run's are not. To avoid that, subtract a "
            "constant from the labels and fine-tune again."
        )
        out = head["out"] | {"bias": np.float32(np.asarray(head["out"]["bias"], float) + self.offset)}
        return self.model_copy(update={"offset": 0.0}), head | {"out": out}

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        mean, spread = self.scale or (0.0, 1.0)
        targets = [((row.answer or 0.0) - self.offset - mean) / spread for row in examples.rows]
        return self._features(examples, template, targets)

    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        return (logits[:, 0] - rows.targets) ** 2

    def soft_losses(
        self, logits: jax.Array, teacher_logits: jax.Array, rows: TaskBatch, temperature: float
    ) -> jax.Array:
        mean, spread = self.scale or (0, 1)
        return (logits[:, 0] - (teacher_logits[:, 0] - mean) / spread) ** 2

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        mean, spread = self.scale or (0, 1)
        return [{"value": float(row[0]) * spread + mean + self.offset} for row in logits]

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        truth, found = np.array([row.answer for row in examples.rows]), np.array([p["value"] for p in predictions])
        truth, found = truth - truth.mean(), found - truth.mean()
        return correlations(truth, found) | {
            "rmse": float(np.sqrt(np.mean((truth - found) ** 2))),
            "constant_rmse": float(truth.std()),
        }

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        if scores["rmse"] < scores["constant_rmse"] or not scores["constant_rmse"]:
            return []
        return [f"The model's error, {scores['rmse']:.4g}, is no less than the mean's, {scores['constant_rmse']:.4g}."]


def correlations(truth: np.ndarray, found: np.ndarray) -> dict[str, float]:
    """Returns `pearson` and `spearman`. A constant has no correlation, and scores 0."""
    from scipy import stats

    both_vary = np.ptp(truth) and np.ptp(found)
    return {
        "pearson": float(stats.pearsonr(truth, found).statistic) if both_vary else 0.0,
        "spearman": float(stats.spearmanr(truth, found).statistic) if both_vary else 0.0,
    }


def as_number(value: Any, place: str) -> float:
    """Returns a cell as a finite number."""
    text = as_text(value, place)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UserError(f"{place} is {text!r}, which is not a number. Write it as in -1234.5, with a point and no commas.")
