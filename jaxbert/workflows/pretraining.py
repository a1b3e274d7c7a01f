"""The parts of a pretraining run, built from a config and a store and checked before anything compiles."""

from dataclasses import dataclass

from jaxbert.data.feed import TrainingFeed
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.objectives.base import Setup
from jaxbert.training.objective import Objective
from jaxbert.workflows.config_files import Overrides, merged, read_config, read_overrides
from jaxbert.workflows.run_config import RunConfig

_LONGEST_MEAN_WORD = 8


@dataclass(frozen=True)
class Pretraining:
    feed: TrainingFeed
    objective: Objective


def config_for(store: Store, config: PathLike, overrides: Overrides) -> RunConfig:
    """A recipe's vocabulary size is the paper's, and the store's replaces it."""
    changes = read_overrides(overrides)
    size = store.tokenizer.size
    if (asked := changes.get("model", {}).get("vocab_size", size)) != size:
        raise UserError(
            f"model.vocab_size={asked}, but the tokenizer of {store.path} has {size} entries. Leave the key out: "
            "the size is chosen by `jaxbert prepare --vocab-size`."
        )
    return RunConfig.parse(merged(merged(read_config(config), changes), {"model": {"vocab_size": size}}))


def assemble(config: RunConfig, store: Store) -> Pretraining:
    train = config.train
    if config.masking.unit == "word" and store.count("tokens") > _LONGEST_MEAN_WORD * store.count("words"):
        raise UserError(
            f"A word in {store.path} averages {store.count('tokens') / store.count('words'):.0f} tokens, too many "
            "to mask whole. Words are found by spaces and punctuation, and in Chinese. Use masking.unit=token."
        )
    feed = TrainingFeed(store, config.rows, config.masking, train.phases, train.batch_size, train.seed)
    for rows in feed.phases.values():
        config.objective.check(rows)
    setup = Setup(config.model, config.speed, config.masking, store.tokenizer, store.log_frequencies())
    return Pretraining(feed, config.objective.build(setup))
