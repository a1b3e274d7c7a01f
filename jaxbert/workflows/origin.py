"""`pretrain --init`: the model that a run starts from."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from jaxbert import console
from jaxbert.data.store import Store
from jaxbert.folders import PathLike
from jaxbert.hub.release import PARTS
from jaxbert.models.network import NetworkConfig, Params
from jaxbert.runs.folder import RunFolder
from jaxbert.runs.growing import grown
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.text.new_words import added_words
from jaxbert.text.tokenizer import Tokenizer

_LEAST_GAIN = 0.1  # nats under the baseline, which any head that uses context manages


@dataclass(frozen=True)
class Origin:
    record: dict[str, Any]  # as run.json has it
    weights: Weights | None = None

    @property
    def name(self) -> str:
        return self.record["name"]

    @classmethod
    def of(cls, model: PathLike, run: RunFolder, store: Store) -> Self:
        """A run that resumes needs only its own record, so the model may since have moved or changed."""
        record = run.manifest().get("init") if run.exists() and run.has_checkpoint() else None
        if record and record["name"] == str(model):
            console.say(f"{model} is not read again: {run.path} has checkpoints that began from it.")
            return cls(record)
        weights = open_weights(model)
        if added_words(weights.tokenizer, store.tokenizer) is None:
            weights.require_tokenizer_of(store)
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(weights.params):
            digest.update(np.ascontiguousarray(leaf).data)
        record = {
            "name": str(model),
            "step": weights.step,
            "revision": weights.revision,
            "fingerprint": digest.hexdigest()[:32],
            "trained_length": weights.trained_length,
            "network": weights.network.continued().model_dump(mode="json"),
            "free_keys": weights.network.free_keys(weights.params),
        }
        return cls(record, weights)

    def starting_params(self, network: NetworkConfig, tokenizer: Tokenizer, parts: Collection[str]) -> Params:
        """Those of the objective's `parts` that the model has, grown to fit."""
        assert self.weights
        old, params = self.weights.network, self.weights.params
        words = added_words(self.weights.tokenizer, tokenizer) or {}
        new = [PARTS.get(part, part) for part in parts if part not in params]
        if words:
            new.append(f"{len(words):,} words")
        if network.longest_input > old.longest_input:
            new.append(f"positions {old.longest_input + 1} to {network.max_positions}")
        lists = {
            f"Taken from {self.name}": [name for part, name in PARTS.items() if part in params and part in parts],
            "Newly initialised": new,
            "Left unused": [name for part, name in PARTS.items() if part in params and part not in parts],
        }
        console.say(" ".join(f"{title}: {', '.join(names) or 'nothing'}." for title, names in lists.items()))
        return grown({part: params[part] for part in parts if part in params}, old, network, words)

    def judge(self, scores: Mapping[str, float]) -> None:
        """Some releases were saved with a random head under the right names."""
        if "masked_loss" in scores and scores["masked_loss"] > scores["unigram_loss"] - _LEAST_GAIN:
            console.warn(
                f"At step 0, {self.name} has a masked_loss of {scores['masked_loss']:.2f}, and word frequencies "
                f"alone give {scores['unigram_loss']:.2f}. Its head is new or worthless, or the text is far from what "
                "it knows. The first steps will go to learning the head, so keep a warmup."
            )
