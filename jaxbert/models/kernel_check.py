"""Sets a fused attention kernel beside the reference, on the device that will run it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.models.fused_attention import FUSED, Kernel
from jaxbert.models.kernel_choice import Choice
from jaxbert.models.plain_attention import Sight, plain

TOLERANCE = 0.03  # bfloat16 rounds by 0.004, and a token that sees the wrong example is off by tenths


def announce(choices: list[Choice], said: set[str]) -> None:
    """Says which kernels a step uses, unless that has been `said`, and refuses one that is wrong here."""
    for kernel, reason, length, head_width, is_unpacked in choices:
        if (line := f"Attention: {kernel}, since {reason}.") not in said:
            console.say(line)
            said.add(line)
        error = relative_error(FUSED[kernel], length, head_width, is_unpacked) if kernel in FUSED else 0
        if not error < TOLERANCE:
            raise UserError(
                f"{kernel} attention is off by {error:.0%} from the reference on this device, so nothing was trained "
                "with it. Use speed.attention=plain, and report the versions of JAX and the driver."
            )


def relative_error(kernel: Kernel, length: int, head_width: int, is_unpacked: bool, dtype: Any = jnp.bfloat16) -> float:
    """The worst among the output and the three gradients, on a full row, a padded one and an empty one."""
    ends = np.array([[length, 0, 0], [length // 5, length // 2, length * 3 // 4], [0, 0, 0]])
    examples = (np.arange(length) < ends[..., None]).sum(axis=1)
    examples = np.minimum(examples, 1) if is_unpacked else examples
    *inputs, weights = jnp.asarray(np.random.default_rng(0).normal(size=(4, 3, length, 2, head_width)), dtype)
    is_real = (examples != 0)[..., None, None]

    @functools.partial(jax.jit, static_argnums=0)
    def results(kernel: Kernel, inputs: list[jax.Array], examples: jax.Array) -> list[jax.Array]:
        output, backward = jax.vjp(lambda q, k, v: kernel(q, k, v, Sight(examples, is_unpacked)), *inputs)
        # A product, so that a NaN in the padding shows: it would reach the weights' gradients.
        return [x.astype(jnp.float32) for x in (output * is_real, *backward((weights * is_real).astype(output.dtype)))]

    exact = functools.partial(plain, precision=jax.lax.Precision.HIGHEST)
    pairs = zip(
        results(kernel, inputs, examples),
        results(exact, [x.astype(jnp.float32) for x in inputs], examples),
        strict=True,
    )
    return float(np.max([np.linalg.norm(found - wanted) / np.linalg.norm(wanted) for found, wanted in pairs]))
