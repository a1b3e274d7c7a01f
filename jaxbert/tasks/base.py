"""The interface of a task. A task is also the `task` section of a fine-tuning config."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pydantic

from jaxbert.errors import UserError
from jaxbert.hub.release import Embedder, Release, TaskHead
from jaxbert.layers.network import Params
from jaxbert.settings import Settings
from jaxbert.tasks.examples import Example, Examples, FileOptions, as_text
from jaxbert.tasks.features import Features, TaskBatch, Template
from jaxbert.tasks.readers.columns import Columns
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.losses import soft_cross_entropy

Prediction = dict[str, Any]
_SINGLE = "single_label_classification"


class Task(Settings):
    """Reads a task's files, turns examples into rows of tokens, and gives the loss, the predictions and the scores."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    name: str
    """The task, which `--task` sets."""
    labels: tuple[str, ...] = ()
    """The name of each output, in order. Training finds them in its file, unless they are given."""
    text_fields: tuple[str, ...] = ()
    """The columns in which to look for the text first. Training records those that it used."""
    label_field: str | None = None
    """The column in which to look for the label first. Training records the one that it used."""
    best_by: str | None = None
    """The metric that chooses `RUN@best`, such as `f1` or `loss`. `null` takes the task's chief ones."""

    kind: ClassVar[str]  # of head, as in the name of its class in `transformers`
    problem_type: ClassVar[str | None] = None
    usual_length: ClassVar[int] = 512  # for a model that does not say what it was fine-tuned at
    # Settings whose default differs for a new run. The field's own default is what a run without the key did.
    newer_defaults: ClassVar[Mapping[str, Any]] = {}
    # The settings that `fitted` finds. A resumed run keeps its own, since a later release may read its files otherwise.
    found_by_training: ClassVar[tuple[str, ...]] = ("labels", "text_fields", "label_field")

    @classmethod
    def fits(cls, head: TaskHead) -> bool:
        """Returns whether a trained head can serve this task."""
        return head.kind == cls.kind and len(head.labels) > 1 and head.problem_type in (None, cls.problem_type, _SINGLE)

    @classmethod
    def settings_from(cls, model: Release) -> dict[str, dict[str, Any]]:
        """Returns the settings, by section, that a run of this task takes over from the model that it starts from."""
        return {}

    def embedder(self, seq_len: int) -> Embedder | None:
        """Returns how a model that was trained on this task embeds a text, if the task decides that."""
        return None

    @property
    @abc.abstractmethod
    def headline(self) -> tuple[str, ...]:
        """The metrics whose mean says which checkpoint is best."""

    @abc.abstractmethod
    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        """Returns the examples of a file. Unless they are `labelled`, any labels in it are ignored."""

    @abc.abstractmethod
    def fitted(self, train: Examples) -> Self:
        """Returns the task with what the training examples decide, such as the labels."""

    @abc.abstractmethod
    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        """Returns the examples as rows of tokens with their targets."""

    @abc.abstractmethod
    def counted(self, rows: TaskBatch) -> jax.Array:
        """Returns which of the `losses` count."""

    @abc.abstractmethod
    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        """Returns the loss of each row, or of each token."""

    @abc.abstractmethod
    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        """Returns one prediction for each example, given the logits of each row."""

    @abc.abstractmethod
    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        """Returns the task's metrics."""

    def texts(self, examples: Examples) -> Iterator[str]:
        """Yields the texts that the tokenizer is given, so that what it loses can be measured."""
        return (text for example in examples.rows for text in example.texts)

    def soft_losses(
        self, logits: jax.Array, teacher_logits: jax.Array, rows: TaskBatch, temperature: float
    ) -> jax.Array:
        """Returns `losses` with a teacher's logits in place of the labels."""
        return soft_cross_entropy(logits, teacher_logits, temperature)

    def for_another_model(self) -> Self:
        """Returns the task without what was tuned to one model's outputs."""
        return self

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        """Returns a sentence for each sign in the scores that the model has learned nothing."""
        return []

    def details(self, examples: Examples, predictions: list[Prediction]) -> dict[str, Any]:
        """Returns the scores that are more than one number, such as those of each class."""
        return {}

    def blank_outputs(self, features: Features, row: int) -> np.ndarray:
        """Returns zeros in the shape of the network's outputs for a row."""
        tokens = () if self.kind == "SequenceClassification" else (len(features.rows[row].ids),)
        return np.zeros((*tokens, len(self.labels)), np.float32)

    def strata(self, example: Example) -> Sequence[Any]:
        """Returns the classes of an example, each of which a dev set that is split off should have its share of."""
        return ()

    def chief_score(self, scores: Mapping[str, float]) -> float:
        """Returns the mean of the `headline` metrics."""
        return sum(scores[name] for name in self.headline) / len(self.headline)

    def merit(self, scores: Mapping[str, float]) -> float:
        """Returns the figure that ranks checkpoints, highest first."""
        if self.best_by is None:
            return self.chief_score(scores)
        return -scores[self.best_by] if self.best_by.endswith(("loss", "rmse")) else scores[self.best_by]

    def finished(self, head: Params, scores: Mapping[str, float]) -> tuple[Self, Params]:
        """Returns the task and its head ready for use, given a checkpoint's head and its scores on the dev set."""
        return self, head

    def starting_bias(self, train: Features) -> np.ndarray | None:
        """Returns the output bias with which a new head starts, or None for zeros."""
        return None

    def exported(self, head: Params) -> tuple[Self, Params]:
        """Returns a finished task and head in the form in which other libraries give the same answers."""
        return self, head

    def exported_tokenizer(self, tokenizer: Tokenizer) -> Tokenizer:
        """Returns the tokenizer with which other libraries read a text as this task does."""
        return tokenizer

    def continuing(self, head: TaskHead) -> Self | None:
        """Returns the task with its labels in a trained head's order, or None if that head predicts other labels."""
        ours = {label.casefold(): label for label in self.labels}
        if head.kind != self.kind or sorted(ours) != sorted(label.casefold() for label in head.labels):
            return None
        return self.model_copy(update={"labels": tuple(ours[label.casefold()] for label in head.labels)})

    def adopted(self, examples: Examples) -> Self:
        """Returns the task for scoring a model from elsewhere, whose labels the file may name in its own way."""
        return self

    def example(self, given: Any, place: str) -> Example:
        """Returns the example for one input of `Model.predict`, which is a text or a pair."""
        texts = list(given) if isinstance(given, tuple | list) else [given]
        if len(texts) not in ((len(self.text_fields),) if self.text_fields else (1, 2)):
            raise UserError(f"{place} has {len(texts)} texts, and the model reads {len(self.text_fields) or '1 or 2'}.")
        return Example(tuple(as_text(text, place) for text in texts))

    def _columns(self, options: FileOptions, labelled: bool) -> Columns:
        return Columns(options, self.text_fields, self.label_field, labelled)
