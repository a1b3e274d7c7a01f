"""`jaxbert configs`."""

from typing import Any

from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.workflows.config_files import Overrides, merged, names_a_network, read_config, read_overrides, recipe_files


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

    recipe, changes = read_config(config), read_overrides(overrides)
    kind: type[RunConfig | FinetuneConfig] = RunConfig
    if "epochs" in recipe.get("train", {}):
        task = merged(recipe, changes).get("task", {}).get("name", "classification")
        kind, recipe = FinetuneConfig, for_task(recipe, task_name(task))
    given = merged(recipe, changes)
    resolved = kind.parse(given).sections()
    return resolved if names_a_network(config, overrides) else resolved | {"model": given.get("model", {})}
