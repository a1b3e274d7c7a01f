"""`jaxbert glue`: compares several models on every GLUE task that a folder holds."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.commands.compare import Contender, check_models, contenders, device_settings, fine_tuned, model_names
from jaxbert.commands.predict import evaluate_task
from jaxbert.config.recipes import Overrides
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.runs.weights import open_weights
from jaxbert.storage import PathLike, any_path, local_path
from jaxbert.tasks import TASKS, task_defaults
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.examples import FileOptions
from jaxbert.tasks.glue import GLUE


def glue(
    models: PathLike | Sequence[PathLike],
    tasks_dir: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    seeds: int = 1,
    skip_bad: bool = False,
    untrained: bool = False,
) -> list[dict[str, Any]]:
    """Fine-tunes each model on each GLUE task in a folder. The same call again resumes.

    Args:
        models: One MODEL or several, such as the checkpoints of a run.
        tasks_dir: The folder that holds CoLA, SST-2 and the others, in their official layouts.
        out: The folder in which each run gets a folder.
        overrides: Changes to every run's config, as "key=value" strings or as a mapping.
        seeds: How many seeds to train with.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.
        untrained: Whether to add a row for each network untrained, as `compare` does.

    Returns:
        A row for each model: its `scores` on the dev sets, their `mean`, and under `tasks` what `finetune` returned,
        with the 95% `interval` of the mean over the seeds.
    """
    hosts.join()
    options = FileOptions(skip_bad=skip_bad)
    folders = task_folders(local_path(tasks_dir))
    names = model_names(models)
    # Every file and model is checked before hours are spent on the first.
    for name, folder in folders.items():
        task = TASKS[name].parse("task", task_defaults(name))
        for file in ("train.tsv", *GLUE[name].dev_files):
            examples = task.read(folder / file, options, labelled=True)
            if isinstance(task, Classification):
                task.label_ids(examples)
    check_models(names, next(iter(folders)), overrides)
    chosen = contenders(names, with_controls=untrained)
    return [_row(contender, folders, options, any_path(out), overrides, seeds) for contender in chosen]


def task_folders(root: Path) -> dict[str, Path]:
    """Returns the folder of each GLUE task that `root` holds, by the task's name."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the one that holds CoLA, SST-2 and the others.")
    present = {re.sub("[-_]", "", folder.name.lower()): folder for folder in root.iterdir() if folder.is_dir()}
    found = {name: present[name] for name in GLUE if name in present}
    if not found:
        raise UserError(f"{root} has no folder of a GLUE task: {', '.join(entry.folder for entry in GLUE.values())}.")
    if absent := [entry.folder for name, entry in GLUE.items() if name not in found]:
        console.say(f"Not in {root}, and so not in the mean: {', '.join(absent)}.")
    return found


def _row(
    contender: Contender, folders: dict[str, Path], options: FileOptions, out: Path, overrides: Overrides, seeds: int
) -> dict[str, Any]:
    results, scores = {}, {}
    for name, folder in folders.items():
        console.say(f"\n{contender.label} on {GLUE[name].folder}")
        dev, *others = (folder / file for file in GLUE[name].dev_files)
        files = TaskFiles(name, folder / "train.tsv", dev, options)
        _, estimate, result = fine_tuned(contender.weights, files, contender.folder(out) / name, overrides, seeds)
        by_file = [
            result["runs"],
            *([_rescored(run["model"], other, options, overrides) for run in result["runs"]] for other in others),
        ]
        medians = [
            statistics.median(statistics.mean(run[m] for m in GLUE[name].metrics) for run in runs) for runs in by_file
        ]
        by_dev_file = dict(zip(GLUE[name].dev_files, medians, strict=True))
        results[name] = result | {"by_dev_file": by_dev_file, "interval": estimate.interval()}
        scores[name] = statistics.mean(medians)
    return {"model": contender.label, "scores": scores, "mean": statistics.mean(scores.values()), "tasks": results}


def _rescored(model: str, dev: Path, options: FileOptions, overrides: Overrides) -> dict[str, Any]:
    return evaluate_task(open_weights(model), None, dev, options, device_settings(overrides))
