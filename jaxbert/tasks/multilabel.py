"""Multi-label classification: any number of labels for a text or a pair."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hub.release import TaskHead
from jaxbert.layers.network import Params
from jaxbert.tasks.base import Prediction
from jaxbert.tasks.classes import ClassWeights, as_setting, scores_by_class, weight_of_each
from jaxbert.tasks.examples import Example, Examples, FileOptions
from jaxbert.tasks.features import Features, TaskBatch, Template
from jaxbert.tasks.readers.label_sets import with_label_sets
from jaxbert.tasks.readers.labels import as_label, distinct, numbered
from jaxbert.tasks.text_level import TextLevel

_FEW_LABELS, _LABELS_SHOWN = 50, 50
_THRESHOLDS_TRIED = np.arange(1, 20) / 20


class Multilabel(TextLevel):
    """Decides for each label by itself whether a text or a pair has it."""

    name: str = "multilabel"
    label_columns: tuple[str, ...] = ()
    """The columns in which to look for the labels first. Training records those that it used."""
    separator: str | None = Field(default=None, min_length=1)
    """What stands between the labels in one cell. `null` takes commas, semicolons and bars."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """A label is given if its probability is over this. The scores name the `best_threshold` for the dev set."""
    class_weights: ClassWeights = None
    """The weight of the rows that have a label, against those that lack it: `balanced`, or as in `{grief: 5}`."""

    problem_type = "multi_label_classification"
    found_by_training = ("labels", "text_fields", "label_columns")

    @classmethod
    def fits(cls, head: TaskHead) -> bool:
        return head.kind == cls.kind and head.problem_type == cls.problem_type

    @property
    def headline(self) -> tuple[str, ...]:
        return ("micro_f1",)

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        examples = self._columns(options, labelled=False).read(path, as_label)
        return with_label_sets(examples, options, self.label_columns, self.separator) if labelled else examples

    def fitted(self, train: Examples) -> Self:
        labels = self.labels or (train.label_columns if train.label_columns[1:] else tuple(train.class_names))
        labels = labels or distinct(train, ((row.number, label) for row in train.rows for label in row.answer))
        if not 2 <= len(labels) <= max(_FEW_LABELS, len(train.rows) / 2, len(train.class_names), len(self.labels)):
            raise UserError(
                f"{train.source} has {len(labels):,} labels in {len(train.rows):,} rows. Check --label-field."
            )
        task = self.model_copy(
            update={"labels": labels, "text_fields": train.text_fields, "label_columns": train.label_columns}
        )
        marks = task._marks(train)
        sizes = marks.sum(axis=0, dtype=int)
        listed = ", ".join(f"{label!r} ({size:,})" for label, size in zip(labels[:_LABELS_SHOWN], sizes, strict=False))
        console.say(f"{len(labels):,} labels, with their rows: {listed}{'...' if labels[_LABELS_SHOWN:] else '.'}")
        if marks.sum(axis=1).max() < 2:
            console.warn(f"No row of {train.source} has two labels. Set task.separator, or use --task classification.")
        if self.class_weights == "balanced":
            weights = as_setting(labels, np.maximum(len(marks) - sizes, 1) / np.maximum(sizes, 1))
            task = task.model_copy(update={"class_weights": weights})
        weight_of_each(labels, task.class_weights)
        return task

    def continuing(self, head: TaskHead) -> Self | None:
        """Returns None unless the head has these labels in this order, since a file may give them by their numbers."""
        return self if (head.kind, head.labels) == (self.kind, self.labels) else None

    def strata(self, example: Example) -> Sequence[Any]:
        return example.answer

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        return self._features(examples, template, list(self._marks(examples)))

    def starting_bias(self, train: Features) -> np.ndarray:
        """Returns each label's log odds. From zeros, the first epochs would go to learning that labels are rare."""
        sizes = np.sum(train.targets, axis=0)
        weights = weight_of_each(self.labels, self.class_weights)
        return np.log((weights * sizes + 1) / (len(train.targets) - sizes + 1)).astype(np.float32)

    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        return _binary_cross_entropy(logits, rows.targets, weight_of_each(self.labels, self.class_weights))

    def soft_losses(
        self, logits: jax.Array, teacher_logits: jax.Array, rows: TaskBatch, temperature: float
    ) -> jax.Array:
        return _binary_cross_entropy(logits / temperature, jax.nn.sigmoid(teacher_logits / temperature))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Returns each label's own probability."""
        return 0.5 + 0.5 * np.tanh(logits.astype(float) / 2)

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        found = [dict(zip(self.labels, self.probabilities(row).tolist(), strict=True)) for row in logits]
        return [
            {"labels": [label for label in scores if scores[label] > self.threshold], "scores": scores}
            for scores in found
        ]

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        from sklearn import metrics

        truth, probabilities = self._marks(examples) > 0, _probabilities(predictions)
        found = probabilities > self.threshold

        def micro_f1(found: np.ndarray) -> float:
            return float(2 * np.sum(found & truth) / max(1, found.sum() + truth.sum()))

        with warnings.catch_warnings(action="ignore"):  # of a label that is never given, which scores 0
            macro_f1 = float(metrics.f1_score(truth, found, average="macro"))
        return {
            "micro_f1": micro_f1(found),
            "macro_f1": macro_f1,
            "exact_match": float((found == truth).all(axis=1).mean()),
            "best_threshold": float(max(_THRESHOLDS_TRIED, key=lambda threshold: micro_f1(probabilities > threshold))),
            "predicted_labels": int(found.any(axis=0).sum()),
        }

    def details(self, examples: Examples, predictions: list[Prediction]) -> dict[str, Any]:
        found = _probabilities(predictions) > self.threshold
        return {"classes": scores_by_class(self.labels, self._marks(examples) > 0, found)}

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        if scores["predicted_labels"]:
            return []
        return [f"The model gives no row any label. Its best task.threshold is {scores['best_threshold']:g}."]

    def exported(self, head: Params) -> tuple[Self, Params]:
        """Moves the threshold into the bias, since other libraries know only 0.5."""
        if self.threshold == 0.5:
            return self, head
        console.say(f"The export's scores are shifted so that 0.5 stands for task.threshold={self.threshold:g}.")
        bias = np.float32(head["out"]["bias"] - np.log(self.threshold / (1 - self.threshold)))
        return self.model_copy(update={"threshold": 0.5}), head | {"out": head["out"] | {"bias": bias}}

    def _marks(self, examples: Examples) -> np.ndarray:
        """Returns [examples, labels], with 1 where an example has a label. A file may give names by their numbers."""
        numbers = () if any(map(str.isdigit, self.labels)) else tuple(map(str, range(len(self.labels))))
        given = [(at, row.number, label) for at, row in enumerate(examples.rows) for label in row.answer or ()]
        ids = numbered(examples, ((number, label) for _, number, label in given), self.labels, numbers)
        marks = np.zeros((len(examples.rows), len(self.labels)), np.float32)
        marks[[at for at, _, _ in given], ids] = 1
        return marks


def _probabilities(predictions: list[Prediction]) -> np.ndarray:
    return np.array([list(prediction["scores"].values()) for prediction in predictions])


def _binary_cross_entropy(logits: jax.Array, targets: jax.Array, positive_weights: Any = 1) -> jax.Array:
    """Returns each row's mean over the labels, as PyTorch's BCEWithLogitsLoss does."""
    terms = positive_weights * targets * jax.nn.log_sigmoid(logits) + (1 - targets) * jax.nn.log_sigmoid(-logits)
    return -jnp.mean(terms, axis=-1)
