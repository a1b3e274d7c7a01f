"""The fine-tuning tasks by name. Each has one file, with its features, loss, decoding and metrics."""

from collections.abc import Mapping
from typing import Any

from jaxbert.errors import UserError, suggestion
from jaxbert.registry import Registry
from jaxbert.tasks.base import Task
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.embedding import Embedding
from jaxbert.tasks.examples import is_spelling_of
from jaxbert.tasks.glue import GLUE
from jaxbert.tasks.multilabel import Multilabel
from jaxbert.tasks.regression import Regression
from jaxbert.tasks.squad import Squad
from jaxbert.tasks.tagging import Tagging

TASKS = Registry[type[Task]]("task.name", default="classification")
TASKS.register("classification", Classification)
TASKS.register("regression", Regression)
TASKS.register("tagging", Tagging)
TASKS.register("squad", Squad)
TASKS.register("multilabel", Multilabel)
TASKS.register("embedding", Embedding)
for _name, _entry in GLUE.items():
    TASKS.register(_name, _entry.task)
ONLY_SCORED = ("minimal-pairs", "similarity", "retrieval")  # `evaluate` has these too, for models without a task's head


def task_name(spelling: Any) -> str:
    """Returns the registered name of a task, whatever its case and hyphens: SST-2 is sst2."""
    if name := next((name for name in TASKS if is_spelling_of(spelling, name)), None):
        return name
    if any(is_spelling_of(spelling, name) for name in ONLY_SCORED):
        raise UserError(
            f"{spelling} is a task to score, and not to train on. Use `jaxbert evaluate --task {spelling}`."
        )
    raise UserError(f"Unknown task {spelling}. {suggestion(str(spelling).lower(), [*TASKS, *ONLY_SCORED])}")


def task_defaults(name: str) -> Mapping[str, Any]:
    """Returns the `task` section with which a new run of that task begins."""
    return {"name": name, **TASKS[name].newer_defaults, **(GLUE[name].settings if name in GLUE else {})}
