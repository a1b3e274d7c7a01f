"""The BERT encoder."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveInt, model_validator

from jaxbert.errors import UserError
from jaxbert.layers import matching_head, neighbour_init
from jaxbert.layers.attention.attend import attend
from jaxbert.layers.attention.reference import AttentionMask, attention_weights
from jaxbert.layers.basic import (
    INITIALIZERS,
    Axes,
    Dense,
    Initializer,
    activate,
    at,
    dense,
    look_up,
    shard_rows,
)
from jaxbert.layers.dropout import Dropout
from jaxbert.layers.heads import Classifier, MaskedLMHead, Pooler
from jaxbert.layers.network import EncoderInput, EveryLayer, Hidden, Ids, NetworkConfig, Params, SpeedConfig, apply
from jaxbert.layers.norm import layer_norm
from jaxbert.layers.stack import run_layers


class BertConfig(NetworkConfig):
    """The `model` section of BERT. Its relatives override the properties in which they differ."""

    architecture: str = "bert"
    vocab_size: PositiveInt = 30_522
    max_positions: PositiveInt = 512
    neighbour_init: bool = False
    """Start with heads that [attend to neighbours](pretraining.md#the-neighbour-init), and freeze the positions."""
    matching_head: bool | Literal["auto"] = False
    """Give the first layer a fixed head that [finds the words which a pair shares](pretraining.md#the-matching-head).
    `auto` does so if the network has room for one."""

    parts: ClassVar[tuple[str, ...]] = ("encoder", "mlm_head", "pooler", "pair_head")

    @model_validator(mode="after")
    def _matching_head_is_possible(self) -> Self:
        if self.matching_head is True and (missing := self._missing_for_a_matching_head()):
            raise UserError(f"model.matching_head needs {' and '.join(missing)}. Or use model.matching_head=false.")
        return self

    @property
    def has_matching_head(self) -> bool:
        """Whether the network starts with a matching head."""
        return bool(self.matching_head) and not self._missing_for_a_matching_head()

    def _missing_for_a_matching_head(self) -> list[str]:
        needs = {
            "model.neighbour_init=true": self.neighbour_init,
            "model.num_segments=2": self.num_segments > 1,
            "three heads or more, each at least 4 wide": 3 <= self.num_heads <= self.hidden_size // 4,
            "embeddings as wide as the layers": not self.projects_embeddings,
            "layers that share no parameters": not self.shared_sublayers,
        }
        return [need for need, is_met in needs.items() if not is_met]

    @property
    def first_position(self) -> int:
        """The row of the position table that an example's first token takes."""
        return 0

    @property
    def attention_out_dropout(self) -> float:
        """The dropout on attention's output."""
        return self.dropout

    @property
    def embedding_width(self) -> int:
        """The width of the embedding tables."""
        return self.hidden_size

    @property
    def projects_embeddings(self) -> bool:
        """Whether a linear layer takes the embeddings to the hidden size."""
        return self.embedding_width != self.hidden_size

    @property
    def projection_initializer(self) -> Initializer:
        """The distribution that this linear layer starts from."""
        return INITIALIZERS[self.initializer]

    @property
    def shared_sublayers(self) -> tuple[str, ...]:
        """The names of the sublayers whose parameters all the layers share."""
        return ()

    def default_positions(self, attention_mask: Ids) -> Ids:
        """Returns each token's position, for rows that hold one example each."""
        return jnp.broadcast_to(jnp.arange(attention_mask.shape[1]), attention_mask.shape)

    def encoder(self, speed: SpeedConfig) -> nn.Module:
        return Encoder(self, speed)

    def init_encoder(self, key: jax.Array) -> Params:
        boxed = self.encoder(SpeedConfig()).init(key, jnp.zeros((1, 1), jnp.int32))["params"]
        if not self.neighbour_init:
            return boxed
        started = neighbour_init.start(nn.unbox(boxed), self.num_heads, self.num_layers, self.first_position)
        if self.has_matching_head:
            started = matching_head.start(started, self.num_heads, jax.random.fold_in(key, 1))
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
        """Returns the head that predicts masked tokens."""
        return MaskedLMHead(self.activation, self.norm_epsilon, INITIALIZERS[self.initializer], speed)

    def pooler(self, speed: SpeedConfig) -> nn.Module:
        """Returns the layer that sums a text up from its first token."""
        return Pooler(INITIALIZERS[self.initializer], speed)

    def pair_head(self, speed: SpeedConfig) -> nn.Module:
        """Returns the head that judges a pair of segments."""
        return Classifier(2, INITIALIZERS[self.initializer], speed)

    def token_table(self, encoder_params: Params) -> jax.Array:
        return encoder_params["embeddings"]["tokens"]

    def token_logits(self, params: Params, hidden: jax.Array, speed: SpeedConfig) -> jax.Array | None:
        if "mlm_head" not in params:
            return None
        return apply(self.masked_lm_head(speed), params["mlm_head"], hidden, self.token_table(params["encoder"]))

    def continued(self) -> Self:
        return self.model_copy(update={"neighbour_init": False, "matching_head": False})

    def fixed_parameters(self) -> list[str]:
        fixed = {"embeddings/positions": self.neighbour_init, "embeddings/segments": self.has_matching_head}
        return [path for path, is_fixed in fixed.items() if is_fixed]

    def fixed_entries(self) -> dict[str, np.ndarray]:
        return (
            matching_head.fixed_entries(self.num_layers, self.hidden_size, self.num_heads)
            if self.has_matching_head
            else {}
        )

    def flops_per_token(self, seq_len: int, target_share: float) -> float:
        hidden, width = self.hidden_size, self.embedding_width
        layer = 4 * hidden**2 + 2 * hidden * self.mlp_size + 2 * hidden * seq_len
        projection = self.projects_embeddings * width * hidden
        spared = self.spared_flops(seq_len, target_share) if target_share else 0
        return 6 * (projection + self.num_layers * layer + target_share * width * (hidden + self.vocab_size)) - spared

    def spared_flops(self, seq_len: int, share: float) -> float:
        return 6 * (1 - share) * self.hidden_size * (self.hidden_size + 2 * self.mlp_size + 2 * seq_len)


class Embeddings(nn.Module):
    """Adds up the embeddings of each token, its position and its segment, and normalises them."""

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


class LayerOutput(NamedTuple):
    """Holds a layer's hidden states, and the queries and keys whose products are its attention scores."""

    hidden: Hidden
    query: Any = None
    key: Any = None


class Block(nn.Module):
    """One Transformer layer, with a norm after each sublayer."""

    config: BertConfig
    speed: SpeedConfig
    keeps_queries_and_keys: bool = False

    @nn.compact
    def __call__(self, x: Hidden, common: tuple[AttentionMask, Ids | None], _: None) -> tuple[Hidden, Any]:
        config, (attention_mask, columns) = self.config, common

        def linear(name: str, features: int, axes: Axes) -> Dense:
            return dense(features, axes, INITIALIZERS[config.initializer], self.speed, name)

        def add_and_norm(name: str, x: Hidden, update: Hidden, dropout: float) -> Hidden:
            summed = shard_rows(x + Dropout(dropout)(update))
            return layer_norm(config.norm_epsilon, self.speed, name)(summed)

        projections = [linear(name, config.hidden_size, ("embed", "heads")) for name in ("query", "key", "value")]
        query, key, value = (layer(x).reshape(*x.shape[:2], config.num_heads, -1) for layer in projections)
        context = attend(query, key, value, attention_mask, Dropout(config.attention_dropout), self.speed, columns)
        x = at(columns, x)
        attended = linear("attention_out", config.hidden_size, ("heads", "embed"))(context.reshape(x.shape))
        x = add_and_norm("attention_norm", x, attended, config.attention_out_dropout)

        inner = shard_rows(linear("mlp_in", config.mlp_size, ("embed", "mlp"))(x), "mlp")
        update = linear("mlp_out", config.hidden_size, ("mlp", "embed"))(activate(config.activation, inner))
        return add_and_norm("mlp_norm", x, update, config.dropout), (
            query,
            key,
        ) if self.keeps_queries_and_keys else None


class Encoder(nn.Module):
    """Maps token ids to hidden states."""

    config: BertConfig
    speed: SpeedConfig

    def __call__(self, input_ids: Ids, attention_mask: Ids | None = None, token_type_ids: Ids | None = None) -> Hidden:
        return self.states(EncoderInput.of(input_ids, attention_mask, token_type_ids), None)

    def states(self, text: EncoderInput, columns: Ids | None) -> Hidden:
        """Returns the last hidden states at each row's `columns`, or at every position."""
        x, layers = self._embed(text), range(self.config.num_layers)
        if columns is None:
            return self._run(x, text, layers)[0]
        return self._run(self._run(x, text, layers[:-1])[0], text, layers[-1:], columns)[0]

    def layer_outputs(self, text: EncoderInput, layers: Sequence[int]) -> dict[int, LayerOutput]:
        """Returns the outputs of the given layers, in rising order. Layer 0, the embedding output, is always there."""
        x = self._embed(text)
        outputs = {0: LayerOutput(x)}
        for layer in layers:
            x, _ = self._run(x, text, range(max(outputs), layer - 1))
            x, (query, key) = self._run(x, text, range(layer - 1, layer), keeps_queries_and_keys=True)
            outputs[layer] = LayerOutput(x, query[0], key[0])
        return outputs

    def every_layer(self, text: EncoderInput) -> EveryLayer:
        """Returns the hidden states and the attention weights of every layer."""
        outputs = list(self.layer_outputs(text, range(1, self.config.num_layers + 1)).values())
        attention_mask, precision = AttentionMask(text.examples), self.speed.precision
        weights = [attention_weights(query, key, attention_mask, precision) for _, query, key in outputs[1:]]
        return EveryLayer(jnp.stack([output.hidden for output in outputs]), jnp.stack(weights))

    def _run(
        self,
        x: Hidden,
        text: EncoderInput,
        layers: range,
        columns: Ids | None = None,
        keeps_queries_and_keys: bool = False,
    ) -> tuple[Hidden, Any]:
        block, attention_mask = (
            Block(self.config, self.speed, keeps_queries_and_keys, parent=None),
            AttentionMask(text.examples, text.one_example_per_row),
        )
        return run_layers(
            self, [block], layers, self.speed, x, (attention_mask, columns), shared=self.config.shared_sublayers
        )

    @nn.compact
    def _embed(self, text: EncoderInput) -> Hidden:
        config = self.config
        config.check_length(text.ids.shape[1])
        positions = config.default_positions(text.examples) if text.positions is None else text.positions
        x = Embeddings(config, self.speed, name="embeddings")(text.ids, text.segments, positions)
        if config.projects_embeddings:
            init = config.projection_initializer
            x = shard_rows(dense(config.hidden_size, ("narrow", "embed"), init, self.speed, "projection")(x))
        return x
