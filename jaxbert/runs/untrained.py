"""Builds the control for a trained model: the same network and tokenizer, with starting weights."""

import flax.linen as nn
import jax
import numpy as np

from jaxbert.runs.weights import Weights


def untrained(model: Weights) -> Weights:
    """Returns the model's network with new weights. Its encoder is the very one that a run from nothing began with."""
    network, seed = model.network, model.run.config()["train"]["seed"] if model.run else 0
    parts = jax.jit(lambda seed: nn.unbox(network.init_parts(jax.random.key(seed))))(np.uint32(seed))
    params = {part: jax.device_get(tree) for part, tree in parts.items() if part in model.params}
    name = f"{model.run.path if model.run else model.name}, untrained"
    return Weights(network, params, model.tokenizer, model.trained_length, embedder=model.embedder, name=name)
