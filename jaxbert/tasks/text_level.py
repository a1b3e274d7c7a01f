"""What classification and regression share: one row and one answer for a text or a pair."""

from typing import Any, Self

import jax

from jaxbert.data.rows import NO_ROW
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Examples
from jaxbert.tasks.features import Features, TaskBatch, Template


class TextLevel(Task):
    """The base of a task that gives one answer for a whole text or pair."""

    kind = "SequenceClassification"

    def counted(self, rows: TaskBatch) -> jax.Array:
        return rows.numbers != NO_ROW

    def _fitted(self, train: Examples, **settings: Any) -> Self:
        return self.model_copy(update={"text_fields": train.text_fields, "label_field": train.label_field, **settings})

    def _features(self, examples: Examples, template: Template, targets: list[Any]) -> Features:
        encodings = template.tokenize([text.strip() for example in examples.rows for text in example.texts])
        rows, truncated = [], 0
        for example in examples.rows:
            texts = [next(encodings).ids for _ in example.texts]
            room = template.room(len(texts))
            truncated += sum(map(len, texts)) > room
            # The longer text of a pair gives way.
            second_size = sum(map(len, texts[1:]))
            fair_half = (room + (len(texts[0]) > second_size)) // 2
            first = texts[0][: max(room - second_size, fair_half)]
            rows.append(template.fill(first, *(text[: room - len(first)] for text in texts[1:])))
        return Features(rows, list(range(len(rows))), targets, {"truncated": truncated})
