"""The task that a model's head is for, whether it was fine-tuned here or elsewhere."""

from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import TaskHead
from jaxbert.layers.network import SpeedConfig
from jaxbert.runs.weights import Weights
from jaxbert.tasks import TASKS, task_defaults, task_name
from jaxbert.tasks.base import Task
from jaxbert.tasks.features import Template
from jaxbert.tasks.predictor import Predictor
from jaxbert.training.train_config import BatchConfig


def task_of(weights: Weights, name: str | None) -> Task:
    """Returns the model's task. `name` may choose another for the same kind of head, such as sst2 for a classifier."""
    if weights.embedder and not weights.task:
        raise UserError(f"{weights.name} gives vectors, and has no head that predicts. Use `jaxbert embed`.")
    if not (head := weights.task):
        raise UserError(f"{weights.name} has no fine-tuned head. Give it one with `jaxbert finetune`.")
    if (own := head.settings.get("name") or _plain_task(head)) is None:
        raise UserError(
            f"{weights.name} has a head that fits no task here: {head.kind} with {len(head.labels)} outputs."
        )
    name = task_name(name or own)
    if not TASKS[name].fits(head):
        raise UserError(f"{weights.name} is fine-tuned for {own}, which is not a task like {name}. Use --task {own}.")
    settings = {**head.settings, **({} if head.settings and name == own else task_defaults(name))}
    return TASKS[name].parse("task", settings | {"labels": head.labels})


def usual_length(weights: Weights, task: Task) -> int:
    """Returns the row length that the model was fine-tuned at, so that it scores as it did then."""
    return (weights.task and weights.task.seq_len) or min(task.usual_length, weights.trained_length)


def predictor_for(weights: Weights, task: Task, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> Predictor:
    """Places a fine-tuned model on a mesh, for predicting."""
    assert weights.task
    if len(task.labels) != len(weights.task.labels):
        raise UserError(
            f"task.labels names {len(task.labels)} outputs, and {weights.name} has {len(weights.task.labels)}."
        )
    template = Template(weights.tokenizer, batch.seq_len)
    return Predictor(task, weights.network, weights.params, template, speed, mesh, batch.batch_size)


def _plain_task(head: TaskHead) -> str | None:
    return next((name for name, kind in TASKS.items() if kind.fits(head)), None)
