"""Jobs that train on plain text, and pretraining in particular."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbert.config.pretraining_config import RunConfig
from jaxbert.config.recipes import Recipe, merged
from jaxbert.data.feed import PaddingFeed, TrainingFeed, heldout_feed
from jaxbert.data.store import Data
from jaxbert.errors import UserError
from jaxbert.jobs.branching import Branch
from jaxbert.jobs.job import Job
from jaxbert.jobs.probes import probes_of
from jaxbert.jobs.resuming import Identity
from jaxbert.jobs.starting_model import StartingModel, continued_network
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig
from jaxbert.objectives.base import Setup, TokenPrediction
from jaxbert.runs import samples
from jaxbert.text.tokenizers.pipelines import numbered_tokenizer
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.stage import Stage

_LONGEST_MEAN_WORD = 8  # in tokens; beyond it, the text's words cannot have been found


class TextJob(Job):
    """Trains one objective on a store. Without a store it has rows of padding, and can only be planned."""

    config: RunConfig
    carried_parts: tuple[str, ...] = ()  # of the starting model, which are saved even if they are not trained

    def __init__(
        self, config: RunConfig, recipe: Recipe, store: Data | None, teacher: NetworkConfig | None = None
    ) -> None:
        self.config = config
        self.recipe = recipe
        self.overrides = recipe.overrides
        self.store = store
        self._teacher_network = teacher

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        """The store's tokenizer, or a stand-in of the recipe's size."""
        return self.store.tokenizer if self.store else numbered_tokenizer(self.config.model.vocab_size)

    def objective(self, speed: SpeedConfig) -> TokenPrediction[Any]:
        """Builds the objective with those speed settings."""
        if self.store:
            log_frequencies = self.store.log_frequencies()
        else:  # Zipf's law. Were all alike, the compiler would drop the table
            log_frequencies = -np.log(np.arange(2, self.tokenizer.size + 2, dtype=np.float32))
        config = self.config
        setup = Setup(config.model, speed, config.masking, self.tokenizer, log_frequencies, self._teacher_network)
        return config.objective.build(dataclasses.replace(setup, carried_parts=self.carried_parts))

    @functools.cached_property
    def stages(self) -> list[Stage]:
        config, train, store = self.config, self.config.train, self.store
        sizes = " and then ".join(dict.fromkeys(f"{phase.batch_size:,}" for phase in train.phases))
        description, heldout = f"{train.steps:,} steps of {sizes} rows", None
        feed: PaddingFeed | TrainingFeed = PaddingFeed(self.tokenizer, config.rows, train.phases)
        if store:
            feed = _checked_feed(config, store)
            description += "\n".join([f", {feed.epochs(train.steps):,.2f} epochs.", *feed.describe(train.steps)])
        if store and store.heldout:
            # One length throughout, so that every log line and checkpoint can be compared with every other.
            seq_len = train.phases[0].seq_len
            heldout = functools.cache(
                functools.partial(heldout_feed, store, config.rows, seq_len, config.evaluation.rows)
            )
        every = config.evaluation.every
        stage = Stage(self.objective, feed, heldout, train, config.optimizer, every, description, self.frozen())
        probes = probes_of(config, config.model.template(self.tokenizer)) if store else []
        return [dataclasses.replace(stage, heldout_name=f"{config.evaluation.rows} rows", probes=probes)]

    def frozen(self) -> Params:
        """Returns the parameters that the objective reads but does not train."""
        return {}

    def data_record(self) -> dict[str, Any]:
        """Returns what run.json keeps about the data."""
        assert self.store
        return self.store.summary() | samples.of_text(self.store)


class PretrainingJob(TextJob):
    """Pretrains a new network, continues a trained one (`init`), or branches from a run's checkpoint."""

    def __init__(self, recipe: Recipe, store: Data | None, init: StartingModel | None, branch: Branch | None) -> None:
        self._init = init
        self.branch = branch
        self._init_record = init.record if init else None
        if branch:
            self._init_record = branch.source.manifest()["init"]
        if not (self._init_record or recipe.names_a_network):
            raise UserError(
                f"{recipe.name} describes no network. Give --init MODEL, or add a `model` section or `extends:`."
            )
        self.carried_parts = tuple((self._init_record or {}).get("carried_parts", ()))
        model = _model_section(recipe, store, self._init_record)

        def config_of(recipe: Recipe) -> RunConfig:
            return RunConfig.parse(merged(recipe.text_sections, recipe.overrides) | {"model": model})

        if branch:
            recipe = recipe.with_settings(branch.continuation(config_of(recipe)))
        super().__init__(config_of(recipe), recipe, store)

    @functools.cached_property
    def identity(self) -> Identity:
        identity = Identity("pretrain", self.recipe.name, self.data_record(), self._init_record, self._run_tokenizer())
        identity = dataclasses.replace(identity, edition=self.recipe.edition)
        return self.branch.checked(self.config, identity) if self.branch else identity

    def starting_params(self, wanted: Params) -> Params:
        return self._init.starting_params(self.config.model, self.tokenizer, wanted) if self._init else {}

    def check_start(self, scores: Mapping[str, Any]) -> None:
        if self._init:
            self._init.check_scores(scores)

    def _run_tokenizer(self) -> Tokenizer:
        """Returns the store's tokenizer, with the control tokens placed as the network expects them."""
        if self.branch:
            return self.branch.source.tokenizer()
        if self._init and self._init.weights and not self._init.record["new_vocabulary"]:
            return self.tokenizer.with_template_of(self._init.weights.tokenizer)
        return self.config.model.template(self.tokenizer)


def _model_section(recipe: Recipe, store: Data | None, init: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the `model` section, with the store's vocabulary size and the shape of any starting model."""
    model, asked = recipe.section("model"), recipe.overrides.get("model", {})
    if init:
        model = continued_network(init, model, asked)
    if not store:
        return model
    size = max(store.tokenizer.size, init["network"]["vocab_size"] if init and not init.get("new_vocabulary") else 0)
    if asked.get("vocab_size", size) != size:
        raise UserError(
            f"model.vocab_size={asked['vocab_size']}, but the vocabulary for {store.path} has {size} entries. Leave "
            "the key out: the size is chosen by `jaxbert prepare`."
        )
    return model | {"vocab_size": size}


def _checked_feed(config: RunConfig, store: Data) -> TrainingFeed:
    """Returns the training rows, or raises a UserError if the objective cannot be learned from them."""
    if config.masking.unit == "word" and store.count("tokens") > _LONGEST_MEAN_WORD * store.count("words"):
        raise UserError(
            f"A word in {store.path} averages {store.count('tokens') / store.count('words'):.0f} tokens, too many "
            "to mask whole. Words are found by spaces and punctuation, and in Chinese. Use masking.unit=token."
        )
    feed = TrainingFeed(store, config.rows, config.masking, config.train.phases, config.train.seed)
    for rows in feed.rows_by_phase:
        config.objective.check_rows(rows)
    return feed
