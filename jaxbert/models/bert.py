"""The BERT encoder."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from jaxbert.errors import UserError
from jaxbert.models import neighbour_init
from jaxbert.models.attention import attend
from jaxbert.models.dropout import Dropout
from jaxbert.models.heads import Classifier, MaskedLMHead, Pooler
from jaxbert.models.layers import (
    ACTIVATIONS,
    INITIALIZERS,
    ActivationName,
    Axes,
    InitializerName,
    dense,
    layer_norm,
    look_up,
    shard_rows,
)
from jaxbert.models.network import NetworkConfig, Params, SpeedConfig
from jaxbert.settings import ShareBelowOne

Ids = Int[Array, "rows length"]
Hidden = Float[Array, "rows length hidden"]


class BertConfig(NetworkConfig):
    architecture: str = "bert"
    vocab_size: PositiveInt = 30_522
    num_layers: PositiveInt = 12
    hidden_size: PositiveInt = 768
    num_heads: PositiveInt = 12
    mlp_size: PositiveInt = 3072
    max_positions: PositiveInt = 512
    num_segments: NonNegativeInt = 2
    activation: ActivationName = "gelu_tanh"
    norm_epsilon: PositiveFloat = 1e-12
    dropout: ShareBelowOne = 0.1
    attention_dropout: ShareBelowOne = 0.1
    initializer: InitializerName = "truncated_normal"
    neighbour_init: bool = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.num_heads={self.num_heads} does not divide model.hidden_size={self.hidden_size}. "
                "Change one of them; heads are usually 64 wide."
            )
        return self

    @property
    def first_position(self) -> int:
        """The row of the position table that an example's first token takes."""
        return 0

    @property
    def attention_out_dropout(self) -> float:
        return self.dropout

    def default_positions(self, attention_mask: Ids) -> Ids:
        return jnp.broadcast_to(jnp.arange(attention_mask.shape[1]), attention_mask.shape)

    def encoder(self, speed: SpeedConfig) -> nn.Module:
        return Encoder(self, speed)

    def init_encoder(self, key: jax.Array) -> Params:
        boxed = self.encoder(SpeedConfig()).init(key, jnp.zeros((1, 1), jnp.int32))["params"]
        if not self.neighbour_init:
            return boxed
        started = neighbour_init.start(nn.unbox(boxed), self.num_heads, self.first_position)
        return nn.meta.replace_boxed(boxed, started)

    def masked_lm_head(self, speed: SpeedConfig) -> nn.Module:
        return MaskedLMHead(self.activation, self.norm_epsilon, INITIALIZERS[self.initializer], speed)

    def pooler(self, speed: SpeedConfig) -> nn.Module:
        return Pooler(INITIALIZERS[self.initializer], speed)

    def classifier(self, classes: int, speed: SpeedConfig) -> nn.Module:
        return Classifier(classes, INITIALIZERS[self.initializer], speed)

    def token_table(self, encoder_params: Params) -> jax.Array:
        return encoder_params["embeddings"]["tokens"]

    def continued(self) -> Self:
        return self.model_copy(update={"neighbour_init": False})

    def fixed_parameters(self) -> list[str]:
        return ["embeddings/positions"] if self.neighbour_init else []

    def flops_per_token(self, seq_len: int, target_share: float) -> float:
        hidden = self.hidden_size
        layer = 4 * hidden**2 + 2 * hidden * self.mlp_size + 2 * hidden * seq_len
        return 6 * (self.num_layers * layer + target_share * hidden * (hidden + self.vocab_size))


class Embeddings(nn.Module):
    config: BertConfig
    speed: SpeedConfig

    @nn.compact
    def __call__(self, input_ids: Ids, segment_ids: Ids, positions: Ids) -> Hidden:
        config = self.config

        def table(name: str, entries: int, axis: str) -> Any:
            init = nn.with_logical_partitioning(INITIALIZERS[config.initializer], (axis, "embed"))
            return self.param(name, init, (entries, config.hidden_size))

        x = look_up(table("tokens", config.vocab_size, "vocab"), input_ids)
        position_table = table("positions", config.first_position + config.max_positions, "positions")
        x += look_up(position_table, config.first_position + positions)
        if config.num_segments:
            x += look_up(table("segments", config.num_segments, "segments"), segment_ids)
        return Dropout(config.dropout)(layer_norm(config.norm_epsilon, self.speed, "norm")(x))


class Block(nn.Module):
    config: BertConfig
    speed: SpeedConfig

    @nn.compact
    def __call__(self, x: Hidden, example_numbers: Ids) -> tuple[Hidden, None]:
        config = self.config

        def linear(name: str, features: int, axes: Axes) -> nn.Module:
            return dense(features, axes, INITIALIZERS[config.initializer], self.speed, name)

        def add_and_norm(name: str, x: Hidden, update: Hidden, dropout: float) -> Hidden:
            summed = shard_rows(x + Dropout(dropout)(update))
            return layer_norm(config.norm_epsilon, self.speed, name)(summed)

        query, key, value = (
            linear(name, config.hidden_size, ("embed", "heads"))(x).reshape(*x.shape[:2], config.num_heads, -1)
            for name in ("query", "key", "value")
        )
        context = attend(query, key, value, example_numbers, Dropout(config.attention_dropout), self.speed.precision)
        attended = linear("attention_out", config.hidden_size, ("heads", "embed"))(context.reshape(x.shape))
        x = add_and_norm("attention_norm", x, attended, config.attention_out_dropout)

        inner = shard_rows(linear("mlp_in", config.mlp_size, ("embed", "mlp"))(x), "mlp")
        update = linear("mlp_out", config.hidden_size, ("mlp", "embed"))(ACTIVATIONS[config.activation](inner))
        return add_and_norm("mlp_norm", x, update, config.dropout), None


class Encoder(nn.Module):
    config: BertConfig
    speed: SpeedConfig

    @nn.compact
    def __call__(
        self,
        input_ids: Ids,
        attention_mask: Ids | None = None,
        token_type_ids: Ids | None = None,
        positions: Ids | None = None,
    ) -> Hidden:
        """`attention_mask` is 0 for padding, and may number packed examples 1, 2, ..."""
        config = self.config
        input_ids = jnp.asarray(input_ids)
        if input_ids.shape[1] > config.max_positions:
            raise UserError(
                f"Rows of {input_ids.shape[1]} tokens are past the model's {config.max_positions} positions. "
                "Shorten them."
            )
        examples = jnp.ones_like(input_ids) if attention_mask is None else jnp.asarray(attention_mask)
        segment_ids = jnp.zeros_like(input_ids) if token_type_ids is None else jnp.asarray(token_type_ids)
        positions = config.default_positions(examples) if positions is None else positions
        x = Embeddings(config, self.speed, name="embeddings")(input_ids, segment_ids, positions)

        layers = nn.scan(
            nn.remat(Block, prevent_cse=self.speed.unrolls) if self.speed.remat == "full" else Block,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=nn.broadcast,
            length=config.num_layers,
            unroll=config.num_layers if self.speed.unrolls and not self.is_initializing() else 1,
            metadata_params={nn.PARTITION_NAME: "layers"},
            check_constancy_invariants=False,  # no variable is broadcast, and the check traces the block twice
        )
        return layers(config, self.speed, name="layers")(x, examples)[0]
