"""`jaxbert compare`: several models on one task, beside their networks untrained, with intervals."""

import dataclasses
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbert import console
from jaxbert.commands.finetune import finetune_seeds
from jaxbert.commands.predict import task_settings
from jaxbert.commands.yardsticks import outcomes_of, read_yardstick
from jaxbert.config.recipes import EDITION, Overrides, edition_for, read_overrides
from jaxbert.config.task_config import finetune_config
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.mesh import Mesh
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.task_model import predictor_for
from jaxbert.runs.untrained import controls_for
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.scoring.intervals import Estimate
from jaxbert.scoring.pairs import Positives
from jaxbert.scoring.yardstick import Yardstick
from jaxbert.storage import PathLike, any_path, digest
from jaxbert.tasks.embedding import Embedding
from jaxbert.tasks.examples import file_options


class Contender(NamedTuple):
    """One row of a comparison."""

    label: str
    weights: Weights
    controls: tuple[str, ...]  # the labels of the rows that have the same network untrained
    fingerprint: str  # which tells it from another row of the same name

    def folder(self, out: Path) -> Path:
        """Returns where its runs go. That is named after the weights, so a run that has trained on gets a new one."""
        return out / (re.sub(r"[^\w.@-]", "_", Path(self.label).name) + f"-{self.fingerprint[:8]}")


class Scored(NamedTuple):
    """Holds what one contender scored on one task."""

    metrics: tuple[str, ...]  # whose mean is the score
    estimate: Estimate
    details: dict[str, Any]


def compare(
    models: PathLike | Sequence[PathLike],
    task: str,
    train: PathLike | None,
    dev: PathLike | None,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    text_field: str | Sequence[str] = (),
    label_field: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
    seeds: int = 3,
) -> list[dict[str, Any]]:
    """Fine-tunes each model, and each of their networks untrained, on one task. The same call again resumes.

    Args:
        models: One MODEL or several, such as the checkpoints of a run.
        task: Any task of `finetune`. "minimal-pairs", "similarity" and "retrieval" score the models as they are.
        train: The labelled examples to learn from, or None for a task that trains nothing.
        dev: The examples to score. With None they are a tenth of `train`.
        out: The folder in which each fine-tuning gets a folder.
        overrides: Changes to every run's config, as "key=value" strings or as a mapping.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        label_field: The name of the label's column, if it is not obvious.
        encoding: The encoding of the files.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.
        seeds: How many seeds to fine-tune with.

    Returns:
        A row for each `model`, and then for each that is `untrained`. A row has the `score`, which is the mean over the
        seeds and the chief `metrics`, and its 95% `interval`; its `gain` over its best `control`, and the
        `gain_interval`; and as `details` what `finetune` returned.
    """
    hosts.join()
    options, names = file_options(text_field, label_field, encoding, skip_bad, task), model_names(models)
    if train is None and dev is not None and (yardstick := read_yardstick(task, dev, options, overrides)):
        return _table(names, lambda contender: _as_it_is(contender.weights, yardstick, overrides))
    if train is None or out is None:
        raise UserError(
            "Give --train FILE and --out DIR to fine-tune each model, or --dev for a task that trains nothing."
        )
    files, folder = TaskFiles.find(task, train, dev, options), any_path(out)
    check_models(names, files.task, overrides)
    return _table(names, lambda it: fine_tuned(it.weights, files, it.folder(folder), overrides, seeds))


def model_names(models: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """Returns one MODEL or several as a list."""
    names = list(models) if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    if not names:
        raise UserError("Name one MODEL or more.")
    return names


def check_models(names: Sequence[PathLike], task: str, overrides: Overrides) -> None:
    """Opens the later models, so that none is refused after hours have been spent on the first."""
    for name in names[1:]:
        finetune_config(open_weights(name), task, overrides)


def contenders(names: Sequence[PathLike], with_controls: bool = True) -> Iterator[Contender]:
    """Yields each model, and after it its untrained controls, but for those that an earlier model had too."""
    labels: dict[tuple[Any, ...], str] = {}
    for name in names:
        weights = open_weights(name)
        starts = controls_for(weights) if with_controls else []
        # Equal weights are not enough: the network's dropout, for one, changes how they are fine-tuned.
        by_key = {(it.fingerprint, repr(it.network), it.tokenizer.fingerprint, it.embedder): it for it in starts}
        new = [start for key, start in by_key.items() if key not in labels]
        controls = tuple(labels.setdefault(key, start.name) for key, start in by_key.items())
        label = f"{weights.run.path}@{weights.step}" if weights.run else weights.name
        yield Contender(label, weights, controls, weights.fingerprint)
        yield from (Contender(start.name, start, (), digest(start.fingerprint + start.name)) for start in new)


def fine_tuned(weights: Weights, files: TaskFiles, out: Path, overrides: Overrides, seeds: int) -> Scored:
    """Fine-tunes a model with each seed, and returns the estimate from their best checkpoints."""
    if edition_for(RunFolder(out)) < EDITION:
        console.warn(
            f"{out} began with earlier defaults and keeps them, so it may not compare with runs that begin now. For "
            "the same settings throughout, use a new --out."
        )
    result = finetune_seeds(weights, files, out, overrides, seeds)
    metrics = [_metric_of(run["model"], files, overrides) for run in result["runs"]]
    return Scored(tuple(result["spread"]), Estimate.of(metrics, result["examples"]), result)


def device_settings(overrides: Overrides) -> Overrides:
    """Returns those of a fine-tuning's overrides that scoring its result takes too."""
    return {name: section for name, section in read_overrides(overrides).items() if name in ("mesh", "speed")}


def _metric_of(model: str, files: TaskFiles, overrides: Overrides) -> Callable[[np.ndarray], float]:
    """Returns a function that scores a fine-tuned model on the dev examples with the given numbers."""
    weights = open_weights(model)
    if weights.run and weights.embedder:
        yardstick = Positives(files.dev_examples(Embedding.parse("task", weights.run.config()["task"])))
        return _metric_on(yardstick, outcomes_of(weights, yardstick, device_settings(overrides)))
    task, batch, mesh, speed = task_settings(weights, None, device_settings(overrides))
    examples = files.dev_examples(task)
    predictions, _ = predictor_for(weights, task, batch, Mesh(mesh), speed)(examples)

    def metric(numbers: np.ndarray) -> float:
        chosen = dataclasses.replace(examples, rows=[examples.rows[number] for number in numbers])
        return task.chief_score(task.score(chosen, [predictions[number] for number in numbers]))

    return metric


def _as_it_is(weights: Weights, yardstick: Yardstick, overrides: Overrides) -> Scored:
    outcomes = outcomes_of(weights, yardstick, overrides)
    details = yardstick.score(outcomes, np.arange(len(outcomes)))
    return Scored(yardstick.headline, Estimate.of([_metric_on(yardstick, outcomes)], len(outcomes)), details)


def _metric_on(yardstick: Yardstick, outcomes: np.ndarray) -> Callable[[np.ndarray], float]:
    return lambda numbers: statistics.mean(map(yardstick.score(outcomes, numbers).__getitem__, yardstick.headline))


def _table(names: Sequence[PathLike], score: Callable[[Contender], Scored]) -> list[dict[str, Any]]:
    found, controls = {}, {}
    for contender in contenders(names):
        console.say(f"\n{contender.label}")
        found[contender.label], controls[contender.label] = score(contender), contender.controls

    def row(label: str) -> dict[str, Any]:
        metrics, estimate, details = found[label]
        control = max(controls[label], key=lambda control: found[control].estimate.mean, default=None)
        gain = estimate.minus(found[control].estimate) if control else None
        return {
            "model": label,
            "untrained": control is None,
            "metrics": list(metrics),
            "score": estimate.mean,
            "interval": estimate.interval(),
            "control": control,
            "gain": gain and gain.mean,
            "gain_interval": gain and gain.interval(),
            "details": details,
        }

    return sorted(map(row, found), key=lambda row: row["untrained"])
