"""The interface of a network, and the `speed` settings with which one is run."""

import abc
import sys
from contextvars import ContextVar
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from jaxbert.errors import UserError
from jaxbert.settings import Settings, ShareBelowOne
from jaxbert.text.tokenizers.tokenizer import Tokenizer

Params = dict[str, Any]
Ids = Int[Array, "rows length"]
Hidden = Float[Array, "rows length hidden"]
Tokens = tuple[Ids, Ids, Ids]  # input_ids, attention_mask, token_type_ids
ActivationName = Literal["gelu", "gelu_tanh", "relu"]
InitializerName = Literal["normal", "truncated_normal"]


PLANNED_PLATFORM: ContextVar[str | None] = ContextVar("planned_platform", default=None)


def platform() -> str:
    """Returns the platform that is being compiled for, which in a plan is not this machine's."""
    return PLANNED_PLATFORM.get() or jax.default_backend()


def apply(
    module: nn.Module, params: Params, *inputs: Any, dropout_key: jax.Array | None = None, method: str = "__call__"
) -> Any:
    """Calls a Flax module with these parameters. Dropout is on only if there is a `dropout_key`."""
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    return module.apply({"params": params}, *inputs, rngs=rngs, method=method)


class SpeedConfig(Settings):
    """The `speed` section. Its choices trade time, memory and rounding, and never change what a checkpoint holds."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the matrix products. `auto` is `float32` on a CPU and `bfloat16` elsewhere."""
    layers: Literal["auto", "scan", "unroll"] = "auto"
    """`unroll` compiles every layer, and `scan` one layer in a loop. `auto` scans only on a TPU."""
    remat: Literal["none", "products", "full"] = "none"
    """What the backward pass computes again to save memory: nothing, all but the matrix products, or whole layers."""
    attention: Literal["auto", "fused", "plain", "fused_dropout"] = "auto"
    """The [attention kernel](speed.md#attention-kernels). `auto` takes the fastest one that is proven."""
    compiler_flags: bool = True
    """Give XLA a few flags for a GPU or a TPU."""

    @property
    def compute_dtype(self) -> Any:
        """The type of the activations and the matrix products."""
        if self.dtype == "auto":
            return jnp.float32 if platform() == "cpu" else jnp.bfloat16
        return jnp.dtype(self.dtype).type

    @property
    def precision(self) -> jax.lax.Precision | None:
        """The precision to ask for. Accelerators round float32 products to fewer bits unless they are told not to."""
        return jax.lax.Precision.HIGHEST if self.compute_dtype == jnp.float32 else None

    @property
    def unrolls(self) -> bool:
        """Whether every layer is compiled by itself."""
        return platform() in ("cpu", "gpu") if self.layers == "auto" else self.layers == "unroll"


class EncoderInput(NamedTuple):
    """Holds rows of tokens as an encoder reads them."""

    ids: Ids
    examples: Ids  # 1, 2, ... for the examples in a row, and 0 for padding
    segments: Ids
    positions: Ids | None = None  # within each example, if there may be several
    one_example_per_row: bool = False  # a promise that each row is one example and then padding

    @classmethod
    def of(cls, input_ids: Ids, attention_mask: Ids | None, token_type_ids: Ids | None) -> Self:
        """Builds the input from the arrays that a `transformers` tokenizer gives."""
        ids = jnp.asarray(input_ids)
        examples = jnp.ones_like(ids) if attention_mask is None else jnp.asarray(attention_mask)
        return cls(ids, examples, jnp.zeros_like(ids) if token_type_ids is None else jnp.asarray(token_type_ids))


class EveryLayer(NamedTuple):
    """Holds what each layer of an encoder computes, as `transformers` reports it."""

    hidden_states: Float[Array, "embeddings_and_layers rows length hidden"]
    attentions: Float[Array, "layers rows heads queries keys"]


class TextHead(NamedTuple):
    """Says what a family puts between a text's summary token and the linear layer that classifies it."""

    activation: str | None = None  # of a new hidden layer; with none, the pretrained pooler takes its place
    dropout: float = 0.1


class NetworkConfig(Settings):
    """The `model` section. It describes an encoder and its heads, and builds their modules.

    Their parameters are a dictionary with an entry for each of `parts`, of which a model may lack some.
    """

    architecture: str
    """The kind of network."""
    vocab_size: PositiveInt
    """The number of tokens. A recipe gives the paper's, and the size of the store's vocabulary replaces it."""
    num_layers: PositiveInt = 12
    """The number of Transformer layers."""
    hidden_size: PositiveInt = 768
    """The width of each token's hidden state."""
    num_heads: PositiveInt = 12
    """The number of attention heads, which must divide the hidden size."""
    mlp_size: PositiveInt = 3072
    """The width inside each layer's MLP. In ModernBERT it is the width of each of the two gated halves."""
    max_positions: PositiveInt | None = None
    """The number of tokens in the longest input. XLNet has no such limit."""
    num_segments: NonNegativeInt = 2
    """The number of segment embeddings, which tell the texts of a pair apart. With 0 there are none."""
    activation: ActivationName = "gelu_tanh"
    """The MLP's activation. `gelu_tanh` is the approximate GELU of Google's code."""
    norm_epsilon: PositiveFloat = 1e-12
    """The small number that layer normalisation adds to the variance."""
    dropout: ShareBelowOne = 0.1
    """The dropout on the embeddings and on each sublayer's output. ModernBERT has it inside the MLP instead."""
    attention_dropout: ShareBelowOne = 0.1
    """The dropout on the attention weights, and in ModernBERT on attention's output too. It slows a GPU or a TPU."""
    initializer: InitializerName = "truncated_normal"
    """The distribution of the starting weights, whose standard deviation is 0.02."""

    parts: ClassVar[tuple[str, ...]]
    text_head: ClassVar[TextHead] = TextHead()
    summary_is_last: ClassVar[bool] = False  # whether the token that stands for a whole text ends it

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.num_heads={self.num_heads} does not divide model.hidden_size={self.hidden_size}. "
                "Change one of them; heads are usually 64 wide."
            )
        return self

    @property
    def longest_input(self) -> int:
        """The largest number of tokens that a row may have."""
        return self.max_positions or sys.maxsize

    @abc.abstractmethod
    def encoder(self, speed: SpeedConfig) -> nn.Module:
        """Returns a module that maps (input_ids, attention_mask, token_type_ids) to the last hidden states.

        It also has a method `states(text, columns)` and, if it can show its layers, one called `every_layer(text)`.
        """

    @abc.abstractmethod
    def init_encoder(self, key: jax.Array) -> Params:
        """Returns the encoder's starting parameters, boxed with their axis names."""

    @abc.abstractmethod
    def init_parts(self, key: jax.Array) -> Params:
        """Returns the starting parameters of the encoder and of every pretraining head, by part."""

    @abc.abstractmethod
    def token_table(self, encoder_params: Params) -> jax.Array:
        """Returns the token embeddings, which the pretraining head shares."""

    @abc.abstractmethod
    def token_logits(self, params: Params, hidden: jax.Array, speed: SpeedConfig) -> jax.Array | None:
        """Returns the pretraining head's logits for each hidden state, or None if `params` have no such head."""

    def masked_logits(self, params: Params, tokens: Tokens, columns: Ids, speed: SpeedConfig) -> jax.Array | None:
        """Returns the logits for the masked tokens at `columns`, or None if `params` have no head that gives them."""
        if "mlm_head" not in params:
            return None
        return self.token_logits(
            params, self.states(params["encoder"], EncoderInput.of(*tokens), speed, columns), speed
        )

    @abc.abstractmethod
    def flops_per_token(self, seq_len: int, target_share: float) -> float:
        """Returns the FLOPs in the matrix products of both passes, when that share of the tokens is predicted."""

    def spared_flops(self, seq_len: int, share: float) -> float:
        """Returns the FLOPs that `states` saves for each token when only that share of the columns is wanted."""
        return 0

    @property
    def pools_by_mean(self) -> bool:
        """Whether a text is classified from the mean of its tokens, and not from its summary token."""
        return False

    def task_head(self, outputs: int, speed: SpeedConfig) -> nn.Module | None:
        """Returns the family's own head for all tasks, if it has one. That must end in a dense layer named "out"."""
        return None

    def check_length(self, length: int, name: str = "the model") -> None:
        """Raises a UserError if rows of that length are too long for the network."""
        if length > self.longest_input:
            raise UserError(
                f"The rows have {length} tokens, and {name} takes {self.max_positions}. Lower train.seq_len or, for a "
                "network that you pretrain, raise model.max_positions."
            )

    def known_segments(self, segment_ids: Any) -> Any:
        """Returns the segment ids, which are all 0 for a network that has no second segment."""
        return segment_ids * (self.num_segments > 1)

    def with_known_segments(self, text: EncoderInput) -> EncoderInput:
        """Returns the input with only those segment ids that the network has embeddings for."""
        return text._replace(segments=self.known_segments(text.segments))

    def states(
        self,
        encoder: Params,
        text: EncoderInput,
        speed: SpeedConfig,
        columns: Ids | None,
        dropout_key: jax.Array | None = None,
    ) -> Hidden:
        """Returns the last hidden states at `columns`, or all of them. The last layer need not compute the others."""
        return apply(
            self.encoder(speed),
            encoder,
            self.with_known_segments(text),
            columns,
            dropout_key=dropout_key,
            method="states",
        )

    def every_layer(self, encoder: Params, text: EncoderInput, speed: SpeedConfig) -> EveryLayer:
        """Returns the hidden states and the attention weights of every layer."""
        if not hasattr(module := self.encoder(speed), "every_layer"):
            raise UserError(f"A network of model.architecture={self.architecture} gives only its last hidden states.")
        return apply(module, encoder, self.with_known_segments(text), method="every_layer")

    def read_window(self, encoder: Params, tokens: Tokens, memory: Any, speed: SpeedConfig) -> tuple[Hidden, Any]:
        """Returns the last hidden states of one stretch of a text, and what to remember for the next."""
        return apply(self.encoder(speed), encoder, *tokens), memory

    def template(self, tokenizer: Tokenizer) -> Tokenizer:
        """Returns the tokenizer, with the control tokens where this network expects them."""
        return tokenizer.for_segments(self.num_segments)

    def continued(self) -> Self:
        """Returns the network as a later run takes it over, without the settings that only shaped its start."""
        return self

    def free_keys(self, params: Params) -> list[str]:
        """Returns the settings that a later run may change, since none of `params` depends on them."""
        return ["dropout", "attention_dropout"]

    def fixed_parameters(self) -> list[str]:
        """Returns the paths of the encoder's parameters that pretraining must leave as they start."""
        return []

    def fixed_entries(self) -> dict[str, np.ndarray]:
        """Returns, by the path of a parameter that is fixed only in part, a mask of the entries that are."""
        return {}
