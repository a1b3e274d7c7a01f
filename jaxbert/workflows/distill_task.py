"""TinyBERT's task stage as one run: the teacher's layers first, and then its predictions."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.folders import write_whole
from jaxbert.objectives.distillation import distillable
from jaxbert.objectives.tinybert import TinyBertConfig
from jaxbert.objectives.tinybert_task import TaskLayers, TaskPredictions
from jaxbert.runs.comparison import side_by_side
from jaxbert.runs.finetuned import task_of
from jaxbert.runs.folder import RunFolder
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.tasks.augmentation import Augmenter
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Examples, FileOptions
from jaxbert.tasks.fine_tuning import Encoded
from jaxbert.tasks.predictor import Predictor
from jaxbert.tasks.text_level import TextLevel
from jaxbert.training.mesh import Mesh
from jaxbert.workflows import training
from jaxbert.workflows.finetune_config import check_length
from jaxbert.workflows.resuming import claimed
from jaxbert.workflows.students import Lesson
from jaxbert.workflows.task_rows import TaskRows, data_record
from jaxbert.workflows.task_stage_config import TaskStageConfig, task_stage

_AUGMENTED = "augmented.jsonl"


def distill_on_task(
    lesson: Lesson, name: str, train: Path, dev: Path, options: FileOptions, run: RunFolder
) -> dict[str, Any]:
    teacher = lesson.teacher
    if not isinstance(lesson.objective, TinyBertConfig):
        raise UserError("Only TinyBERT has a task stage. Use `jaxbert finetune` on this student, or a tinybert recipe.")
    its_task = task_of(teacher, name)
    recipe = task_stage(lesson.recipe, name)
    settings = TaskStageConfig.parse(lesson.sections(recipe | {"task": its_task.for_another_model().model_dump()}))
    check_length(settings.model, settings.train.seq_len)
    lesson.check(settings.model, settings.train.seq_len)
    if len(settings.task.labels) != len(its_task.labels):
        raise UserError(f"task.labels must name each of the teacher's {len(its_task.labels)} outputs.")
    examples = settings.task.read(train, options, labelled=True)
    task = settings.task if teacher.task and teacher.task.settings else settings.task.adopted(examples)
    settings = dataclasses.replace(settings, task=task.fitted(examples))
    dev_examples = settings.task.read(dev, options, labelled=True)
    rows = TaskRows(settings, teacher.tokenizer, examples, dev_examples)
    source = _source_of_words(lesson, settings)

    is_new = not run.has_checkpoint()
    with claimed(run, settings, lesson.identity(data_record(examples, dev_examples)), lesson.overrides) as settings:
        if source:
            examples = _augmented(examples, source, settings, rows.mesh, run.path / _AUGMENTED, is_new)
            rows = TaskRows(settings, teacher.tokenizer, examples, dev_examples)
        done = _learn_layers(lesson, settings, rows, run)
        predictor = Predictor(
            task,
            teacher.network,
            teacher.params,
            rows.template,
            settings.speed,
            rows.mesh,
            settings.train.batch_size // settings.train.accumulation,
        )
        for split, data in (("train", rows.train), ("dev", rows.dev)):
            data.features.teacher_logits.extend(
                _logits(predictor, data, run.path / f"teacher_{split}_logits.npy", is_new)
            )
        objective = TaskPredictions(
            settings.task, settings.model, settings.speed, rows.dev, settings.objective.temperature
        )
        course = dataclasses.replace(rows.course(objective, settings.train, settings.optimizer), first_step=done)
        checkpoint = settings.checkpoint.model_copy(update={"every": course.evaluate_every})
        training.train(run, course, checkpoint, lambda: lesson.start(settings.model, course.step))
    return _compared(teacher, task, settings, rows, run)


def _learn_layers(lesson: Lesson, settings: TaskStageConfig, rows: TaskRows, run: RunFolder) -> int:
    """At a constant rate, as in TinyBERT's code. Returns the steps that it takes."""
    if not settings.intermediate.epochs:
        return 0
    matching = settings.objective.matching(distillable(settings.model, "The student"), lesson.network, settings.speed)
    epochs = settings.train.model_copy(update={"epochs": settings.intermediate.epochs, "steps": None})
    rate = {"learning_rate": settings.intermediate.learning_rate, "schedule": "constant", "warmup_fraction": 0}
    course = rows.course(
        TaskLayers(matching, settings.objective.layer_weights), epochs, settings.optimizer.model_copy(update=rate)
    )
    course = dataclasses.replace(course, frozen=lesson.frozen(course.step))
    checkpoint = settings.checkpoint.model_copy(update={"every": course.evaluate_every})
    training.train(run, course, checkpoint, lambda: lesson.start(settings.model, course.step), lambda scores: None)
    return course.train.steps


def _source_of_words(lesson: Lesson, settings: TaskStageConfig) -> Weights | None:
    """The masked language model that augments: the one named, or the general student's teacher."""
    if not settings.augment.copies:
        return None
    if not isinstance(settings.task, TextLevel):
        raise UserError("Only classification and regression are augmented. Use augment.copies=0.")
    earlier = (lesson.init and lesson.init.run and lesson.init.run.manifest().get("teacher")) or {}
    if not (name := settings.augment.model or earlier.get("name")):
        raise UserError("Augmenting needs a pretrained model in the text's language. Name one: augment.model=MODEL")
    model = open_weights(name)
    if not model.params.keys() & {"mlm_head", "generator", "lm_head"}:
        raise UserError(f"{name} cannot fill masks, so it cannot augment. Name another: augment.model=MODEL")
    return model


def _augmented(
    examples: Examples, model: Weights, settings: TaskStageConfig, mesh: Mesh, file: Path, is_new: bool
) -> Examples:
    """Kept in the run folder, so that a resumed run has the same rows on any hardware."""
    if is_new or not file.exists():
        variants = Augmenter(settings.augment, model, settings.speed, mesh).variants(examples.rows, settings.train.seed)
        write_whole(
            file,
            "".join(
                json.dumps({"of": number, "texts": texts}, ensure_ascii=False) + "\n" for number, texts in variants
            ),
        )
    lines = map(json.loads, file.read_text("utf-8").split("\n")[:-1])
    added = [examples.rows[line["of"]]._replace(texts=tuple(line["texts"])) for line in lines]
    console.say(f"Augmenting adds {len(added):,} rows to {len(examples.rows):,}. They are in {file}.")
    return dataclasses.replace(examples, rows=examples.rows + added)


def _logits(predictor: Predictor, data: Encoded, file: Path, is_new: bool) -> list[np.ndarray]:
    """The teacher's, for each row. They are computed once, and kept in the run folder."""
    if is_new or not file.exists():
        console.say(f"Computing the teacher's logits for {len(data.features.rows):,} rows.")
        rows = predictor.logits(data)
        with (draft := file.with_suffix(".tmp")).open("wb") as out:
            np.save(
                out,
                np.stack(rows)
                if rows[0].ndim == 1
                else np.concatenate([r[:n] for r, n in zip(rows, data.features.lengths, strict=True)]),
            )
        draft.replace(file)
    stored, lengths = np.load(file), data.features.lengths
    return list(stored) if len(stored) == len(lengths) else np.split(stored, np.cumsum(lengths)[:-1])


def _compared(
    teacher: Weights, its_task: Task, settings: TaskStageConfig, rows: TaskRows, run: RunFolder
) -> dict[str, Any]:
    best, dev = rows.best_of(run), rows.dev
    models = {"teacher": teacher, "student": open_weights(best["model"])}
    compared = side_by_side(
        models, min(settings.train.seq_len, 8 * int(np.ceil(np.median(dev.features.lengths) / 8))), settings.speed
    )
    scores = its_task.score(dev.examples, its_task.decode(dev.examples, dev.features, dev.features.teacher_logits))
    for name, found in (("teacher", scores), ("student", best)):
        compared[name] |= {metric: found[metric] for metric in its_task.headline}
    return rows.summary() | best | compared
