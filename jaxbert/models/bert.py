"""The BERT encoder."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from jaxbert.errors import UserError
from jaxbert.models import neighbour_init
from jaxbert.models.attention import attend
from jaxbert.models.dropout import Dropout
from jaxbert.models.heads import Classifier, MaskedLMHead, Pooler
from jaxbert.models.layers import ACTIVATIONS, INITIALIZERS, Axes, Initializer, dense, layer_norm, look_up, shard_rows
from jaxbert.models.network import Hidden, Ids, NetworkConfig, Params, SpeedConfig, Tokens, apply
from jaxbert.models.stack import run_layers


class BertConfig(NetworkConfig):
    architecture: str = "bert"
    vocab_size: PositiveInt = 30_522
    max_positions: PositiveInt = 512
    neighbour_init: bool = False

    parts: ClassVar[tuple[str, ...]] = ("encoder", "mlm_head", "pooler", "pair_head")

    @property
    def first_position(self) -> int:
        """The row of the position table that an example's first token takes."""
        return 0

    @property
    def attention_out_dropout(self) -> float:
        return self.dropout

    @property
    def embedding_width(self) -> int:
        return self.hidden_size

    @property
    def projects_embeddings(self) -> bool:
        return self.embedding_width != self.hidden_size

    @property
    def projection_initializer(self) -> Initializer:
        return INITIALIZERS[self.initializer]

    @property
    def shared_sublayers(self) -> tuple[str, ...]:
        return ()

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

    def init_parts(self, key: jax.Array) -> Params:
        speed, hidden = SpeedConfig(), jnp.zeros((1, 1, self.hidden_size))
        encoder_key, *keys = jax.random.split(key, 4)
        encoder = self.init_encoder(encoder_key)
        return {
            "encoder": encoder,
            "mlm_head": self.masked_lm_head(speed).init(keys[0], hidden, self.token_table(nn.unbox(encoder)))["params"],
            "pooler": self.pooler(speed).init(keys[1], hidden)["params"],
            "pair_head": self.pair_head(speed).init(keys[2], hidden)["params"],
        }

    def masked_lm_head(self, speed: SpeedConfig) -> nn.Module:
        return MaskedLMHead(self.activation, self.norm_epsilon, INITIALIZERS[self.initializer], speed)

    def pooler(self, speed: SpeedConfig) -> nn.Module:
        return Pooler(INITIALIZERS[self.initializer], speed)

    def pair_head(self, speed: SpeedConfig) -> nn.Module:
        return Classifier(2, INITIALIZERS[self.initializer], speed)

    def token_table(self, encoder_params: Params) -> jax.Array:
        return encoder_params["embeddings"]["tokens"]

    def token_logits(self, params: Params, hidden: jax.Array, speed: SpeedConfig) -> jax.Array | None:
        if "mlm_head" not in params:
            return None
        return apply(self.masked_lm_head(speed), params["mlm_head"], hidden, self.token_table(params["encoder"]))

    def guess(self, params: Params, tokens: Tokens, columns: Ids, speed: SpeedConfig) -> jax.Array | None:
        if "mlm_head" not in params:
            return None
        hidden = apply(self.encoder(speed), params["encoder"], *tokens)
        return self.token_logits(params, jnp.take_along_axis(hidden, columns[..., None], axis=1), speed)

    def continued(self) -> Self:
        return self.model_copy(update={"neighbour_init": False})

    def fixed_parameters(self) -> list[str]:
        return ["embeddings/positions"] if self.neighbour_init else []

    def flops_per_token(self, seq_len: int, target_share: float) -> float:
        hidden, width = self.hidden_size, self.embedding_width
        layer = 4 * hidden**2 + 2 * hidden * self.mlp_size + 2 * hidden * seq_len
        projection = self.projects_embeddings * width * hidden
        return 6 * (projection + self.num_layers * layer + target_share * width * (hidden + self.vocab_size))


class Embeddings(nn.Module):
    config: BertConfig
    speed: SpeedConfig

    @nn.compact
    def __call__(self, input_ids: Ids, segment_ids: Ids, positions: Ids) -> Hidden:
        config = self.config

        def table(name: str, entries: int, axis: str) -> Any:
            init = nn.with_logical_partitioning(INITIALIZERS[config.initializer], (axis, "embed"))
            return self.param(name, init, (entries, config.embedding_width))

        x = look_up(table("tokens", config.vocab_size, "vocab"), input_ids)
        position_table = table("positions", config.first_position + config.max_positions, "positions")
        x += look_up(position_table, config.first_position + positions)
        if config.num_segments:
            x += look_up(table("segments", config.num_segments, "segments"), segment_ids)
        return Dropout(config.dropout)(layer_norm(config.norm_epsilon, self.speed, "norm")(x))


class Tap(NamedTuple):
    """What a layer gave, and the two factors of its attention scores."""

    hidden: Hidden
    query: Any = None
    key: Any = None


class Block(nn.Module):
    config: BertConfig
    speed: SpeedConfig
    is_tapped: bool = False

    @nn.compact
    def __call__(self, x: Hidden, example_numbers: Ids, _: None) -> tuple[Hidden, Any]:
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
        return add_and_norm("mlp_norm", x, update, config.dropout), (query, key) if self.is_tapped else None


class Encoder(nn.Module):
    config: BertConfig
    speed: SpeedConfig

    def __call__(
        self,
        input_ids: Ids,
        attention_mask: Ids | None = None,
        token_type_ids: Ids | None = None,
        positions: Ids | None = None,
    ) -> Hidden:
        """`attention_mask` is 0 for padding, and may number packed examples 1, 2, ..."""
        x, examples = self._embed(input_ids, attention_mask, token_type_ids, positions)
        return self._run(x, examples, range(self.config.num_layers))[0]

    def tap(
        self, ids: Ids, examples: Ids, segments: Ids, positions: Ids | None, layers: Sequence[int]
    ) -> dict[int, Tap]:
        """Of the embeddings, as 0, and of these rising layers, from 1. The others keep nothing."""
        x, examples = self._embed(ids, examples, segments, positions)
        taps = {0: Tap(x)}
        for layer in layers:
            if between := range(max(taps), layer - 1):
                x, _ = self._run(x, examples, between)
            x, (query, key) = self._run(x, examples, range(layer - 1, layer), is_tapped=True)
            taps[layer] = Tap(x, query[0], key[0])
        return taps

    def _run(self, x: Hidden, examples: Ids, layers: range, is_tapped: bool = False) -> tuple[Hidden, Any]:
        block = Block(self.config, self.speed, is_tapped, parent=None)
        return run_layers(self, block, layers, self.speed, x, examples, shared=self.config.shared_sublayers)

    @nn.compact
    def _embed(
        self, input_ids: Ids, attention_mask: Ids | None, token_type_ids: Ids | None, positions: Ids | None
    ) -> tuple[Hidden, Ids]:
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
        if config.projects_embeddings:
            init = config.projection_initializer
            x = shard_rows(dense(config.hidden_size, ("narrow", "embed"), init, self.speed, "projection")(x))
        return x, examples
