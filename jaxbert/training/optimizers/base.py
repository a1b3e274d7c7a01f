"""The `optimizer` section of a config, and the table of optimizers that it chooses from."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import optax
from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from jaxbert.hardware.mesh import Mesh
from jaxbert.registry import Registry
from jaxbert.settings import Settings, ShareBelowOne

ScheduleName = Literal["linear", "linear_from_start", "linear_times_warmup", "constant", "stable_decay", "cosine"]


class OptimizerConfig(Settings):
    """The `optimizer` section, which chooses the update rule and the schedule of its learning rate."""

    name: str = "adam"
    """`adam` and `lamb` are the papers' own. `muon` trains the layers' matrices, and leaves the rest to Adam at the
    same rate. `optax.NAME` is [any optimizer of Optax](pretraining.md#optimizers), such as `optax.lion`."""
    arguments: dict[str, JsonValue] | None = None
    """Keyword arguments for an optimizer from Optax or a plugin, such as `{momentum: 0.9}`."""
    learning_rate: PositiveFloat = 1e-4
    """The peak learning rate."""
    schedule: ScheduleName = "linear"
    """How the rate changes after the warmup. `linear` falls from the peak in a line, and `cosine` along half a cosine.
    `linear_from_start` (BERT's) follows 1 - step/steps, and `linear_times_warmup` (ELECTRA's) multiplies the warmup
    by that too. `stable_decay` holds the peak, and falls in a line at the end."""
    final_fraction: ShareBelowOne = 0.0
    """The rate at which a falling schedule ends, as a share of the peak."""
    warmup_fraction: ShareBelowOne = 0.01
    """The share of the steps, at the start, in which the rate rises from zero."""
    decay_fraction: float = Field(default=0.3, gt=0, le=1)
    """The share of the steps, at the end, in which `stable_decay` falls."""
    long_phase_factor: PositiveFloat = 1.0
    """The rate is multiplied by this once the short phase is over. It has no effect on a run with a single phase."""
    rewarm_step: NonNegativeInt | None = None
    """The step at which a second warmup begins. A branch that lengthens a run sets it."""
    rewarm_rate: NonNegativeFloat = 0.0
    """The rate from which that second warmup rises. The branch sets it to the rate that its source had reached."""
    beta1: ShareBelowOne = 0.9
    """The share of the gradient's running mean that is kept at each step."""
    beta2: ShareBelowOne = 0.999
    """The share of the squared gradient's running mean that is kept at each step."""
    epsilon: PositiveFloat = 1e-6
    """A small number that keeps the update's denominator from zero. It is added before any bias correction."""
    bias_correction: bool = True
    """Correct the running means for having started at zero. BERT's Adam does not."""
    weight_decay: NonNegativeFloat = 0.01
    """Each step shrinks a weight by this times the learning rate, as in AdamW."""
    decay_applies_to: Literal["matrices", "all"] = "matrices"
    """The parameters that weight decay shrinks. `all` includes norms and biases, as in RoBERTa."""
    layer_decay: float = Field(default=1, gt=0, le=1)
    """Each layer learns at this times the rate of the one above it. A head has the full rate, and the embeddings count
    as the lowest layer."""
    embedding_factor: PositiveFloat = 1.0
    """The token embeddings learn at this times the rate."""
    clip_norm: PositiveFloat | None = 1.0
    """A gradient with a larger global norm is scaled down to this one. `null` turns clipping off."""

    @model_validator(mode="after")
    def _names_an_optimizer(self) -> Self:
        if self.kind.check:
            self.kind.check(self)
        return self

    @property
    def kind(self) -> "OptimizerKind":
        """The registered optimizer that `name` chooses. Whatever follows a dot is for that optimizer to read."""
        return OPTIMIZERS.choose(self.name.partition(".")[0])


class OptimizerSetup(NamedTuple):
    """Holds what an optimizer is built from. It is built anew, inside the compiled step, with each step's rate."""

    config: OptimizerConfig
    learning_rate: jax.Array  # of this step
    step: jax.Array  # the number of earlier steps
    boxed_params: Any  # each parameter's shape and axis names, as an `nn.Partitioned`
    decays: Any  # a tree like the parameters, which is True where `config.weight_decay` applies
    dtype: Any  # the type that the model's matrix products use
    mesh: Mesh | None


class OptimizerKind(NamedTuple):
    """Describes an entry in the table of optimizers."""

    build: Callable[[OptimizerSetup], optax.GradientTransformation]
    stacked_layers: bool = False  # whether it takes each weight of all the layers as one array, as they are stored
    check: Callable[[OptimizerConfig], object] | None = None  # raises a UserError for settings that it cannot follow
    describe: Callable[[OptimizerConfig], str] | None = None  # returns a line for the start of a run


OPTIMIZERS = Registry[OptimizerKind]("optimizer.name", default="adam")


def is_stack(box: nn.Partitioned) -> bool:
    """Returns whether a parameter holds one weight of every layer, along its first axis."""
    return box.names[:1] == ("layers",)


def own_axes(box: nn.Partitioned) -> tuple[int, ...]:
    """Returns the axes of one layer's weight. They are found by name, since a stack of biases has two axes too."""
    return tuple(axis for axis, name in enumerate(box.names) if name != "layers")


def is_matrix(box: nn.Partitioned) -> bool:
    """Returns whether a parameter is a matrix or a stack of matrices, as opposed to a bias or a norm's scale."""
    return len(own_axes(box)) > 1
