"""Classification: one label for a text or a pair."""

import collections
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hub.release import TaskHead
from jaxbert.tasks.base import Prediction
from jaxbert.tasks.classes import ClassWeights, as_setting, scores_by_class, weight_of_each
from jaxbert.tasks.examples import Example, Examples, FileOptions
from jaxbert.tasks.features import NO_TARGET, Features, TaskBatch, Template
from jaxbert.tasks.readers.labels import as_label, distinct, no_label_marks, numbered, refuse_joined_labels
from jaxbert.tasks.text_level import TextLevel
from jaxbert.training.losses import cross_entropy

_FEW_CLASSES, _CLASSES_SHOWN = 20, 50


class Classification(TextLevel):
    """Chooses one class for each text or pair."""

    name: str = "classification"
    spellings: tuple[str, ...] = ()
    """A second name for each label, which files may use."""
    no_label: tuple[str, ...] | None = None
    """The labels that mean that a row has none. Such rows are left out. `null` recognises `-`, `NA` and the like."""
    class_weights: ClassWeights = None
    """The weight of each class's rows in the loss: `balanced`, so that all count alike, or as in `{spam: 5}`."""

    problem_type = "single_label_classification"
    found_by_training = (*TextLevel.found_by_training, "spellings")

    @pydantic.field_validator("no_label", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        """Accepts one label as well as a list."""
        return [value] if isinstance(value, str | int) else value

    @property
    def headline(self) -> tuple[str, ...]:
        return ("accuracy",)

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        return self._labelled_rows(self._columns(options, labelled).read(path, as_label))

    def fitted(self, train: Examples) -> Self:
        labels, spellings = self.labels, self.spellings
        if not labels:
            refuse_joined_labels(train)
            labels = distinct(train, ((row.number, row.answer) for row in train.rows))
            numbers = tuple(map(str, range(len(train.class_names))))
            if labels[1:] and set(labels) <= set(numbers):
                # Other files may then number the classes too, unless a name is itself a number.
                labels, spellings = (
                    tuple(train.class_names),
                    () if any(map(str.isdigit, train.class_names)) else numbers,
                )
        if len(labels) < 2:
            raise UserError(f"Every row of {train.source} has the label {labels[0]!r}. Check --label-field.")
        if len(labels) > max(_FEW_CLASSES, len(train.rows) / 2, len(train.class_names)):
            raise UserError(
                f"{train.source} has {len(labels):,} labels in {len(train.rows):,} rows, so {train.label_field} does "
                "not hold classes. Check --label-field, or for numbers use --task regression."
            )
        task = self._fitted(train, labels=labels, spellings=spellings)
        sizes = collections.Counter(labels[id_] for id_ in task.label_ids(train))
        listed = ", ".join(f"{label!r} ({sizes[label]:,})" for label in labels[:_CLASSES_SHOWN])
        console.say(f"{len(labels):,} classes, with their rows: {listed}{'...' if labels[_CLASSES_SHOWN:] else '.'}")
        if lone := [label for label, size in sizes.items() if size == 1]:
            console.warn(f"These labels have one row each in {train.source}: {', '.join(lone[:10])}. Are they meant?")
        if self.class_weights == "balanced":
            weights = len(train.rows) / len(sizes) / np.array([max(sizes[label], 1) for label in labels])
            task = task.model_copy(update={"class_weights": as_setting(labels, weights)})
        weight_of_each(labels, task.class_weights)
        return task

    def strata(self, example: Example) -> Sequence[Any]:
        return [example.answer]

    def continuing(self, head: TaskHead) -> Self | None:
        if not (task := super().continuing(head)) or not self.spellings:
            return task
        spelling_of = dict(zip(self.labels, self.spellings, strict=True))
        return task.model_copy(update={"spellings": tuple(spelling_of[label] for label in task.labels)})

    def adopted(self, examples: Examples) -> Self:
        """Returns the task with the outputs' numbers as second names, if the file numbers what the model names."""
        numbers, ours = tuple(map(str, range(len(self.labels)))), set(map(str.casefold, self.labels))
        names_them = examples.class_names and set(map(str.casefold, examples.class_names)) <= ours
        if names_them or any(map(str.isdigit, ours)) or not {row.answer for row in examples.rows} <= set(numbers):
            return self
        meanings = ", ".join(f"{number} as {label}" for number, label in zip(numbers[:10], self.labels, strict=False))
        console.warn(
            f"The labels of {examples.source} are read as the numbers of the model's outputs: {meanings}. If it means "
            "others, give its name for each output: task.labels=[first,second,...]"
        )
        return self.model_copy(update={"spellings": numbers})

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        is_labelled = examples.rows[0].answer is not None
        return self._features(
            examples, template, self.label_ids(examples) if is_labelled else [NO_TARGET] * len(examples.rows)
        )

    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        losses = cross_entropy(logits, rows.targets)
        if self.class_weights is None:
            return losses
        return losses * jnp.asarray(weight_of_each(self.labels, self.class_weights))[rows.targets]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Returns the probability of each class, along the last axis."""
        odds = np.exp(logits.astype(float) - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        return [
            {"label": self.labels[row.argmax()], "score": float(1 / np.exp(row - row.max()).sum())} for row in logits
        ]

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        from sklearn import metrics

        truth, found, positive = self.label_ids(examples), self._chosen(predictions), self._positive_class()
        with warnings.catch_warnings(action="ignore"):  # of a single class, which `warnings` reports
            return {
                "accuracy": float(metrics.accuracy_score(truth, found)),
                "f1": float(metrics.f1_score(truth, found, labels=positive, average="macro")),
                "matthews": float(metrics.matthews_corrcoef(truth, found)),
                "majority_accuracy": float(np.bincount(truth).max() / len(truth)),
                "predicted_classes": len(set(found)),
            }

    def details(self, examples: Examples, predictions: list[Prediction]) -> dict[str, Any]:
        """Returns the scores of the `classes`, and their `confusion`: how often each true class was taken for each."""
        truth, found = self.label_ids(examples), self._chosen(predictions)
        confusion: dict[str, dict[str, int]] = {label: {} for label in self.labels}
        for (true, chosen), count in sorted(collections.Counter(zip(truth, found, strict=True)).items()):
            confusion[self.labels[true]][self.labels[chosen]] = count
        return {"classes": scores_by_class(self.labels, truth, found), "confusion": confusion}

    def _chosen(self, predictions: list[Prediction]) -> list[int]:
        ids = {label: id_ for id_, label in enumerate(self.labels)}
        return [ids[prediction["label"]] for prediction in predictions]

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        if scores["predicted_classes"] > 1 or scores["majority_accuracy"] == 1:
            return []
        return [
            f"The model predicts one class for every row: its accuracy is {scores['accuracy']:.3f}, and the "
            f"commonest class gives {scores['majority_accuracy']:.3f}."
        ]

    def _positive_class(self) -> list[int] | None:
        """Returns the class whose F1 is reported, or None for the mean over all classes."""
        return None

    def _labelled_rows(self, examples: Examples) -> Examples:
        """Returns the examples without those whose label says that they have none."""
        if examples.label_field is None:
            return examples
        marks = no_label_marks(examples, self.labels + self.spellings) if self.no_label is None else set(self.no_label)
        rows = [row for row in examples.rows if row.answer not in marks]
        if found := sorted(marks & {row.answer for row in examples.rows}):
            listed = " and ".join(map(repr, found))
            if not rows:
                raise UserError(f"Every row of {examples.source} has {listed} for a label, so it has no labels at all.")
            console.say(f"{examples.source}: {listed} is taken for no label. If it is a class, give task.no_label=[].")
        counts = examples.counts | {"unlabelled_rows": len(examples.rows) - len(rows)}
        return dataclasses.replace(examples, rows=rows, counts=counts)

    def label_ids(self, examples: Examples) -> list[int]:
        """Returns the output that each example should get. An unknown label raises a UserError."""
        return numbered(examples, ((row.number, row.answer) for row in examples.rows), self.labels, self.spellings)
