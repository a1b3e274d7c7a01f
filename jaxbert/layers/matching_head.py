"""Builds one attention head that reports, for each token of a pair's first text, whether the second has it too.

Comparing two texts begins with finding the words that they share, and masked language modelling takes very long to
teach that. So the last head of the first layer is written down and kept fixed. Its queries and keys are one projection
of the token embeddings, so a token attends to its own copies and to similar tokens; it prefers those in the second
segment; and its value says which segment it has found. Only values change here, so the result is an ordinary model.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.layers.neighbour_init import position_dimensions
from jaxbert.layers.network import Params

_SEGMENT = 0.2  # the size of the second segment's two entries, like that of the positions' sinusoids
_GAIN = 1.5  # of queries and keys. With more, a token is held by itself and overlooks a copy
_PULL = 2.0  # toward the second segment. Without it the two texts' findings cancel, and fine-tuning misses them
_OUTPUT = 0.5  # the deviation of the weights with which the finding is written


def start(params: Params, num_heads: int, key: jax.Array) -> Params:
    """Returns the parameters of an encoder that has the neighbour init, with the matching head in them."""
    embeddings, layers = params["embeddings"], params["layers"]
    hidden = embeddings["tokens"].shape[1]
    width, (marks, words) = hidden // num_heads, _dimensions(hidden)
    projection_key, output_key = jax.random.split(key)

    # All of the head's columns but the last compare tokens. The last reads the segment, by the difference of its marks.
    projection = jax.nn.initializers.orthogonal(_GAIN * (64 / width) ** 0.25)(
        projection_key, (hidden - words.start, width - 1)
    )
    matching = jnp.zeros((hidden, width)).at[words, :-1].set(projection)
    segment = jnp.zeros((hidden, width)).at[marks, -1].set(np.array([0.5, -0.5]))
    output = (
        jnp.zeros((width, hidden)).at[-1, words].set(_OUTPUT * jax.random.normal(output_key, (hidden - words.start,)))
    )
    kernels = {"query": matching, "key": matching + width**0.25 * segment, "value": segment}
    changed = {
        name: layers[name] | {"kernel": layers[name]["kernel"].at[0, :, -width:].set(kernels[name])} for name in kernels
    }
    changed["query"]["bias"] = layers["query"]["bias"].at[0, -1].set(_PULL * width**0.25)
    changed["attention_out"] = layers["attention_out"] | {
        "kernel": layers["attention_out"]["kernel"].at[0, -width:].set(output)
    }
    tables = {
        "tokens": embeddings["tokens"].at[:, marks].set(0),
        "segments": jnp.zeros_like(embeddings["segments"]).at[1, marks].set(np.array([_SEGMENT, -_SEGMENT])),
    }
    return params | {"embeddings": embeddings | tables, "layers": layers | changed}


def fixed_entries(num_layers: int, hidden: int, num_heads: int) -> dict[str, np.ndarray]:
    """Returns which entries of the encoder's parameters make up the head, as masks that broadcast to them."""
    is_mark, in_head = np.zeros(hidden, bool), np.zeros((num_layers, hidden), bool)
    is_mark[_dimensions(hidden)[0]], in_head[0, -(hidden // num_heads) :] = True, True
    masks = {f"embeddings/{path}": is_mark for path in ("tokens", "norm/scale", "norm/bias")}
    for name in ("query", "key", "value"):
        masks |= {f"layers/{name}/kernel": in_head[:, None], f"layers/{name}/bias": in_head}
    return masks | {"layers/attention_out/kernel": in_head[:, :, None]}


def _dimensions(hidden: int) -> tuple[slice, slice]:
    """Returns the two dimensions that mark the segment, which follow the positions', and those left for the tokens."""
    first = position_dimensions(hidden)
    return slice(first, first + 2), slice(first + 2, hidden)
