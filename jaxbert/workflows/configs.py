"""`jaxbert configs`."""

from typing import Any

from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.workflows.config_files import (
    TASK_STAGE,
    Overrides,
    general_stage,
    merged,
    names_a_network,
    read_config,
    read_overrides,
    recipe_files,
)


def configs(config: PathLike | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Each recipe's name with its description, or every section of one config, resolved."""
    if config is None:
        if overrides:
            raise UserError("Overrides need a config to apply to. Name one first.")
        return {name: file.read_text("utf-8").partition("\n")[0].lstrip("# ") for name, file in recipe_files().items()}
    # These import JAX, which listing does without.
    from jaxbert.tasks import task_name
    from jaxbert.workflows.finetune_config import FinetuneConfig, for_task
    from jaxbert.workflows.run_config import RunConfig
    from jaxbert.workflows.sections import Config
    from jaxbert.workflows.task_stage_config import TaskStageConfig, task_stage

    recipe, changes = read_config(config), read_overrides(overrides)
    task = task_name(merged(recipe, changes).get("task", {}).get("name", "classification"))
    kind: type[Config] = RunConfig
    if "epochs" in recipe.get("train", {}):
        kind, recipe = FinetuneConfig, for_task(recipe, task)
    elif TASK_STAGE in recipe and "task" in changes:
        kind, recipe = TaskStageConfig, task_stage(recipe, task)
    recipe = general_stage(recipe)
    given = merged(recipe, changes)
    resolved = kind.parse(given).sections()
    return resolved if names_a_network(config, overrides) else resolved | {"model": given.get("model", {})}
