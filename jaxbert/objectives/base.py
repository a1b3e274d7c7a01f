"""The base classes of pretraining objectives and of their config sections."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.data.layouts import LAYOUTS, RowsConfig
from jaxbert.data.masking import Masked, MaskingConfig, mask
from jaxbert.data.rows import Batch
from jaxbert.errors import UserError
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig
from jaxbert.layers.networks import NETWORKS
from jaxbert.settings import Settings
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.losses import cross_entropy
from jaxbert.training.objective import Objective
from jaxbert.training.tally import Totals

EvaluationSettings = Mapping[str, Mapping[str, Any]]
_Network = TypeVar("_Network", bound=NetworkConfig)
_LEAST_GAIN = 0.1  # nats under the baseline, which any head that uses context manages


def ignores_context(scores: Mapping[str, float]) -> bool:
    """Returns whether held-out scores are no better than those of word frequencies alone."""
    return "masked_loss" in scores and scores["masked_loss"] > scores["unigram_loss"] - _LEAST_GAIN


@dataclass(frozen=True)
class Setup(Generic[_Network]):
    """Holds what an objective is built from, besides its own section of the config."""

    network: _Network
    speed: SpeedConfig
    masking: MaskingConfig
    tokenizer: Tokenizer
    log_frequencies: np.ndarray
    teacher: _Network | None = None
    carried_parts: tuple[str, ...] = ()  # of a starting model, which the run keeps even if it does not train them


class ObjectiveConfig(Settings):
    """The `objective` section. Each subclass describes one objective, and builds it."""

    name: str
    """What the network learns. See [The systems](systems.md) and [Distillation](distillation.md)."""
    frequency_bias: bool = False
    """Start the output layer's bias at each token's log frequency in the training text."""

    parts: ClassVar[tuple[str, ...]]  # the parts of the network that the objective trains
    layouts: ClassVar[tuple[str, ...]] = ()  # those that it needs; if empty, any that cuts examples will do
    # If not None, `evaluate` scores a model that has these parts by this objective, with these settings.
    evaluation_settings: ClassVar[EvaluationSettings | None] = None

    @abc.abstractmethod
    def build(self, setup: Setup[Any]) -> "TokenPrediction[Any]":
        """Returns the objective that this section describes."""

    def check_settings(self, network: NetworkConfig, rows: RowsConfig, masking: MaskingConfig) -> None:
        """Raises a UserError if the objective does not suit the config's network, rows or masking."""
        if not set(self.parts) <= set(network.parts):
            able = [name for name, kind in NETWORKS.items() if set(self.parts) <= set(kind.parts)]
            raise UserError(
                f"objective.name={self.name} trains {', '.join(able)}, and the network is {network.architecture}. "
                "Start from that network's own recipe: `jaxbert configs` lists them."
            )
        layouts = self.layouts or [name for name in LAYOUTS if not RowsConfig(layout=name).is_ordered]
        if rows.layout not in layouts:
            raise UserError(
                f"objective.name={self.name} needs rows.layout={' or '.join(layouts)}, not {rows.layout}. "
                + self._layout_remedy()
            )

    def segments_needed(self, rows: RowsConfig, seq_len: int) -> int:
        """Returns how many segment embeddings the network must have."""
        return rows.num_segments(seq_len)

    def check_rows(self, rows: Any) -> None:
        """Raises a UserError if the objective cannot be learned from a phase's rows."""

    def _layout_remedy(self) -> str:
        """Returns the advice for a layout that does not suit this objective."""
        return "Change one of the two."


class TokenPrediction(Objective, Generic[_Network]):
    """The base of objectives that predict some tokens. It scores them beside the word-frequency baseline."""

    token_loss: ClassVar[str]  # the name of the loss term for the predicted tokens
    token_head: ClassVar[str]  # the part that holds the output bias

    def __init__(self, config: ObjectiveConfig, setup: Setup[_Network]) -> None:
        self.config = config
        self.setup = setup
        self.weights = {self.token_loss: 1.0}
        self._untrained_parts = [part for part in setup.carried_parts if part not in config.parts]
        fixed_in_encoder = [f"encoder/{path}" for path in setup.network.fixed_parameters()]
        self.fixed_parameters = fixed_in_encoder + self._untrained_parts
        self.fixed_entries = {f"encoder/{path}": mask for path, mask in setup.network.fixed_entries().items()}

    def init(self, key: jax.Array) -> Params:
        network, frequencies = self.setup.network, self.setup.log_frequencies
        parts = network.init_parts(key)
        if self.config.frequency_bias:
            bias = np.pad(frequencies, (0, network.vocab_size - len(frequencies)), "minimum")
            head = parts[self.token_head]
            head["bias"] = head["bias"].replace_boxed(jnp.asarray(bias - bias.mean()))
        return {name: parts[name] for name in (*self.config.parts, *self._untrained_parts)}

    def flops_per_token(self, seq_len: int) -> float:
        return self.setup.network.flops_per_token(seq_len, self.setup.masking.rate)

    def is_worse_than_guessing(self, heldout: Mapping[str, float]) -> bool:
        return heldout.get(self.token_loss, 0) > 2 * np.log(self.setup.network.vocab_size)

    def warnings(self, heldout: Mapping[str, float]) -> list[str]:
        if not ignores_context(heldout):
            return []
        return [
            f"The held-out masked_loss, {heldout['masked_loss']:.2f}, is no better than that of word frequencies, "
            f"{heldout['unigram_loss']:.2f}. This is normal early in training. If it lasts, try a lower rate or a "
            "`fast` recipe, and look at the rows with `jaxbert inspect`."
        ]

    def notes(self, inputs: Any) -> dict[str, jax.Array]:
        """Returns extra values for `inspect` to show, each with one entry for every row or for every token."""
        return {}

    def _mask(self, rows: Batch) -> Masked:
        return mask(rows, self.setup.masking, self.setup.tokenizer, self.setup.log_frequencies)

    def _token_counts(self, masked: Masked, example_numbers: jax.Array) -> Totals:
        targets, hidden = masked.is_target.sum(), masked.is_hidden.sum()
        counts = {self.token_loss: targets, "accuracy": targets, "masked_loss": hidden, "unigram_loss": hidden}
        return counts | {"tokens": jnp.count_nonzero(example_numbers)}

    def _token_sums(self, logits: Any, masked: Masked) -> Totals:
        losses = cross_entropy(logits, masked.targets)
        return {
            self.token_loss: losses.sum(where=masked.is_target),
            "accuracy": jnp.sum(masked.is_target & (logits.argmax(-1) == masked.targets)),
            # A target left visible can be copied, so the baseline is compared on the others.
            "masked_loss": losses.sum(where=masked.is_hidden),
            "unigram_loss": -jnp.asarray(self.setup.log_frequencies)[masked.targets].sum(where=masked.is_hidden),
        }
