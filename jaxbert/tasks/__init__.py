"""One file a task: its reader, features, loss, decoding and metrics. And the tasks by name."""

from collections.abc import Mapping
from typing import Any

from jaxbert.errors import UserError, suggestion
from jaxbert.tasks.base import Task
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.glue import GLUE
from jaxbert.tasks.regression import Regression
from jaxbert.tasks.squad import Squad
from jaxbert.tasks.tagging import Tagging

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "tagging": Tagging,
    "squad": Squad,
    **{name: entry.task for name, entry in GLUE.items()},
}


def task_name(spelling: Any) -> str:
    """SST-2 is sst2."""
    name = str(spelling).lower().replace("-", "")
    if name not in TASKS:
        raise UserError(f"Unknown task {spelling}. {suggestion(name, TASKS)}")
    return name


def task_defaults(name: str) -> Mapping[str, Any]:
    return {"name": name, **(GLUE[name].settings if name in GLUE else {})}
