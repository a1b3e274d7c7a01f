"""Output layers. Logits are always float32."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbert.models.layers import ACTIVATIONS, Initializer, dense, layer_norm, shard_rows
from jaxbert.models.network import SpeedConfig


class MaskedLMHead(nn.Module):
    activation: str
    norm_epsilon: float
    init_weights: Initializer
    speed: SpeedConfig

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "rows targets hidden"], token_table: Float[Array, "vocab width"]
    ) -> Float[Array, "rows targets vocab"]:
        vocab_size, width = token_table.shape
        x = dense(width, ("embed", "head"), self.init_weights, self.speed, "transform")(hidden)
        x = layer_norm(self.norm_epsilon, self.speed, "norm")(ACTIVATIONS[self.activation](x))
        bias: Any = self.param("bias", nn.with_logical_partitioning(nn.initializers.zeros, ("vocab",)), (vocab_size,))
        table = nn.with_logical_constraint(token_table.astype(x.dtype), ("vocab", None))
        logits = jnp.einsum("btw,vw->btv", x, table, precision=self.speed.precision, preferred_element_type=jnp.float32)
        return shard_rows(logits + bias, "vocab")


class Pooler(nn.Module):
    init_weights: Initializer
    speed: SpeedConfig

    @nn.compact
    def __call__(self, first: Float[Array, "*rows hidden"]) -> Float[Array, "*rows hidden"]:
        return jnp.tanh(dense(first.shape[-1], ("embed", "head"), self.init_weights, self.speed, "dense")(first))


class Classifier(nn.Module):
    classes: int
    init_weights: Initializer
    speed: SpeedConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*rows hidden"]) -> Float[Array, "*rows classes"]:
        return dense(self.classes, ("embed", "classes"), self.init_weights, self.speed, "out")(x).astype(jnp.float32)
