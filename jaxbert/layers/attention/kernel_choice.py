"""Chooses the attention kernel: the fastest one that does the config's exact mathematics."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxbert.errors import UserError
from jaxbert.layers.attention import kernel_check
from jaxbert.layers.attention.fused import SPLASH_TILE
from jaxbert.layers.attention.kernel_check import Shape
from jaxbert.layers.network import PLANNED_PLATFORM, SpeedConfig, platform

PLAIN, WITH_DROPOUT = "plain XLA", "jaxbert's own fused"
FEW_QUERIES = "few of the last layer's queries are needed"
_HAS_DROPOUT = "model.attention_dropout is not 0"
_SHORTEST_FOR_SPLASH = 512  # on shorter rows, a tile is too little work for its fixed cost
_AMPERE = 8.0
_BYTES_A_SCORE = 7  # that plain attention stores: the score in float32, its dropout mask, and its weight in bfloat16


class Choice(NamedTuple):
    """The kernel that attention of some shape uses, and the reason for it."""

    kernel: str
    reason: str
    shape: Shape


_RECORD: ContextVar[list[Choice] | None] = ContextVar("kernel_choices", default=None)


@contextlib.contextmanager
def recorded() -> Iterator[list[Choice]]:
    """Collects the distinct choices that are made while something is traced."""
    token = _RECORD.set(choices := list[Choice]())
    try:
        yield choices
    finally:
        _RECORD.reset(token)


def describe(choices: Sequence[Choice]) -> list[str]:
    """Returns the lines that tell a user which kernels a step uses, why, and what attention dropout costs."""
    lines = []
    for kernel, reason, shape in choices:
        if reason == FEW_QUERIES or shape.length == 1:  # a row of one token only initialises the parameters
            continue
        lines.append(f"{'Attention' if shape.reach is None else 'Windowed attention'}: {kernel}, since {reason}.")
        if reason == _HAS_DROPOUT and shape.reach is None:
            megabytes = _BYTES_A_SCORE * shape.heads * shape.length**2 / 1e6
            lines.append(
                f"Attention dropout rules out the fused kernel, so each layer stores about {megabytes:.2g} MB more for "
                "each row, and the step is slower: BERT-large takes two fifths longer on an H100. "
                "model.attention_dropout=0 turns it off, which departs from the papers' recipes."
            )
    return list(dict.fromkeys(lines))


def choose(speed: SpeedConfig, shape: Shape, obstacle: str | None = None) -> Choice:
    """Returns the kernel to use. An `obstacle` names a part of the mathematics that no fused kernel has.

    A fused kernel is first checked on the device. If it fails, `auto` takes plain attention and `fused` refuses.
    """
    is_required = speed.attention == "fused"
    if shape.reach is not None and not (platform() == "gpu" and shape.reach % 8 == 0):
        # Plain attention stores few scores in a window, so `fused` does not insist here.
        obstacle, is_required = "only cuDNN is given windows, in multiples of 16", False
    kernel = "cuDNN" if platform() == "gpu" else "splash"
    if shape.dropout and (speed.attention == "fused_dropout" or _is_proven_with_dropout(speed, shape)):
        kernel, obstacle = WITH_DROPOUT, obstacle or _obstacle_to_dropout(shape)
    elif shape.dropout:
        obstacle = _HAS_DROPOUT
    obstacle = _obstacle_here(speed, shape) or obstacle
    if speed.attention == "plain":
        obstacle = "speed.attention=plain"
    elif not is_required and platform() == "tpu" and shape.length < _SHORTEST_FOR_SPLASH and kernel != WITH_DROPOUT:
        obstacle = f"the rows are shorter than {_SHORTEST_FOR_SPLASH}" if obstacle in (None, _HAS_DROPOUT) else obstacle
    if not obstacle and not PLANNED_PLATFORM.get():
        obstacle = kernel_check.failure(kernel, shape)
    if obstacle and is_required:
        raise UserError(f"speed.attention=fused is not possible, since {obstacle}. Use speed.attention=auto.")
    choice = Choice(PLAIN if obstacle else kernel, obstacle or "it does the same mathematics", shape)
    if (record := _RECORD.get()) is not None and choice not in record:
        record.append(choice)
    return choice


def _is_proven_with_dropout(speed: SpeedConfig, shape: Shape) -> bool:
    """Returns whether `auto` takes the kernel that has dropout. A plan leaves room for plain attention instead."""
    is_on_a_gpu = platform() == "gpu" and not PLANNED_PLATFORM.get()
    return speed.attention == "auto" and is_on_a_gpu and not _obstacle_to_dropout(shape)


def _obstacle_here(speed: SpeedConfig, shape: Shape) -> str | None:
    """Returns why this platform has no fused kernel for that type and shape, or None if it has one."""
    if platform() not in ("gpu", "tpu"):
        return f"a {platform().upper()} has no fused kernel"
    if platform() == "gpu" and not (PLANNED_PLATFORM.get() or _has_cudnn_attention(jax.local_devices()[0])):
        return "cuDNN needs an NVIDIA GPU from Ampere on"
    if speed.compute_dtype != jnp.bfloat16:
        return "speed.dtype is not bfloat16"
    if shape.length % (multiple := SPLASH_TILE if platform() == "tpu" else 8):
        return f"the length, {shape.length}, is not a multiple of {multiple}"
    if shape.head_width % 8 or shape.head_width > 128:
        return f"the heads are {shape.head_width} wide, and not a multiple of 8 up to 128"
    return None


def _obstacle_to_dropout(shape: Shape) -> str | None:
    """Returns why the kernel that has dropout cannot take that shape, or None if it can."""
    if shape.reach is not None:
        return "the kernel with dropout has no window"
    if shape.length % SPLASH_TILE or shape.length.bit_count() > 1 or shape.head_width not in (32, 64, 128):
        return "the kernel with dropout needs a length of 128, 256, 512 and so on, and heads 32, 64 or 128 wide"
    if platform() == "gpu" and not importlib.util.find_spec("jax.experimental.pallas.triton"):
        return f"on a GPU the kernel with dropout needs Triton, which JAX {jax.__version__} lacks and 0.12.1 has"
    return None


def _has_cudnn_attention(device: jax.Device) -> bool:
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= _AMPERE
