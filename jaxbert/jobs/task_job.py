"""Jobs that train on a task's labelled examples, and fine-tuning in particular."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxbert import console
from jaxbert.config.recipes import Overrides, read_overrides
from jaxbert.config.task_config import EpochsConfig, FinetuneConfig, family_recipe, finetune_config
from jaxbert.errors import UserError, suggestion
from jaxbert.jobs.job import Job
from jaxbert.jobs.resuming import Identity
from jaxbert.jobs.starting_model import record_of, say_what_is_taken
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.runs import samples
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import Weights
from jaxbert.storage import PathLike
from jaxbert.tasks import task_name
from jaxbert.tasks.base import Task
from jaxbert.tasks.batches import ShuffledBatches, bucket_lengths
from jaxbert.tasks.contrastive import objective_for
from jaxbert.tasks.examples import Examples, FileOptions
from jaxbert.tasks.features import Template
from jaxbert.tasks.holding_out import split_off_dev
from jaxbert.tasks.objective import Encoded
from jaxbert.tasks.predictor import encoded, in_order
from jaxbert.tasks.report import report_leaks, report_lost_text
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV, TRAIN
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.objective import Objective
from jaxbert.training.optimizers import OptimizerConfig
from jaxbert.training.stage import Stage


class TaskFiles(NamedTuple):
    """Names a task, its training and dev examples, and how to read them."""

    task: str
    train: Path
    dev: Path | None  # without one, a part of the training examples is the dev set
    options: FileOptions = FileOptions()

    @classmethod
    def find(cls, task: str, train: PathLike, dev: PathLike | None, options: FileOptions) -> Self:
        """Finds the files that a command's `--train` and `--dev` name. A whole data set gives its usual splits."""
        return cls(task_name(task), find_table(train, TRAIN), None if dev is None else find_table(dev, DEV), options)

    def with_dev(self, task: Task, examples: Examples) -> tuple[Examples, Examples]:
        """Returns the examples to train on and the dev set, given those of the training file."""
        if self.dev is None:
            return split_off_dev(task, examples)
        return examples, task.read(self.dev, self.options, labelled=True)

    def dev_examples(self, task: Task) -> Examples:
        """Returns the dev set alone."""
        if self.dev is None:
            return split_off_dev(task, task.read(self.train, self.options, labelled=True))[1]
        return task.read(self.dev, self.options, labelled=True)


class TaskJob(Job):
    """Trains on a task's examples, and scores every checkpoint on its dev set."""

    config: FinetuneConfig

    def __init__(self, config: FinetuneConfig, tokenizer: Tokenizer, train: Examples, dev: Examples) -> None:
        self.config = config
        self.template = Template(tokenizer, config.train.seq_len)
        self.train = self.encode_for_training(train)
        self.dev = encoded(config.task, dev, self.template)
        self._lost_text = report_lost_text(config.task, tokenizer, train, dev)
        self._leaked_examples = report_leaks(train, dev)
        _check_best_by(config.task, self.dev)

    def encode_for_training(self, examples: Examples) -> Encoded:
        """Returns the examples as rows of tokens. Raises a UserError if none of them can be trained on."""
        data = encoded(self.config.task, examples, self.template, for_training=True)
        if not data.features.rows:
            raise UserError(f"No example of {examples.source} can be trained on. See the warnings above.")
        return data

    def stage(
        self,
        objective: Callable[[SpeedConfig], Objective],
        data: Encoded,
        epochs: EpochsConfig,
        optimizer: OptimizerConfig,
    ) -> Stage:
        """Returns a stage that trains on `data`, in batches of rows of similar length."""
        features = data.features
        steps_per_epoch = -(-len(features.rows) // epochs.batch_size)
        train = epochs.in_steps(steps_per_epoch)
        flops = objective(self.config.speed).flops_per_token(train.seq_len) * train.steps / steps_per_epoch
        lengths = bucket_lengths(features.lengths, train.seq_len, epochs.buckets, flops)
        feed = ShuffledBatches(features, lengths, train.batch_size, self.template.pad_id, train.seed)
        heldout = functools.cache(functools.partial(in_order, self.dev, self.template, self.config.model))
        description = (
            f"{train.steps:,} steps of {train.batch_size:,} rows at a rate of {optimizer.learning_rate:g}, with "
            f"dropout {self.config.model.dropout:g} ({self.config.model.attention_dropout:g} in attention). "
            f"{len(lengths):,} rows fill {features.lengths.sum() / lengths.sum():.0%} of lengths "
            f"{sorted({*lengths.tolist()})}."
        )
        return Stage(
            objective, feed, heldout, train, optimizer, self.config.checkpoint.every or steps_per_epoch, description
        )

    def data_record(self) -> dict[str, Any]:
        """Returns what run.json keeps about the examples."""
        train, dev = self.train.examples, self.dev.examples
        return {
            "path": f"{train.source} and {dev.source}",
            "fingerprint": train.fingerprint() + dev.fingerprint(),
            "examples": len(train.rows),
            "dev_examples": len(dev.rows),
        } | samples.of_task(dev)

    def summary(self) -> dict[str, Any]:
        """Returns what a command's result says about the task and its examples."""
        return {
            **self._lost_text,
            "task": self.config.task.name,
            "examples": len(self.dev.examples.rows),
            "leaked_examples": self._leaked_examples,
            "train_counts": self.train.counts,
            "dev_counts": self.dev.counts,
        }

    def best_checkpoint(self, run: RunFolder) -> dict[str, Any]:
        """Returns the name and the dev scores of a finished run's best checkpoint. Warns if it has learned nothing."""
        checkpoints = Checkpoints(run.checkpoints)
        best = checkpoints.best_step()
        assert best is not None
        progress = checkpoints.read_progress(best)
        scores = progress["heldout"] | progress.get("details", {})
        warnings = self.config.task.warnings(scores)
        for warning in warnings:
            console.warn(f"{run.path} has failed. {warning} Try more epochs, another rate or another seed.")
        return {"model": f"{run.path}@best", "step": best, **scores, "failed": bool(warnings)}


def _check_best_by(task: Task, dev: Encoded) -> None:
    """Refuses a metric that the task lacks before any training, by scoring outputs that are all alike."""
    if task.best_by is None:
        return
    examples, features = dev
    outputs = [task.blank_outputs(features, number) for number in range(len(features.rows))]
    metrics = {"loss", *task.score(examples, task.decode(examples, features, outputs))}
    if task.best_by not in metrics:
        raise UserError(f"task.best_by={task.best_by} is no metric of {task.name}. {suggestion(task.best_by, metrics)}")


class FinetuningJob(TaskJob):
    """Trains a model and a task head on the task's labels."""

    scores_its_start = False

    def __init__(
        self, model: Weights, files: TaskFiles, overrides: Overrides, recipe: PathLike | None, edition: int
    ) -> None:
        self._model = model
        self._edition = edition
        self._recipe_name = family_recipe(model.network) if recipe is None else str(recipe)
        self.overrides = read_overrides(overrides)
        config = finetune_config(model, files.task, overrides, recipe, edition)
        model.warn_of_untrained_positions(config.train.seq_len)
        examples = config.task.read(files.train, files.options, labelled=True)
        task = config.task.fitted(examples)
        continued = task.continuing(model.task) if model.task else None
        self._keeps_the_head = continued is not None
        config = dataclasses.replace(config, task=continued or task)
        super().__init__(config, model.tokenizer, *files.with_dev(task, examples))

    @functools.cached_property
    def identity(self) -> Identity:
        model, data = self._model, self.data_record()
        return Identity("finetune", self._recipe_name, data, record_of(model), model.tokenizer, edition=self._edition)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        config = self.config
        bias = config.task.starting_bias(self.train.features)
        objective = functools.partial(objective_for, config.task, config.model, dev=self.dev, starting_bias=bias)
        return [self.stage(objective, self.train, config.train, config.optimizer)]

    def starting_params(self, wanted: Params) -> Params:
        params = self._model.params
        taken = [part for part in wanted if part in params and (self._keeps_the_head or part != "task_head")]
        say_what_is_taken(self._model, taken, wanted)
        return {part: params[part] for part in taken}

    def with_seed(self, seed: int) -> Self:
        """Returns the same job with another seed. It shares the encoded examples."""
        job, train = copy.copy(self), self.config.train
        job.config = dataclasses.replace(self.config, train=train.parse("train", train.model_dump() | {"seed": seed}))
        vars(job).pop("stages", None)
        return job
