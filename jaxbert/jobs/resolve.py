"""Turns a training command's arguments into a job. Every command that trains, plans or inspects comes through here."""

from jaxbert.config.recipes import Overrides, Recipe, edition_for, merged, read_overrides
from jaxbert.data.mixture import DataArgument, open_data
from jaxbert.data.store import Data
from jaxbert.errors import UserError
from jaxbert.jobs.branching import Branch
from jaxbert.jobs.distillation import (
    Distillation,
    JobWithoutTeacher,
    TextDistillationJob,
    distillation_method,
    needs_a_teacher,
)
from jaxbert.jobs.job import Job
from jaxbert.jobs.starting_model import StartingModel
from jaxbert.jobs.task_job import FinetuningJob, TaskFiles
from jaxbert.jobs.text_job import PretrainingJob, TextJob
from jaxbert.runs.run_folder import RunFolder, Sections
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.storage import PathLike
from jaxbert.tasks import TASKS


def resolve(
    config: PathLike | None,
    overrides: Overrides = (),
    *,
    data: DataArgument | Data | None = None,
    files: TaskFiles | None = None,
    init: PathLike | Weights | None = None,
    teacher: PathLike | None = None,
    branch_from: PathLike | None = None,
    run: RunFolder | None = None,
    new_vocabulary: bool = False,
) -> Job:
    """Returns the job that the arguments describe, or raises a UserError that says why they describe none.

    Args:
        config: A recipe's name or a YAML file. Fine-tuning needs none, since each network has a recipe of its own.
        overrides: Changes to the recipe.
        data: The prepared text to train on. A job with neither text nor `files` can only be planned.
        files: The task to train on, in place of text.
        init: The model to start from. Fine-tuning also takes one that is already open.
        teacher: The model to learn from, which makes the job a distillation.
        branch_from: The RUN@STEP to go on from, with its optimizer's state.
        run: The folder that the job will be trained into. If it holds a run already, the job resumes that.
        new_vocabulary: Whether `init` may be moved to the store's tokenizer.
    """
    if files and data is not None:
        raise UserError("Give --data DATA for plain text, or --task TASK --train FILE, but not both.")
    if files:
        as_begun = _task_as_begun(files.task, run) if run else {}
        try:
            return _on_a_task(config, merged(as_begun, read_overrides(overrides)), files, init, teacher, run)
        except UserError as error:
            if not (run and as_begun):
                raise
            raise UserError(
                f"{error}\n{run.path} already holds a run, so its columns and labels were expected. For other data, "
                "choose another --out."
            ) from error
    assert config is not None and not isinstance(init, Weights)
    recipe = Recipe.read(config, overrides)
    if run and branch_from is None:
        recipe = recipe.as_begun_by(run)
    store = data if data is None or isinstance(data, Data) else open_data(data)
    if new_vocabulary and init is None:
        raise UserError("--new-vocabulary moves a trained model to the store's tokenizer. Name one with --init MODEL.")
    return _on_text(recipe, store, init, teacher, branch_from, run, new_vocabulary)


def _on_a_task(
    config: PathLike | None,
    overrides: Overrides,
    files: TaskFiles,
    init: PathLike | Weights | None,
    teacher: PathLike | None,
    run: RunFolder | None,
) -> Job:
    if teacher is None:
        if init is None:
            raise UserError("Fine-tuning starts from a model. Name one with --init MODEL.")
        model = init if isinstance(init, Weights) else open_weights(init)
        return FinetuningJob(model, files, overrides, config, edition_for(run))
    assert config is not None and not isinstance(init, Weights)
    recipe = Recipe.read(config, overrides)
    distillation = Distillation(recipe.as_begun_by(run) if run else recipe, teacher, init)
    if not (task_job := distillation.method.task_job()):
        raise UserError(
            f"{recipe.name} has no task stage. Use `jaxbert finetune` on this student, or a tinybert recipe."
        )
    return task_job(distillation, files)


def _task_as_begun(name: str, run: RunFolder) -> Sections:
    """Returns the settings that a run under way found in its files, and those whose defaults have since changed."""
    recorded = run.config().get("task", {}) if run.exists() and run.has_checkpoint() else {}
    if recorded.get("name") != name:
        return {}
    task = TASKS[name].parse("task", recorded)
    return {"task": task.model_dump(include={*task.newer_defaults, *task.found_by_training})}


def _on_text(
    recipe: Recipe,
    store: Data | None,
    init: PathLike | None,
    teacher: PathLike | None,
    branch_from: PathLike | None,
    run: RunFolder | None,
    new_vocabulary: bool,
) -> TextJob:
    if recipe.is_for_finetuning:
        raise UserError(
            f"{recipe.name} is a recipe for fine-tuning. Use `jaxbert finetune MODEL`, or plan it with "
            "--init MODEL --task TASK --train FILE."
        )
    if teacher is not None:
        return TextDistillationJob(Distillation(recipe, teacher, init), store)
    if method := distillation_method(recipe):
        if run or init is not None:
            raise needs_a_teacher(recipe)
        return JobWithoutTeacher(recipe, method, store)
    if init is not None and branch_from is not None:
        raise UserError(
            "--from takes the place of --init: the run that it names knows where it began. Leave --init out."
        )
    branch = Branch.of(branch_from, run) if run and branch_from is not None else None
    if branch:
        recipe = recipe.as_begun_by(branch.source)
    start = None if init is None else StartingModel.open(init, run, store, new_vocabulary)
    return PretrainingJob(recipe, store, start, branch)
