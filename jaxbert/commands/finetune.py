"""`jaxbert finetune`: trains a model on a task with one seed or several, and reports each one's best checkpoint."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbert.config.recipes import Overrides
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.resuming import check_folder
from jaxbert.jobs.task_job import FinetuningJob, TaskFiles
from jaxbert.jobs.trainer import Trainer
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import Weights
from jaxbert.storage import PathLike, any_path
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import file_options


def finetune(
    model: PathLike,
    task: str,
    train: PathLike,
    dev: PathLike | None,
    out: PathLike,
    overrides: Overrides = (),
    *,
    text_field: str | Sequence[str] = (),
    label_field: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
    seeds: int = 1,
    config: PathLike | None = None,
    profile: bool = False,
) -> dict[str, Any]:
    """Fine-tunes a model on a task. The same call again resumes.

    Args:
        model: A run folder, RUN@STEP, RUN@best, a Hugging Face folder or a hub id.
        task: "classification", "multilabel", "regression", "tagging", "squad", "embedding", or one of GLUE's.
        train: The labelled examples to learn from.
        dev: Other labelled examples, which choose the best checkpoint. With None they are a tenth of `train`.
        out: The run folder. Each further seed trains into `out/seed-N`.
        overrides: Changes to the config, as "key=value" strings or as a mapping.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        label_field: The name of the label's column, if it is not obvious. "multilabel" takes one for each label too.
        encoding: The encoding of the files.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.
        seeds: How many seeds to train with.
        config: A YAML file of settings, which apply over the network's own recipe and under the overrides.
        profile: Whether to trace a few steps into the run's folder `profile`.

    Returns:
        The median of each metric over the seeds, their `spread`, and under `runs` each seed's best checkpoint.
    """
    hosts.join()
    options = file_options(text_field, label_field, encoding, skip_bad, task)
    files = TaskFiles.find(task, train, dev, options)
    return finetune_seeds(model, files, any_path(out), overrides, seeds, config, profile)


def finetune_seeds(
    model: PathLike | Weights,
    files: TaskFiles,
    out: Path,
    overrides: Overrides,
    seeds: int,
    config: PathLike | None = None,
    profile: bool = False,
) -> dict[str, Any]:
    """Does the work of `finetune`, for a model that may already be open."""
    if seeds < 1:
        raise UserError(f"--seeds must be 1 or more, not {seeds}.")
    job = resolve(config, overrides, files=files, init=model, run=RunFolder(out))
    assert isinstance(job, FinetuningJob)
    first = job.config.train.seed
    jobs = {seed: job.with_seed(seed) for seed in range(first, first + seeds)}
    folders = {seed: RunFolder(out / f"seed-{seed}" if seed > first else out) for seed in jobs}
    for seed in jobs:  # before any time is spent on the first
        check_folder(folders[seed], jobs[seed].config, job.identity)
    trainer, runs = Trainer(), []
    for seed in jobs:
        trainer.train(jobs[seed], folders[seed], profile and seed == first)
        runs.append({"seed": seed} | job.best_checkpoint(folders[seed]))
    return job.summary() | _over_seeds(job.config.task, runs) | {"runs": runs}


def _over_seeds(task: Task, runs: list[dict[str, Any]]) -> dict[str, Any]:
    values = {name: [run[name] for run in runs] for name, value in runs[0].items() if isinstance(value, float)}
    medians = {name: statistics.median(found) for name, found in values.items()}
    return medians | {"spread": {name: max(values[name]) - min(values[name]) for name in task.headline}}
