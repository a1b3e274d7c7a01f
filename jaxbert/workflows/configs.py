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
    from jaxbert.workflows.run_config import RunConfig  # imports JAX, which listing does without

    given = merged(read_config(config), read_overrides(overrides))
    resolved = RunConfig.parse(given).sections()
    return resolved if names_a_network(config, overrides) else resolved | {"model": given.get("model", {})}
