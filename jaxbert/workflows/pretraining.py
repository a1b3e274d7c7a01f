"""The parts of a pretraining run, built from a config and a store and checked before anything compiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxbert.data.feed import TrainingFeed
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.objectives.base import Setup, TokenPrediction
from jaxbert.workflows.config_files import Overrides, merged, read_config, read_overrides
from jaxbert.workflows.run_config import RunConfig

_LONGEST_MEAN_WORD = 8


@dataclass(frozen=True)
class Pretraining:
    feed: TrainingFeed
    objective: TokenPrediction[Any]


def config_for(
    store: Store, config: PathLike, overrides: Overrides, origin: Mapping[str, Any] | None = None
) -> RunConfig:
    """The store replaces the recipe's vocabulary size, and the record of an `origin` its whole shape."""
    changes = read_overrides(overrides)
    sections, asked = merged(read_config(config), changes), changes.get("model", {})
    model = sections.get("model", {})
    size = max(store.tokenizer.size, origin["network"]["vocab_size"] if origin else 0)
    if asked.get("vocab_size", size) != size:
        raise UserError(
            f"model.vocab_size={asked['vocab_size']}, but the vocabulary for {store.path} has {size} entries. Leave "
            "the key out: the size is chosen by `jaxbert prepare`."
        )
    if origin:
        model = _continued(origin, model, asked)
    return RunConfig.parse(sections | {"model": model | {"vocab_size": size}})


def _continued(origin: Mapping[str, Any], recipe: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """A trained network keeps its shape, but may take a longer position table, and settings such as dropout."""
    network, free = origin["network"], origin["free_keys"]
    model = {**network, **{key: value for key, value in recipe.items() if key in free}}
    if isinstance(positions := recipe.get("max_positions"), int | float) and network["max_positions"]:
        model["max_positions"] = max(positions, network["max_positions"])
    for key, value in asked.items():
        if key != "vocab_size" and model.setdefault(key, value) != value:
            raise UserError(
                f"model.{key}={value}, but the network comes from --init, where it is {model[key]}. Leave the key "
                f"out: only {', '.join(free)} may change, and max_positions may grow."
            )
    return model


def assemble(config: RunConfig, store: Store) -> Pretraining:
    train = config.train
    if config.masking.unit == "word" and store.count("tokens") > _LONGEST_MEAN_WORD * store.count("words"):
        raise UserError(
            f"A word in {store.path} averages {store.count('tokens') / store.count('words'):.0f} tokens, too many "
            "to mask whole. Words are found by spaces and punctuation, and in Chinese. Use masking.unit=token."
        )
    feed = TrainingFeed(store, config.rows, config.masking, train.phases, train.batch_size, train.seed)
    for rows in feed.phases.values():
        config.objective.check_rows(rows)
    setup = Setup(config.model, config.speed, config.masking, store.tokenizer, store.log_frequencies())
    return Pretraining(feed, config.objective.build(setup))
