"""The model that a run starts from: the record of it in run.json, and what the new run takes from it."""

import collections
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from jaxbert import console
from jaxbert.data.store import Data
from jaxbert.errors import UserError
from jaxbert.hub.release import part_name, parts_of
from jaxbert.layers.network import NetworkConfig, Params
from jaxbert.objectives.base import ignores_context
from jaxbert.runs.growing import grown
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.storage import PathLike
from jaxbert.text.tokenizers.new_words import added_words
from jaxbert.text.tokenizers.other_vocabulary import old_pieces
from jaxbert.text.tokenizers.tokenizer import Tokenizer

_OTHER_REMEDY = " Or, to move the model to this tokenizer, as for a new language, give --new-vocabulary."


@dataclass(frozen=True)
class StartingModel:
    """The model named by `pretrain --init`. Its weights are only loaded if the run has yet to begin from them."""

    record: dict[str, Any]  # as run.json has it
    weights: Weights | None = None

    @classmethod
    def open(cls, model: PathLike, run: RunFolder | None, store: Data | None, new_vocabulary: bool = False) -> Self:
        """Opens the model. A run that resumes needs only its own record, so the model may have moved or changed."""
        earlier = run.manifest().get("init") if run and run.exists() and run.has_checkpoint() else None
        if run and earlier and earlier["name"] == str(model):
            console.say(f"{model} is not read again: {run.path} has checkpoints that began from it.")
            return cls(earlier)
        weights = open_weights(model)
        is_other = store is not None and added_words(weights.tokenizer, store.tokenizer) is None
        if store and is_other and not new_vocabulary:
            weights.require_tokenizer_of(store, remedy=_OTHER_REMEDY)
        # Masked LM does not train the pooler, but a classifier that is fine-tuned later does better with the old one.
        carried = ["pooler"] if "pooler" in weights.params and "pooler" in weights.network.parts else []
        if earlier:  # its checkpoints have the parts that it began with
            carried = earlier.get("carried_parts", [])
        return cls(record_of(weights) | {"carried_parts": carried, "new_vocabulary": is_other}, weights)

    def starting_params(self, network: NetworkConfig, tokenizer: Tokenizer, parts: Collection[str]) -> Params:
        """Returns those of `parts` that the model has, grown to the new network's vocabulary and positions."""
        assert self.weights
        old, params = self.weights.network, self.weights.params
        if self.record["new_vocabulary"]:
            words, new_rows = old_pieces(self.weights.tokenizer, tokenizer), []
            sizes = collections.Counter(min(len(pieces), 2) for pieces in words.values())
            console.say(
                f"Of the new vocabulary, {sizes[1]:,} tokens start as one old token, {sizes[2]:,} as the mean of "
                f"several, and {sizes[0]:,} at random, since the old vocabulary cannot spell them."
            )
        else:
            words = added_words(self.weights.tokenizer, tokenizer) or {}
            new_rows = [f"{len(words):,} words"] if words else []
        if network.longest_input > old.longest_input:
            new_rows.append(f"positions {old.longest_input + 1} to {network.max_positions}")
        taken = [part for part in parts if part in params]
        say_what_is_taken(self.weights, taken, parts, new_rows)
        return grown({part: params[part] for part in taken}, old, network, words)

    def check_scores(self, scores: Mapping[str, float]) -> None:
        """Warns if the model predicts no better than word frequencies. Some releases hold an untrained head."""
        if ignores_context(scores) and not self.record.get("new_vocabulary"):
            console.warn(
                f"At step 0, {self.record['name']} has a masked_loss of {scores['masked_loss']:.2f}, and word "
                f"frequencies alone give {scores['unigram_loss']:.2f}. Its head is new or worthless, or the text is "
                "far from what it knows. The first steps will go to learning the head, so keep a warmup."
            )


def record_of(weights: Weights) -> dict[str, Any]:
    """Returns what run.json keeps about a starting model or a teacher."""
    return {
        "name": weights.name,
        "step": weights.step,
        "revision": weights.revision,
        "lineage": weights.lineage,
        "fingerprint": weights.fingerprint,
        "trained_length": weights.trained_length,
        "network": weights.network.continued().model_dump(mode="json"),
        "free_keys": weights.network.free_keys(weights.params),
    }


def continued_network(record: Mapping[str, Any], recipe: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `model` section for going on from the recorded model.

    The network keeps its shape, whatever the recipe says. It may take a longer position table, and settings that no
    parameter depends on, such as dropout. An override (`asked`) of anything else raises a UserError.
    """
    network, free = record["network"], record["free_keys"]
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


def say_what_is_taken(
    weights: Weights, taken: Collection[str], parts: Collection[str], new_rows: Sequence[str] = ()
) -> None:
    """Prints which of a run's `parts` come from the model, which are new, and which of the model's go unused."""
    offered = [part for part in parts_of(weights.network) if part in weights.params]
    lists = {
        f"Taken from {weights.name}": [part_name(part) for part in offered if part in taken],
        "Newly initialised": [*(part_name(part) for part in parts if part not in taken), *new_rows],
        "Left unused": [part_name(part) for part in offered if part not in taken],
    }
    console.say(" ".join(f"{title}: {', '.join(names) or 'nothing'}." for title, names in lists.items()))
