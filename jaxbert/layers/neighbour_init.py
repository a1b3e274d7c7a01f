"""Sets starting values with which some attention heads already attend to a neighbouring token.

From random values, a small encoder spends thousands of steps at the loss of word frequencies alone, until its heads
discover what "next to" means. Only values change here, so the result is an ordinary model.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.layers import rotary
from jaxbert.layers.network import Params

_MOST_DIMENSIONS = 32
_AMPLITUDE = 0.2  # ten times a token's entries, which grow in training and would drown anything less
_GAIN = 1.5  # of queries and keys at a width of 128. The norm makes the sinusoids larger in a wider model
_PAIR_SCORE = 3.0  # what each rotary pair adds to a neighbour's score


def looking_heads(num_heads: int) -> int:
    """Returns how many heads start on a neighbour. The others stay free to look far, as a sentence task needs."""
    return max(min(2, num_heads), num_heads // 2)


def position_dimensions(width: int) -> int:
    """Returns how many of the embeddings' first dimensions are given over to the positions."""
    return min(_MOST_DIMENSIONS, width // 2) // 2 * 2


def start(params: Params, num_heads: int, num_layers: int, first_position: int) -> Params:
    """Returns the encoder's parts that change, for a network with a position table.

    The first dimensions carry sinusoids, and each query is matched with the key of a shifted position.
    """
    rows, width = params["embeddings"]["positions"].shape
    hidden = params["layers"]["query"]["kernel"].shape[-1]
    # They follow from the embeddings alone, which networks of two widths may share.
    pairs = position_dimensions(width) // 2
    frequencies = np.pi / 2 * float(rows - first_position) ** -np.linspace(0, 1, pairs)
    seen = frequencies[: min(hidden // num_heads, hidden // 2) // 2]
    gain = _GAIN * (128 / width) ** 0.25
    started = {
        "embeddings": _embeddings(params["embeddings"], np.outer(np.arange(rows) - first_position, frequencies)),
        "layers": _fetching(_looking(params["layers"], num_heads, seen, gain), num_heads, num_layers, 2 * len(seen)),
    }
    if "projection" in params:
        kernel = _projection(params["projection"]["kernel"], 2 * pairs, 2 * len(seen))
        started["projection"] = params["projection"] | {"kernel": kernel}
    return started


def start_rotary(params: Params, num_heads: int, bases: Sequence[float]) -> Params:
    """Returns the starting parameters of a network with rotary positions, given each layer's rotary base.

    The first dimensions carry a constant. The rotation turns that into a query that matches a neighbour's key.
    """
    tokens, layers = params["tokens"], params["layers"]
    hidden = tokens.shape[1]
    used, head_width = position_dimensions(hidden), hidden // num_heads
    signs = np.resize([1, -1], used)  # so that no norm takes it for the mean
    tokens = tokens.at[:, :used].set(_AMPLITUDE * 0.5**0.5 * signs)
    size_after_norm = tokens[0, 0] / tokens.std()
    query, key = np.zeros((2, len(bases), 1, num_heads, 2, head_width // 2), np.float32)
    for layer, head in np.ndindex(len(bases), looking_heads(num_heads)):
        angles = _offset(layer, head) * rotary.frequencies(head_width, bases[layer])[: max(1, head_width // 4)]
        query[layer, 0, head, :, : len(angles)] = np.cos(angles), np.sin(angles)
        key[layer, 0, head, 0, : len(angles)] = 1
    reading = (_PAIR_SCORE * head_width**0.5) ** 0.5 * signs[:, None] / (used * size_after_norm)
    for name, added in {"query": query, "key": key}.items():
        kernel = layers[name]["kernel"].at[:, :used].add(reading * added.reshape(len(bases), 1, hidden))
        layers = layers | {name: {"kernel": kernel}}
    return params | {"tokens": tokens, "layers": _fetching(layers, num_heads, len(bases), used)}


def _offset(layer: int, head: int) -> int:
    """Returns a head's neighbour: -1, +1, -2, +2 and so on. Every other layer mirrors it, to look both ways."""
    return (head // 2 + 1) * (1 if (head + layer) % 2 else -1)


def _embeddings(tables: Params, angles: np.ndarray) -> Params:
    waves = _AMPLITUDE * np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(angles), -1)
    used = waves.shape[1]
    cleared = {name: tables[name].at[:, :used].set(0) for name in tables.keys() & {"tokens", "segments"}}
    return tables | cleared | {"positions": jnp.zeros_like(tables["positions"]).at[:, :used].set(waves)}


def _projection(kernel: jax.Array, used: int, seen: int) -> jax.Array:
    """Returns a projection that passes the sinusoids through, and keeps the size of the other dimensions."""
    rest = kernel[used:, seen:] / jnp.linalg.norm(kernel[used:, seen:], axis=0)
    return jnp.zeros_like(kernel).at[:seen, :seen].set(np.eye(seen)).at[used:, seen:].set(rest)


def _looking(layers: Params, num_heads: int, frequencies: np.ndarray, gain: float) -> Params:
    query, key = np.zeros((2, *layers["query"]["kernel"].shape), np.float32)
    used, head_width = 2 * len(frequencies), query.shape[-1] // num_heads
    for layer, head in np.ndindex(len(query), looking_heads(num_heads)):
        angles = _offset(layer, head) * frequencies
        columns = slice(head * head_width, head * head_width + used)
        cos, sin = np.diag(np.cos(angles)), np.diag(np.sin(angles))
        query[layer, :used, columns] = np.kron(cos, np.eye(2)) + np.kron(sin, np.array([[0, -1], [1, 0]]))
        key[layer, :used, columns] = np.eye(used)
    added = {"query": query, "key": key}
    return layers | {name: layers[name] | {"kernel": layers[name]["kernel"] + gain * added[name]} for name in added}


def _fetching(layers: Params, num_heads: int, num_layers: int, used: int) -> Params:
    """Enlarges the values and outputs of the heads that attend to a neighbour, in all but the positions' dimensions.

    With the usual small weights, a head would pass on little of what it sees.
    """
    value, out = layers["value"]["kernel"], layers["attention_out"]["kernel"]
    hidden = value.shape[-1]
    columns = hidden // num_heads * looking_heads(num_heads)
    # Less in a deep model, whose layers would otherwise leave nothing of the sinusoids.
    size = min(1, 2 / num_layers) ** 0.25 * hidden**-0.5
    kernels = {
        "value": value.at[:, :, :columns].multiply(size / value.std()).at[:, :used, :columns].set(0),
        "attention_out": out.at[:, :columns].multiply(size / out.std()).at[:, :columns, :used].set(0),
    }
    return layers | {name: layers[name] | {"kernel": kernel} for name, kernel in kernels.items()}
