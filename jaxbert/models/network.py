"""What objectives ask of a network, and how one is run."""

import abc
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import NonNegativeInt, PositiveInt

from jaxbert.settings import Settings

Params = dict[str, Any]


def apply(module: nn.Module, params: Params, *inputs: Any, dropout_key: jax.Array | None = None) -> Any:
    return module.apply({"params": params}, *inputs, rngs={} if dropout_key is None else {"dropout": dropout_key})


class SpeedConfig(Settings):
    """Choices that trade time, memory and rounding, and leave the stored parameters alike."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    layers: Literal["auto", "scan", "unroll"] = "auto"
    remat: Literal["none", "full"] = "none"

    @property
    def compute_dtype(self) -> Any:
        if self.dtype == "auto":
            return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
        return jnp.dtype(self.dtype).type

    @property
    def precision(self) -> jax.lax.Precision | None:
        """Accelerators round float32 products to fewer bits unless told not to."""
        return jax.lax.Precision.HIGHEST if self.compute_dtype == jnp.float32 else None

    @property
    def unrolls(self) -> bool:
        return jax.default_backend() == "cpu" if self.layers == "auto" else self.layers == "unroll"


class NetworkConfig(Settings):
    architecture: str
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    max_positions: PositiveInt
    num_segments: NonNegativeInt

    @abc.abstractmethod
    def encoder(self, speed: SpeedConfig) -> nn.Module:
        """Maps (input_ids, attention_mask, token_type_ids, positions) to the last hidden states."""

    @abc.abstractmethod
    def init_encoder(self, key: jax.Array) -> Params:
        """Starting parameters, boxed with their axis names."""

    @abc.abstractmethod
    def masked_lm_head(self, speed: SpeedConfig) -> nn.Module:
        """Maps (hidden states, token table) to logits."""

    @abc.abstractmethod
    def pooler(self, speed: SpeedConfig) -> nn.Module:
        """Maps an example's first hidden state to a summary of the example."""

    @abc.abstractmethod
    def classifier(self, classes: int, speed: SpeedConfig) -> nn.Module:
        """Maps a vector to logits."""

    def continued(self) -> Self:
        """The network as a later run takes it over, without what served only its start."""
        return self

    def init_parts(self, key: jax.Array) -> Params:
        """The encoder and every pretraining head, boxed."""
        speed, hidden = SpeedConfig(), jnp.zeros((1, 1, self.hidden_size))
        encoder_key, *keys = jax.random.split(key, 4)
        encoder = self.init_encoder(encoder_key)
        return {
            "encoder": encoder,
            "mlm_head": self.masked_lm_head(speed).init(keys[0], hidden, self.token_table(nn.unbox(encoder)))["params"],
            "pooler": self.pooler(speed).init(keys[1], hidden)["params"],
            "pair_head": self.classifier(2, speed).init(keys[2], hidden)["params"],
        }

    @abc.abstractmethod
    def token_table(self, encoder_params: Params) -> jax.Array: ...

    @abc.abstractmethod
    def fixed_parameters(self) -> list[str]:
        """Paths in the encoder that pretraining must leave as they start."""

    @abc.abstractmethod
    def flops_per_token(self, seq_len: int, target_share: float) -> float:
        """Of the matrix products in a forward and a backward pass, masked-LM head included."""
