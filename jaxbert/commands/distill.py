"""`jaxbert distill`: trains a student to imitate a teacher, on plain text or on a task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbert import console
from jaxbert.commands.evaluate import score_heldout_text
from jaxbert.config.recipes import Overrides
from jaxbert.data.mixture import DataArgument
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.jobs.distillation import TextDistillationJob
from jaxbert.jobs.resolve import resolve
from jaxbert.jobs.speed_comparison import side_by_side
from jaxbert.jobs.task_job import TaskFiles
from jaxbert.jobs.trainer import Trainer, last_lines
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import open_weights
from jaxbert.storage import PathLike, any_path
from jaxbert.tasks.examples import file_options

_COMPARED_ROWS, _COMPARED_LENGTH = 128, 128  # the most held-out text on which teacher and student are compared


def distill(
    config: PathLike,
    teacher: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    data: DataArgument | None = None,
    task: str | None = None,
    train: PathLike | None = None,
    dev: PathLike | None = None,
    init: PathLike | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
    profile: bool = False,
) -> dict[str, Any]:
    """Trains a student, either on prepared text (`data`) or on a task. The same call again resumes.

    Args:
        config: A recipe's name, such as "tinybert/4-layer", or a YAML file.
        teacher: The MODEL to imitate: a pretrained one for `data`, and a fine-tuned one for `task`.
        out: The run folder.
        overrides: Changes to the config, as "key=value" strings or as a mapping.
        data: Text that was prepared with the teacher's tokenizer.
        task: The teacher's task, such as "classification" or "sst2".
        train: The task's examples to learn from.
        dev: Other labelled examples, which choose the best checkpoint.
        init: A student to go on from, such as the one that the general stage gave.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        label_field: The name of the label's column, if it is not obvious.
        encoding: The encoding of the task's files.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.
        profile: Whether to trace a few steps into the run's folder `profile`.

    Returns:
        The `teacher` and the `student`, each with its scores, `parameters` and `tokens_per_second`.
    """
    hosts.join()
    run, files = RunFolder(any_path(out)), None
    if data is None and task and train:
        options = file_options(text_field, label_field, encoding, skip_bad, task)
        files = TaskFiles.find(task, train, dev, options)
    elif data is None or task or train or dev or text_field or label_field:
        raise UserError("Give --data DATA to distil on plain text, or --task TASK --train FILE for a task.")
    job = resolve(config, overrides, data=data, files=files, init=init, teacher=teacher, run=run)
    Trainer().train(job, run, profile)
    return _compare_on_text(job, run) if isinstance(job, TextDistillationJob) else _compare_on_task(job, run)


def _compare_on_text(job: TextDistillationJob, run: RunFolder) -> dict[str, Any]:
    config, store = job.config, job.store
    models = {"teacher": job.teacher, "student": open_weights(run.path)}
    seq_len = min(_COMPARED_LENGTH, config.train.seq_len)
    compared = side_by_side(models, seq_len, config.speed)
    settings = {name: config.sections()[name] for name in ("mesh", "speed")}
    settings |= {"evaluation": {"rows": min(_COMPARED_ROWS, config.evaluation.rows)}, "train": {"seq_len": seq_len}}
    for name, model in models.items():
        if "mlm_head" in model.params and store and store.heldout:
            scores = score_heldout_text(model, store, settings)
            compared[name] |= {metric: scores[metric] for metric in ("masked_loss", "accuracy")}
    if "mlm_head" not in models["student"].params:
        console.say("This student has no head, so judge it by its held-out losses, or on a task.")
    return last_lines(job, run) | compared


def _compare_on_task(job: Any, run: RunFolder) -> dict[str, Any]:
    """Returns the student's results beside the teacher's. `job` is a TaskJob with `teacher` and `teacher_scores`."""
    best, usual_row = job.best_checkpoint(run), int(np.median(job.dev.features.lengths))
    compared = side_by_side(
        {"teacher": job.teacher, "student": open_weights(best["model"])}, usual_row, job.config.speed
    )
    for model, scores in (("teacher", job.teacher_scores), ("student", best)):
        compared[model] |= {metric: scores[metric] for metric in job.config.task.headline}
    return job.summary() | best | compared
