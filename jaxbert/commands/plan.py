"""`jaxbert plan`: finds settings that fit some hardware, and what the run will cost there."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import loky

from jaxbert.config.recipes import Overrides
from jaxbert.data.mixture import DataArgument
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.chips import Hardware
from jaxbert.jobs.job import Job
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.planning import fitting
from jaxbert.planning.planned_run import PlannedRun
from jaxbert.planning.result import Budget
from jaxbert.planning.timing import time_here
from jaxbert.storage import PathLike
from jaxbert.tasks.examples import file_options

HERE = "here"
_FAMILY_RECIPE = "finetune"  # stands for the recipe of whichever network --init has


def plan(
    config: PathLike,
    hardware: str,
    overrides: Overrides = (),
    *,
    data: DataArgument | None = None,
    teacher: PathLike | None = None,
    utilisation: float | None = None,
    hours: float | None = None,
    tokens: float | str | None = None,
    init: PathLike | None = None,
    task: str | None = None,
    train: PathLike | None = None,
    dev: PathLike | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Plans a run of `pretrain`, `distill` or `finetune`, without training it.

    Args:
        config: A recipe's name or a YAML file. "finetune" stands for the fine-tuning recipe of `init`.
        hardware: A name such as "h100-8" or "v5e-256", which need not be at hand. Or "here", to time a few settings on
            this machine's devices.
        overrides: Changes to the config. The plan keeps any mesh axis, accumulation or speed setting among them.
        data: The prepared text, which gives the vocabulary's size and the number of epochs.
        teacher: The MODEL that a student learns from. The default has the shape of BERT-base.
        utilisation: The share of the chips' peak rate to assume, as far as the step's ceiling allows it. The default is
            0.4, or less for a step whose ceiling is low.
        hours: A time to fill. The plan then gives the number of steps that fit in it.
        tokens: A number of tokens to train on, such as 1e10 or "10B", in place of `hours`.
        init: The MODEL to continue or to fine-tune.
        task: The task, as for `finetune`. It needs `train` and `dev`.
        train: The task's examples to learn from.
        dev: The task's examples to score.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        label_field: The name of the label's column, if it is not obvious.
        encoding: The encoding of the task's files.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.

    Returns:
        Whether the run `fits`, the `overrides` for that, and its `parameters`, `memory_gib`, `steps`, `tokens`,
        `flops`, `utilisation`, `seconds` and `epochs`. `phases` has the figures of each row length, and `method` and
        `notes` say how they were found. With "here" there are also the measured `tokens_per_second` and the `trials`.
    """
    budget, files = Budget.of(hours, tokens), None
    if utilisation is not None and not 0 < utilisation <= 1:
        raise UserError(f"--utilisation is a share of the peak rate, such as 0.4, and not {utilisation:g}.")
    if task and train:
        files = TaskFiles.find(task, train, dev, file_options(text_field, label_field, encoding, skip_bad, task))
    elif task or train or dev or config == _FAMILY_RECIPE:
        raise UserError("To plan a run on a task, give --init MODEL --task TASK --train FILE.")
    recipe = None if config == _FAMILY_RECIPE and teacher is None else config
    job = functools.partial(resolve, recipe, overrides, data=data, files=files, init=init, teacher=teacher)
    if hardware.lower() == HERE:
        if utilisation is not None:
            raise UserError("--hardware here measures the utilisation. Leave --utilisation out.")
        hosts.join()
        return time_here(_planned(job, budget), budget)
    # A process of its own, since the compilers for other hardware read their settings when JAX starts.
    target, pool = Hardware.parse(hardware), loky.ProcessPoolExecutor(1, env=fitting.environment())
    try:
        return pool.submit(_fit, job, target, budget, utilisation).result()
    finally:
        pool.shutdown(kill_workers=True)


def _planned(job: Callable[[], Job], budget: Budget) -> PlannedRun:
    budget.check(run := PlannedRun(job()))
    return run


def _fit(job: Callable[[], Job], hardware: Hardware, budget: Budget, utilisation: float | None) -> dict[str, Any]:
    return fitting.Fitting(_planned(job, budget), hardware).result(budget, utilisation)
