"""The config of a fine-tuning run: the network's own recipe, adapted to the model and to the task."""

import dataclasses
import math

from pydantic import Field, PositiveInt

from jaxbert.config.recipes import BY_TASK, EDITION, Overrides, merged, read_config, read_overrides, recipe_files
from jaxbert.config.sections import Config
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import MeshConfig
from jaxbert.hub.release import Release
from jaxbert.layers.network import NetworkConfig, SpeedConfig
from jaxbert.layers.networks import NETWORKS
from jaxbert.runs.run_folder import Sections
from jaxbert.settings import Settings
from jaxbert.storage import PathLike
from jaxbert.tasks import TASKS, task_defaults
from jaxbert.tasks.base import Task
from jaxbert.training.optimizers import OptimizerConfig
from jaxbert.training.retention import CheckpointConfig
from jaxbert.training.train_config import StepsConfig, TrainConfig

_SMALL_WIDTH, _BASE_WIDTH, _LARGE_WIDTH = 256, 768, 1024


class EpochsConfig(StepsConfig):
    """The `train` section in fine-tuning, where a run's length is given in epochs."""

    epochs: float = Field(default=3, gt=0, le=10_000)
    """The number of passes over the training examples. It may be a fraction."""
    steps: PositiveInt | None = None  # replaces the epochs
    buckets: int = Field(default=4, ge=1, le=6)
    """Batches are padded to at most this many different lengths. Each length is compiled once."""

    def in_steps(self, steps_per_epoch: int) -> TrainConfig:
        """Returns the same section with the epochs turned into steps."""
        steps = self.steps or math.ceil(self.epochs * steps_per_epoch - 1e-9)
        return TrainConfig.parse("train", self.model_dump(exclude={"epochs", "buckets"}) | {"steps": steps})


class EpochCheckpointConfig(CheckpointConfig):
    """The `checkpoint` section in fine-tuning, which saves after each epoch by default."""

    every: PositiveInt | None = None  # type: ignore[assignment]  # each epoch
    keep: PositiveInt | None = 1


@dataclasses.dataclass(frozen=True)
class FinetuneConfig(Config):
    """Holds every setting of a fine-tuning run."""

    model: NetworkConfig
    task: Task
    train: EpochsConfig
    optimizer: OptimizerConfig
    mesh: MeshConfig
    speed: SpeedConfig
    checkpoint: EpochCheckpointConfig

    @classmethod
    def _chosen_classes(cls, sections: Sections) -> dict[str, type[Settings]]:
        return {
            "model": NETWORKS.choose(sections.get("model", {}).get("architecture")),
            "task": TASKS.choose(sections.get("task", {}).get("name")),
        }


def for_task(recipe: Sections, task: str) -> Sections:
    """Returns a recipe with the task's own defaults, and with the changes that its `by_task` section lists for it."""
    sections = dict(recipe)
    changes = read_overrides(sections.pop(BY_TASK, {}).get(task, {}))
    return merged({"task": dict(task_defaults(task))}, sections, changes)


def family_recipe(network: NetworkConfig) -> str:
    """Returns the name of the network's fine-tuning recipe. A network that has none takes the default network's."""
    name = f"finetune/{network.architecture}"
    return name if name in recipe_files() else f"finetune/{NETWORKS.default}"


def finetune_config(
    model: Release, task: str, overrides: Overrides, file: PathLike | None = None, edition: int = EDITION
) -> FinetuneConfig:
    """Returns the config for fine-tuning `model`: its family's recipe, then the user's `file`, then the overrides."""
    network = model.network.continued()
    changes = read_overrides(overrides)
    if file is not None:
        own = read_config(file, edition=edition)
        for_this_task = read_overrides(own.pop(BY_TASK, {}).get(task, {}))
        changes = merged(own, for_this_task, changes)
    shape, asked = network.model_dump(mode="json"), changes.get("model", {})
    if fixed := [key for key in asked if key in shape and not key.endswith("dropout") and asked[key] != shape[key]]:
        raise UserError(
            f"model.{fixed[0]} comes from the MODEL. Of `model`, only dropout and attention_dropout may change."
        )
    if changes.get("task", {}).get("name", task) != task:
        raise UserError("Choose the task with --task, not with task.name.")
    recipe = for_task(read_config(family_recipe(network), edition=edition), task)
    # The papers' rates are for base size. Narrow models need more, as ELECTRA's rates and the small BERTs' show.
    rate = recipe["optimizer"]["learning_rate"] * _BASE_WIDTH / min(network.hidden_size, _LARGE_WIDTH)
    adapted: Sections = {
        "optimizer": {"learning_rate": float(f"{rate:.3g}")},
        "train": {"seq_len": min(recipe["train"]["seq_len"], model.trained_length, network.longest_input)},
    }
    if network.hidden_size <= _SMALL_WIDTH and edition > 1:  # the first edition treated small models like the rest
        adapted = merged(adapted, for_task(read_config("finetune/small", edition=edition), task))
        # Dropout that a small model has never met spoils what it has learned, above all its comparing of two texts.
        rates = {key: rate for key, rate in recipe.get("model", {}).items() if key.endswith("dropout")}
        adapted["model"] = {key: min(rate, shape[key]) for key, rate in rates.items()}
    config = FinetuneConfig.parse(merged({"model": shape}, recipe, adapted, TASKS[task].settings_from(model), changes))
    config.model.check_length(config.train.seq_len)
    return config
