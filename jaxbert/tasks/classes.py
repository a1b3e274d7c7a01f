"""What the tasks that choose among classes share: weights for the classes, and scores for each."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from jaxbert.errors import UserError, suggestion

ClassWeights = Literal["balanced"] | dict[str, PositiveFloat] | None


def weight_of_each(labels: Sequence[str], weights: ClassWeights) -> np.ndarray:
    """Returns the weights in the order of the labels. A label that is not given one has 1."""
    given = weights if isinstance(weights, Mapping) else {}
    if unknown := [label for label in given if label not in labels]:
        raise UserError(f"task.class_weights names {unknown[0]!r}, which is no label. {suggestion(unknown[0], labels)}")
    return np.array([given.get(label, 1) for label in labels], np.float32)


def as_setting(labels: Sequence[str], weights: np.ndarray) -> dict[str, float]:
    """Returns weights that were computed as `task.class_weights` records them."""
    return {label: float(f"{weight:.6g}") for label, weight in zip(labels, weights, strict=True)}


def scores_by_class(labels: Sequence[str], truth: Any, found: Any) -> dict[str, dict[str, Any]]:
    """Returns each label's precision, recall, F1 and number of examples, from class numbers or from rows of 0 and 1."""
    from sklearn import metrics

    with warnings.catch_warnings(action="ignore"):  # of a class that is never chosen, which scores 0
        columns = metrics.precision_recall_fscore_support(truth, found, labels=range(len(labels)))
    return {
        label: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "examples": int(examples)}
        for label, precision, recall, f1, examples in zip(labels, *columns, strict=True)
    }
