"""TinyBERT's task stage as one job: the student learns the teacher's layers first, and then its predictions."""

import dataclasses
import functools
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.mesh import Mesh
from jaxbert.jobs.distillation import Distillation
from jaxbert.jobs.resuming import Identity
from jaxbert.jobs.task_job import TaskFiles, TaskJob
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.task_model import task_of, usual_length
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.storage import write_whole
from jaxbert.systems.bert.distillation import as_bert
from jaxbert.systems.tinybert.augmentation import Augmenter
from jaxbert.systems.tinybert.task_config import TaskStageConfig
from jaxbert.systems.tinybert.task_objective import TaskLayers, TaskPredictions, WithTeacherLogits
from jaxbert.tasks.objective import Encoded
from jaxbert.tasks.predictor import Predictor
from jaxbert.tasks.text_level import TextLevel
from jaxbert.training.stage import Stage

# These are made once and kept in the run folder, so that a resumed run has the same rows and targets on any hardware.
_AUGMENTED, _TRAIN_LOGITS, _DEV_LOGITS = "augmented.jsonl", "teacher_train_logits.npz", "teacher_dev_logits.npz"


class TaskStageJob(TaskJob):
    """Distils a fine-tuned teacher on its own task."""

    config_class = TaskStageConfig
    config: TaskStageConfig
    teacher_scores: dict[str, float]  # on the dev set, once `stages_in` has run

    def __init__(self, distillation: Distillation, files: TaskFiles) -> None:
        self._distillation = distillation
        self.teacher = teacher = distillation.teacher
        self.overrides = distillation.recipe.overrides
        config = _checked_config(distillation, files.task)
        self.scores_its_start = config.intermediate.epochs > 0
        examples = config.task.read(files.train, files.options, labelled=True)
        # The teacher's task is not fitted, since a finished regression head predicts on the labels' own scale.
        was_trained_here = teacher.task and teacher.task.settings
        self._teacher_task = config.task if was_trained_here else config.task.adopted(examples)
        config = dataclasses.replace(config, task=self._teacher_task.fitted(examples))
        super().__init__(config, teacher.tokenizer, *files.with_dev(config.task, examples))

    @functools.cached_property
    def identity(self) -> Identity:
        return self._distillation.identity(self.data_record())

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """The stages without augmented examples, and with zeros for the teacher's logits."""
        outputs, is_per_token = len(self.config.task.labels), not isinstance(self.config.task, TextLevel)
        zeros = np.zeros((1, outputs) if is_per_token else outputs, np.float32)
        return self._stages(self.train, [zeros] * len(self.train.features.rows), [zeros] * len(self.dev.features.rows))

    def stages_in(self, run: RunFolder, mesh: Mesh) -> list[Stage]:
        hosts.from_leader(lambda: _forget_earlier_attempt(run))
        config, teacher = self.config, self.teacher
        batch_size = config.train.batch_size // config.train.least_accumulation
        predictor = Predictor(
            self._teacher_task, teacher.network, teacher.params, self.template, config.speed, mesh, batch_size
        )
        dev_logits = _teacher_logits(predictor, self.dev, run.path / _DEV_LOGITS)
        self.teacher_scores = self._score_teacher(dev_logits)
        train = self._augmented(mesh, run.path / _AUGMENTED) if config.augment.copies else self.train
        return self._stages(train, _teacher_logits(predictor, train, run.path / _TRAIN_LOGITS), dev_logits)

    def starting_params(self, wanted: Params) -> Params:
        return self._distillation.starting_params(self.config.objective, self.config.model, wanted)

    def _stages(self, train: Encoded, logits: Sequence[np.ndarray], dev_logits: Sequence[np.ndarray]) -> list[Stage]:
        config = self.config
        layers = [self._layers_stage(train)] if config.intermediate.epochs else []
        objective = functools.partial(
            TaskPredictions, config.task, config.model, dev=self.dev, temperature=config.objective.temperature
        )
        plain: Any = self.stage(objective, train, config.train, config.optimizer)
        predictions = dataclasses.replace(
            plain,
            feed=WithTeacherLogits(plain.feed, logits),
            heldout=lambda batch_size: WithTeacherLogits(plain.heldout(batch_size), dev_logits),
            first_step=layers[0].last_step if layers else 0,
        )
        return [*layers, predictions]

    def _layers_stage(self, train: Encoded) -> Stage:
        """Returns the stage that learns the teacher's layers. Its rate is constant, as in TinyBERT's code."""
        config = self.config
        student, teacher = as_bert(config.model, "The student"), as_bert(self.teacher.network, "The teacher")

        def objective(speed: SpeedConfig) -> TaskLayers:
            return TaskLayers(config.objective.matching(student, teacher, speed), config.objective.layer_weights)

        epochs = config.train.model_copy(update={"epochs": config.intermediate.epochs, "steps": None})
        rate = {"learning_rate": config.intermediate.learning_rate, "schedule": "constant", "warmup_fraction": 0}
        stage = self.stage(objective, train, epochs, config.optimizer.model_copy(update=rate))
        return dataclasses.replace(stage, frozen={"teacher": self.teacher.params})

    def _score_teacher(self, logits: Sequence[np.ndarray]) -> dict[str, float]:
        """Runs before any training: labels in another order than the teacher's would otherwise show only at the end."""
        task, (examples, features), seq_len = self._teacher_task, self.dev, self.template.seq_len
        scores = task.score(examples, task.decode(examples, features, logits))
        shown = ", ".join(f"{metric} {scores[metric]:.4f}" for metric in task.headline)
        console.say(f"The teacher scores {shown} on the dev set.")
        if task.warnings(scores) or scores.get("accuracy", 1) < scores.get("majority_accuracy", 0):
            console.warn(
                "That is no better than a constant answer. Check the teacher, and the labels' order and scale."
            )
        if features.counts.get("truncated") and usual_length(self.teacher, task) > seq_len:
            console.warn(f"The teacher also reads rows cut to {seq_len} tokens here, so it may do better alone.")
        return scores

    def _augmented(self, mesh: Mesh, file: Path) -> Encoded:
        """Returns the training examples followed by their variants."""
        config, examples = self.config, self.train.examples

        def make_variants() -> bytes:
            augmenter = Augmenter(config.augment, self._augmenting_model(), config.speed, mesh)
            variants = augmenter.variants(examples.rows, config.train.seed)
            lines = (json.dumps({"of": number, "texts": texts}, ensure_ascii=False) for number, texts in variants)
            return "".join(f"{line}\n" for line in lines).encode()

        lines = map(json.loads, _read_or_make(file, make_variants).splitlines())
        added = [examples.rows[line["of"]]._replace(texts=tuple(line["texts"])) for line in lines]
        console.say(f"Augmenting adds {len(added):,} rows to {len(examples.rows):,}. They are in {file}.")
        return self.encode_for_training(dataclasses.replace(examples, rows=examples.rows + added))

    def _augmenting_model(self) -> Weights:
        """Returns the masked language model that proposes words: the one named, or the general student's teacher."""
        init = self._distillation.init
        general_teacher = (init and init.run and init.run.manifest().get("teacher")) or {}
        if not (name := self.config.augment.model or general_teacher.get("name")):
            raise UserError("Augmenting needs a pretrained model in the text's language. Name one: augment.model=MODEL")
        model = open_weights(name)
        if not model.params.keys() & {"mlm_head", "generator", "lm_head"}:
            raise UserError(f"{name} cannot fill masks, so it cannot augment. Name another: augment.model=MODEL")
        return model


def _checked_config(distillation: Distillation, task_name: str) -> TaskStageConfig:
    task = task_of(distillation.teacher, task_name).for_another_model()
    sections = TaskStageConfig.sections_in(distillation.recipe.sections, task_name)
    config = TaskStageConfig.parse(distillation.completed(sections | {"task": task.model_dump()}))
    config.model.check_length(config.train.seq_len)
    distillation.check_length(config.train.seq_len)
    if config.intermediate.epochs:
        distillation.check_pair(config.objective, config.model)
    if len(config.task.labels) != len(task.labels):
        raise UserError(f"task.labels must name each of the teacher's {len(task.labels)} outputs.")
    if config.augment.copies and not isinstance(task, TextLevel):
        raise UserError("Only classification and regression are augmented. Use augment.copies=0.")
    if config.augment.model and not config.augment.copies:
        raise UserError("augment.model does nothing by itself. Add the number of variants, as in augment.copies=20.")
    return config


def _teacher_logits(teacher: Predictor, data: Encoded, file: Path) -> list[np.ndarray]:
    """Returns the teacher's logits for each row of `data`, from `file` if they have been computed before."""
    lengths = data.features.lengths

    def compute() -> bytes:
        console.say(f"Computing the teacher's logits for {len(lengths):,} rows.")
        found = teacher.logits(data)
        per_token = found[0].ndim == 2
        logits = np.vstack([row[:length] for row, length in zip(found, lengths, strict=True)] if per_token else found)
        np.savez(buffer := io.BytesIO(), logits=logits, lengths=lengths, per_token=per_token)
        return buffer.getvalue()

    with np.load(io.BytesIO(_read_or_make(file, compute))) as stored:
        if not np.array_equal(stored["lengths"], lengths):
            raise UserError(f"{file} was computed for other rows. Delete it, and it will be computed again.")
        return np.split(stored["logits"], np.cumsum(lengths)[:-1]) if stored["per_token"] else list(stored["logits"])


def _read_or_make(file: Path, make: Callable[[], bytes]) -> bytes:
    if hosts.from_leader(file.exists):
        return file.read_bytes()
    contents = make()
    hosts.from_leader(lambda: write_whole(file, contents))
    return contents


def _forget_earlier_attempt(run: RunFolder) -> None:
    """Deletes the files of an attempt that saved no checkpoint, since it may have had other settings."""
    if not run.has_checkpoint():
        for file in (_AUGMENTED, _TRAIN_LOGITS, _DEV_LOGITS):
            (run.path / file).unlink(missing_ok=True)
