"""Builds the controls for a trained model: the same network and tokenizer, with starting weights."""

import flax.linen as nn
import jax
import numpy as np

from jaxbert.layers.network import NetworkConfig
from jaxbert.runs.weights import Weights


def untrained(model: Weights) -> Weights:
    """Returns the model's network with new weights. Its encoder is the very one that a run from nothing began with."""
    return _started(model, model.network, "untrained")


def controls_for(model: Weights) -> list[Weights]:
    """Returns the model untrained and, if its start was a built one, also with plain random weights.

    A start such as the neighbour init is built for pretraining, and may fine-tune far worse than random weights do.
    """
    plain = model.network.continued()
    return [untrained(model), *([] if plain == model.network else [_started(model, plain, "plain random weights")])]


def _started(model: Weights, network: NetworkConfig, description: str) -> Weights:
    seed = model.run.config()["train"]["seed"] if model.run else 0
    parts = jax.jit(lambda seed: nn.unbox(network.init_parts(jax.random.key(seed))))(np.uint32(seed))
    params = {part: jax.device_get(tree) for part, tree in parts.items() if part in model.params}
    name = f"{model.run.path if model.run else model.name}, {description}"
    return Weights(network, params, model.tokenizer, model.trained_length, embedder=model.embedder, name=name)
