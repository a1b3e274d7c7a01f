"""The heads that fine-tuning puts on an encoder: on a whole text, or on each token."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxbert.layers.basic import INITIALIZERS
from jaxbert.layers.heads import Classifier, Pooler
from jaxbert.layers.network import EncoderInput, NetworkConfig, Params, SpeedConfig, apply


@dataclass(frozen=True)
class Head:
    """Describes a task's head on a network, and computes its logits."""

    network: NetworkConfig
    kind: str  # as in the name of its class in `transformers`
    outputs: int
    speed: SpeedConfig

    @property
    def is_for_texts(self) -> bool:
        """Whether the head gives one answer for a whole text, and not one for each token."""
        return self.kind == "SequenceClassification"

    @property
    def reads_one_token(self) -> bool:
        """Whether the head needs the last hidden state of only one token in each row."""
        return self.is_for_texts and not self.network.pools_by_mean

    @property
    def uses_pooler(self) -> bool:
        """Whether the head reads the output of the pretrained pooler."""
        return self.is_for_texts and self.network.text_head.activation is None

    def init(self, key: jax.Array) -> Params:
        """Returns the head's starting parameters, by part."""
        vector = jnp.zeros((1, self.network.hidden_size))
        parts = self._modules()
        return {
            part: module.init(key, vector)["params"]
            for (part, module), key in zip(parts.items(), jax.random.split(key, len(parts)), strict=True)
        }

    def logits(self, params: Params, text: EncoderInput, dropout_key: jax.Array | None = None) -> jax.Array:
        """Returns [rows, outputs] for texts, and else [rows, length, outputs]. Padding may be on either side."""
        keys: Any = (None, None) if dropout_key is None else jax.random.split(dropout_key)
        columns = summary_columns(self.network, text.examples)[:, None] if self.reads_one_token else None
        x = self.network.states(params["encoder"], text, self.speed, columns, keys[0])
        if self.reads_one_token:
            x = x[:, 0]
        elif self.is_for_texts:
            is_real = text.examples[..., None] != 0
            x = x.sum(axis=1, dtype=jnp.float32, where=is_real) / jnp.maximum(is_real.sum(axis=1), 1)
        for part, module in self._modules().items():
            x = apply(module, params[part], x, dropout_key=keys[1])
        return x

    def _modules(self) -> dict[str, nn.Module]:
        network, init = self.network, INITIALIZERS[self.network.initializer]
        if own := network.task_head(self.outputs, self.speed):
            return {"task_head": own}
        if not self.is_for_texts:
            dropout = network.dropout * (self.kind == "TokenClassification")
            return {"task_head": Classifier(self.outputs, init, self.speed, dropout=dropout)}
        activation, dropout = network.text_head
        classifier = Classifier(self.outputs, init, self.speed, activation, dropout=dropout if network.dropout else 0)
        return ({"pooler": Pooler(init, self.speed)} if self.uses_pooler else {}) | {"task_head": classifier}


def pooled(
    network: NetworkConfig,
    encoder: Params,
    text: EncoderInput,
    speed: SpeedConfig,
    pooling: str,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """Returns a float32 vector for each row: the `mean` or `max` of its states, or its `cls` or `last` token's."""
    is_real = text.examples[..., None] != 0
    columns = {"cls": jnp.zeros_like(is_real[:, 0], int), "last": jnp.maximum(is_real.sum(axis=1) - 1, 0)}.get(pooling)
    states = network.states(encoder, text, speed, columns, dropout_key).astype(jnp.float32)
    if columns is not None:
        return states[:, 0]
    if pooling == "max":
        return jnp.where(is_real, states, -1e9).max(axis=1)
    return states.sum(axis=1, where=is_real) / jnp.maximum(is_real.sum(axis=1), 1)


def unit_vectors(vectors: jax.Array) -> jax.Array:
    """Returns the vectors scaled to a length of 1. A row of padding has none, and its gradient stays finite."""
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(axis=-1, keepdims=True), 1e-12))


def summary_columns(network: NetworkConfig, is_real: jax.Array) -> jax.Array:
    """Returns the column of the token that stands for each whole row."""
    columns = jnp.where(is_real != 0, jnp.arange(is_real.shape[1]), -1)
    return jnp.maximum(columns.max(axis=1), 0) if network.summary_is_last else (columns >= 0).argmax(axis=1)
