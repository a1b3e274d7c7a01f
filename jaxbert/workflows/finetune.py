"""`jaxbert finetune`: train a model on a task with one seed or several, and report each one's best checkpoint."""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, local_path
from jaxbert.models.network import Params
from jaxbert.runs.folder import RunFolder
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.tasks import task_name
from jaxbert.tasks.base import Task
from jaxbert.tasks.batches import ShuffledBatches, bucket_lengths
from jaxbert.tasks.examples import Examples, FileOptions, file_options
from jaxbert.tasks.features import Template
from jaxbert.tasks.fine_tuning import FineTuning
from jaxbert.tasks.predictor import encoded, in_order
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.evaluation import Evaluator
from jaxbert.training.loop import Course
from jaxbert.training.mesh import Mesh
from jaxbert.training.step import TrainStep
from jaxbert.workflows import training
from jaxbert.workflows.config_files import Overrides
from jaxbert.workflows.finetune_config import FinetuneConfig, finetune_config
from jaxbert.workflows.origin import record_of, say_what_is_taken
from jaxbert.workflows.resuming import Identity, check_folder, claimed


def finetune(
    model: PathLike,
    task: str,
    train: PathLike,
    dev: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    text_field: str | Sequence[str] = (),
    label_field: str | None = None,
    encoding: str = "utf-8",
    seeds: int = 1,
) -> dict[str, Any]:
    """Fine-tunes into the run folder `out`, and each further seed into `out/seed-N`. The same call again resumes.

    Returns the median of each metric over the seeds, their `spread`, and under `runs` each seed's best checkpoint.
    """
    files = local_path(train), local_path(dev), file_options(text_field, label_field, encoding)
    name = task_name(task)
    return finetune_weights(open_weights(model), name, *files, local_path(out), overrides, seeds)


def finetune_weights(
    weights: Weights,
    task: str,
    train: Path,
    dev: Path,
    options: FileOptions,
    out: Path,
    overrides: Overrides,
    seeds: int,
) -> dict[str, Any]:
    if seeds < 1:
        raise UserError(f"--seeds must be 1 or more, not {seeds}.")
    settings = finetune_config(weights, task, overrides)
    weights.warn_of_untrained_positions(settings.train.seq_len)
    examples = settings.task.read(train, options, labelled=True)
    fitted = settings.task.fitted(examples)
    continued = fitted.continuing(weights.task) if weights.task else None
    settings = dataclasses.replace(settings, task=continued or fitted)
    job = _Job(weights, settings, examples, fitted.read(dev, options, labelled=True), keeps_head=continued is not None)

    first = settings.train.seed
    folders = {seed: RunFolder(out / f"seed-{seed}" if seed > first else out) for seed in range(first, first + seeds)}
    for seed, run in folders.items():
        check_folder(run, job.settings_for(seed), job.identity)
    runs = [job.run(run, seed, overrides) for seed, run in folders.items()]
    return (
        {"task": task, "examples": len(job.dev.examples.rows)}
        | _over_seeds(settings.task, runs)
        | {"runs": runs, "train_counts": job.train.counts, "dev_counts": job.dev.counts}
    )


class _Job:
    """What the seeds share: the rows, and the compiled steps."""

    def __init__(
        self, weights: Weights, settings: FinetuneConfig, train: Examples, dev: Examples, keeps_head: bool
    ) -> None:
        self._weights, self._settings, self._keeps_head = weights, settings, keeps_head
        task, network, batches = settings.task, settings.model, settings.train
        mesh = Mesh(settings.mesh)
        mesh.check_batch(batches.batch_size, batches.accumulation)
        self._template = Template(weights.tokenizer, batches.seq_len, network.num_segments)
        self.train = encoded(task, train, self._template, for_training=True)
        self.dev = encoded(task, dev, self._template)
        if not (rows := len(self.train.features.rows)):
            raise UserError(f"No example of {train.source} can be trained on. See the warnings above.")
        data = {"path": f"{train.source} and {dev.source}", "fingerprint": train.fingerprint() + dev.fingerprint()}
        counts = {"examples": len(train.rows), "dev_examples": len(dev.rows)}
        self.identity = Identity(
            "finetune", f"finetune/{network.architecture}", data | counts, record_of(weights), weights.tokenizer
        )

        steps_per_epoch = -(-rows // batches.batch_size)
        self._steps = batches.in_steps(steps_per_epoch)
        self._save_every = settings.checkpoint.every or steps_per_epoch
        flops = network.flops_per_token(batches.seq_len, 0) * self._steps.steps / steps_per_epoch
        self._lengths = bucket_lengths(self.train.features.lengths, batches.seq_len, batches.buckets, flops)
        objective = FineTuning(task, network, settings.speed, self.dev)
        self._step = TrainStep(objective, self._steps, settings.optimizer, mesh)
        heldout = in_order(self.dev, self._template, network, batches.batch_size // batches.accumulation)
        self._evaluate = functools.partial(Evaluator(objective, mesh), heldout=heldout)
        fill = self.train.features.lengths.sum() / self._lengths.sum()
        console.say(
            f"{self._step.parameter_count:,} parameters on {mesh}: {self._steps.steps:,} steps of "
            f"{batches.batch_size:,} rows at a rate of {settings.optimizer.learning_rate:g}. {rows:,} rows fill "
            f"{fill:.0%} of lengths {sorted({*self._lengths.tolist()})}."
        )

    def settings_for(self, seed: int) -> FinetuneConfig:
        train = self._settings.train
        return dataclasses.replace(self._settings, train=train.parse("train", train.model_dump() | {"seed": seed}))

    def run(self, run: RunFolder, seed: int, overrides: Overrides) -> dict[str, Any]:
        steps = self._steps.model_copy(update={"seed": seed})
        feed = ShuffledBatches(self.train.features, self._lengths, steps.batch_size, self._template.pad_id, seed)
        course = Course(self._step, feed, steps, self._evaluate, self._save_every)
        with claimed(run, self.settings_for(seed), self.identity, overrides) as settings:
            training.train(run, course, settings.checkpoint.model_copy(update={"every": self._save_every}), self._given)
        with contextlib.closing(Checkpoints(run.checkpoints)) as checkpoints:
            best = checkpoints.best_step()
            assert best is not None
            scores = checkpoints.read_progress(best)["heldout"]
        del scores["task_loss"]  # the same as `loss`
        concerns = self._settings.task.concerns(scores)
        for concern in concerns:
            console.warn(f"Seed {seed} has failed. {concern} Try more epochs, another rate or another seed.")
        return {"seed": seed, "model": f"{run.path}@best", "step": best, **scores, "failed": bool(concerns)}

    def _given(self) -> Params:
        params = {part: tree for part, tree in self._weights.params.items() if part != "task_head" or self._keeps_head}
        parts = self._step.shardings.params
        say_what_is_taken(self._weights, [part for part in parts if part in params], parts)
        return {part: params[part] for part in parts if part in params}


def _over_seeds(task: Task, runs: list[dict[str, Any]]) -> dict[str, Any]:
    values = {name: [run[name] for run in runs] for name, value in runs[0].items() if isinstance(value, float)}
    medians = {name: statistics.median(found) for name, found in values.items()}
    return medians | {"spread": {name: max(values[name]) - min(values[name]) for name in task.headline}}
