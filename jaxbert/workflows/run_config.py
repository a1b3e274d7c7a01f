"""The config of a pretraining run: each component's own section, and the checks that span several."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from jaxbert.data.layouts import RowsConfig
from jaxbert.data.masking import MaskingConfig
from jaxbert.errors import UserError, suggestion
from jaxbert.models import NETWORKS
from jaxbert.models.network import NetworkConfig, SpeedConfig
from jaxbert.objectives import OBJECTIVES
from jaxbert.objectives.base import ObjectiveConfig
from jaxbert.runs.folder import Sections
from jaxbert.settings import Settings, choose_class
from jaxbert.training.checkpoints import CheckpointConfig
from jaxbert.training.evaluation import EvaluationConfig
from jaxbert.training.mesh import MeshConfig
from jaxbert.training.optimizers import OptimizerConfig
from jaxbert.training.train_config import TrainConfig


@dataclasses.dataclass(frozen=True)
class RunConfig:
    model: NetworkConfig
    objective: ObjectiveConfig
    rows: RowsConfig
    masking: MaskingConfig
    train: TrainConfig
    optimizer: OptimizerConfig
    mesh: MeshConfig
    speed: SpeedConfig
    checkpoint: CheckpointConfig
    evaluation: EvaluationConfig

    @classmethod
    def parse(cls, sections: Sections) -> Self:
        classes: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
        classes["model"] = choose_class("model", "architecture", NETWORKS, sections.get("model", {}))
        classes["objective"] = choose_class("objective", "name", OBJECTIVES, sections.get("objective", {}))
        config = cls(**parse_sections(classes, sections))
        config.objective.check_settings(config.model, config.rows, config.masking)
        check_rows_fit(config.model, config.rows, config.train.seq_len)
        return config

    def sections(self) -> Sections:
        return {name: section.model_dump(mode="json") for name, section in vars(self).items()}

    def changes_from(self, earlier: "RunConfig") -> dict[str, str]:
        new, old = _flat(self.sections()), _flat(earlier.sections())
        changed = (key for key in old | new if old.get(key) != new.get(key))
        return {key: f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed}


def parse_sections(classes: Mapping[str, type[Settings]], sections: Sections) -> dict[str, Any]:
    known = [f"{name}.{key}" for name, section in classes.items() for key in section.model_fields]
    for key in _flat(sections):
        if key not in known:
            key = key.removeprefix(".")
            same_name = [other for other in known if other.partition(".")[2] == key.rpartition(".")[2]]
            section, _, name = key.partition(".")
            siblings = [other.partition(".")[2] for other in known if other.startswith(f"{section}.")]
            if name and siblings and not same_name:
                raise UserError(f"Unknown key {key}. {suggestion(name, siblings, prefix=f'{section}.')}")
            raise UserError(f"Unknown key {key}. {suggestion(key, same_name or known)}")
    return {name: section.parse(name, sections.get(name, {})) for name, section in classes.items()}


def check_rows_fit(network: NetworkConfig, rows: RowsConfig, seq_len: int) -> None:
    """JAX raises no error for an index past a table."""
    if seq_len > network.longest_input:
        raise UserError(
            f"train.seq_len={seq_len} is past the position table, model.max_positions={network.max_positions}. "
            f"Shorten the rows, or pretrain with model.max_positions={seq_len}."
        )
    if (segments := rows.num_segments(seq_len)) > max(1, network.num_segments):
        raise UserError(
            f"rows.layout={rows.layout} has {segments} segments, and model.num_segments={network.num_segments}. "
            f"Use objective.name=masked_lm rows.layout=full_sentences or, in a new network, "
            f"model.num_segments={segments}."
        )


def _flat(sections: Sections) -> dict[str, Any]:
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
