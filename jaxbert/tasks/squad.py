"""Extractive question answering: a start and an end in the passage, which is read through sliding windows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from jaxbert.data.rows import NO_ROW
from jaxbert.errors import UserError
from jaxbert.hub.release import TaskHead
from jaxbert.layers.network import Params
from jaxbert.tasks import answer_metrics
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.examples import Example, Examples, FileOptions
from jaxbert.tasks.features import Features, TaskBatch, Template
from jaxbert.tasks.readers.questions import read_questions
from jaxbert.training.losses import cross_entropy, soft_cross_entropy

_FAULTS = ("truncated_questions", "answers_in_no_window", "answers_inside_a_token", "answers_too_long")


class Window(NamedTuple):
    """Says how one row's tokens lie in its passage."""

    column: int  # of the passage's first token in the row
    offsets: np.ndarray  # the characters of each of its tokens
    summary: int  # the column that stands for no answer


class Squad(Task):
    """Finds the answer to a question in its passage."""

    name: str = "squad"
    overlap: NonNegativeInt = 128
    """The number of tokens that two windows of a passage share. It is at most half of a window."""
    max_question: PositiveInt = 64
    """The number of tokens that a question is cut to. It is at most half of a row."""
    max_answer: PositiveInt = 30
    """The number of tokens in the longest answer that can be given."""
    no_answer_threshold: float | None = None
    """The model gives no answer if that scores this much above the best span. `null` tunes it on the dev set."""
    scoring: Literal["auto", "squad", "cmrc", "characters"] = "auto"
    """How answers are compared. `auto` takes `cmrc` for Chinese, `characters` for other scripts that have no spaces,
    and `squad`, which compares words, for the rest."""

    kind = "QuestionAnswering"
    usual_length = 384

    @property
    def headline(self) -> tuple[str, ...]:
        return ("f1", "exact_match")

    def read(self, path: Path, options: FileOptions, labelled: bool) -> Examples:
        return read_questions(path, options, labelled)

    def example(self, given: Any, place: str) -> Example:
        if isinstance(given, Mapping):
            given = given.get("question"), given.get("context")
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise UserError(f"{place} should be a pair: (question, context).")
        return super().example(given, place)

    def texts(self, examples: Examples) -> Iterator[str]:
        return iter(dict.fromkeys(super().texts(examples)))  # many questions share one passage

    def fitted(self, train: Examples) -> Self:
        return self.model_copy(update={"labels": ("start", "end")})

    def continuing(self, head: TaskHead) -> Self | None:
        return self if self.fits(head) else None

    def finished(self, head: Params, scores: Mapping[str, float]) -> tuple[Self, Params]:
        return self.model_copy(update={"no_answer_threshold": scores.get("no_answer_threshold")}), head

    def encode(self, examples: Examples, template: Template, for_training: bool) -> Features:
        """Returns a row for each window. Training leaves out a question whose answer lies in none of them."""
        features = Features([], [], [], dict.fromkeys(_FAULTS, 0))
        contexts = list(dict.fromkeys(example.texts[1] for example in examples.rows))
        passages = {
            context: (encoding.ids, np.array(encoding.offsets, np.int32).reshape(-1, 2))
            for context, encoding in zip(contexts, template.tokenize(contexts), strict=True)
        }
        questions = template.tokenize([example.texts[0].strip() for example in examples.rows])
        for number, (example, encoding) in enumerate(zip(examples.rows, questions, strict=True)):
            ids, offsets = passages[example.texts[1]]
            question = encoding.ids[: min(self.max_question, template.room(2) // 2)]
            features.counts["truncated_questions"] += len(question) < len(encoding)
            room = template.room(2) - len(question)
            overlap = min(self.overlap, room // 2)
            starts = range(0, max(1, len(ids) - overlap), room - overlap)
            span = self._answer_tokens(example, offsets, features.counts)
            holders = [start for start in starts if span and start <= span[0] and span[1] < start + room]
            if example.answer and example.answer.texts and not holders:
                features.counts["answers_in_no_window"] += example.answer.span is not None
                if for_training:
                    continue
            for start in starts:
                texts = [question, ids[start : start + room]]
                # The question stays next to the summary token.
                row = template.fill(*texts[:: -1 if template.summary_is_last else 1])
                column, summary = (row.starts[0], len(row.ids) - 1) if template.summary_is_last else (row.starts[1], 0)
                target = np.array(span) - start + column if start in holders else np.full(2, summary)
                features.add(row, number, target, Window(column, offsets[start : start + room], summary))
        return features

    def _answer_tokens(self, example: Example, offsets: np.ndarray, counts: dict[str, int]) -> tuple[int, int] | None:
        if not example.answer or not example.answer.span:
            return None
        start, end = example.answer.span
        touched = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
        if not len(touched):
            return None
        first, last, context = int(touched[0]), int(touched[-1]), example.texts[1]
        counts["answers_inside_a_token"] += context[offsets[first, 0] : offsets[last, 1]].strip() != context[start:end]
        counts["answers_too_long"] += last - first >= self.max_answer
        return first, last

    def counted(self, rows: TaskBatch) -> jax.Array:
        return rows.numbers != NO_ROW

    def losses(self, logits: jax.Array, rows: TaskBatch) -> jax.Array:
        return cross_entropy(_by_column(logits, rows), rows.targets).mean(axis=1)

    def soft_losses(
        self, logits: jax.Array, teacher_logits: jax.Array, rows: TaskBatch, temperature: float
    ) -> jax.Array:
        return soft_cross_entropy(_by_column(logits, rows), _by_column(teacher_logits, rows), temperature).mean(axis=1)

    def for_another_model(self) -> Self:
        return self.model_copy(update={"no_answer_threshold": None})

    def decode(self, examples: Examples, features: Features, logits: Sequence[np.ndarray]) -> list[Prediction]:
        """Returns the best span of any window, and the margin by which the lowest score for no answer beats it."""
        best = [(-np.inf, 0, 0)] * len(examples.rows)
        nothing = np.full(len(examples.rows), np.inf)
        for number, window, row in zip(features.examples, features.places, logits, strict=True):
            nothing[number] = min(nothing[number], row[window.summary].sum())
            if size := len(window.offsets):
                starts, ends = row[window.column : window.column + size].T
                reach = min(self.max_answer, size)
                ahead = np.lib.stride_tricks.sliding_window_view(np.append(ends, [-np.inf] * (reach - 1)), reach)
                first, more = divmod(int((starts[:, None] + ahead).argmax()), reach)
                span = (
                    float(starts[first] + ends[first + more]),
                    window.offsets[first, 0],
                    window.offsets[first + more, 1],
                )
                best[number] = max(best[number], span, key=lambda found: found[0])
        predictions = []
        for example, (score, start, end), none in zip(examples.rows, best, nothing, strict=True):
            text, margin = example.texts[1][start:end], float(none - score) if end else 0.0
            abstains = not text.strip() or (self.no_answer_threshold is not None and margin > self.no_answer_threshold)
            found = ("", None) if abstains else (text.strip(), int(end) - len(text.lstrip()))
            predictions.append({"answer": found[0], "start": found[1], "no_answer_margin": margin})
        return predictions

    def score(self, examples: Examples, predictions: list[Prediction]) -> dict[str, float]:
        passages = [row.texts[1] for row in examples.rows]
        scorings = answer_metrics.scorings(passages) if self.scoring == "auto" else [self.scoring] * len(passages)
        scores = np.array(
            [
                answer_metrics.best_match(answer_metrics.COMPARISONS[scoring], prediction["answer"], row.answer.texts)
                for scoring, prediction, row in zip(scorings, predictions, examples.rows, strict=True)
            ]
        )
        has_none = np.array([not row.answer.texts for row in examples.rows])
        threshold = self.no_answer_threshold
        if threshold is None and has_none.any():
            margins = np.array([prediction["no_answer_margin"] for prediction in predictions])
            threshold = _best_threshold(margins, scores[:, 1] - has_none)
            scores = np.where((margins > threshold)[:, None], has_none[:, None], scores)
        found = dict(zip(("exact_match", "f1"), scores.mean(axis=0).tolist(), strict=True))
        found |= {"scored_as_cmrc": True} if "cmrc" in scorings else {}
        found |= {"scored_by_character": True} if "characters" in scorings else {}
        if threshold is None:
            return found
        return found | {"no_answer_threshold": threshold, "never_answering": float(has_none.mean())}

    def warnings(self, scores: Mapping[str, float]) -> list[str]:
        if scores["f1"] > scores.get("never_answering", 0):
            return []
        return [f"The model's F1, {scores['f1']:.3f}, is no better than never answering."]


def _by_column(logits: jax.Array, rows: TaskBatch) -> jax.Array:
    """Returns [rows, start or end, columns], with padding left out so that no loss depends on the bucket."""
    return jnp.where(rows.is_real[:, None], logits.swapaxes(1, 2), -1e9)


def _best_threshold(margins: np.ndarray, gains: np.ndarray) -> float:
    """Returns the threshold that earns most. `gains` are what answering each question earns over not answering."""
    levels, level_of = np.unique(margins, return_inverse=True)
    answered = np.append(0, np.cumsum(np.bincount(level_of, gains))).argmax()
    fences = np.concatenate([levels[:1] - 2, levels, levels[-1:] + 2])  # to answer none, or all
    return float(fences[answered] + fences[answered + 1]) / 2
