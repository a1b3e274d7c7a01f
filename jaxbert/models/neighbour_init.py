"""Starting values with which every head already looks at a neighbouring token.

From random values a small encoder spends thousands of steps at the loss of word frequencies alone, until
its heads discover what "next to" means. Only values change here, so the result is an ordinary BERT.
"""

import jax.numpy as jnp
import numpy as np

from jaxbert.models.network import Params

_MOST_DIMENSIONS = 32
_AMPLITUDE = 0.064
_GAIN = 2.0


def start(params: Params, num_heads: int, first_position: int) -> Params:
    """Gives the first dimensions over to sinusoids, and matches each query with a shifted key."""
    embeddings, layers = dict(params["embeddings"]), dict(params["layers"])
    rows, hidden = embeddings["positions"].shape
    head_width = hidden // num_heads
    pairs = min(_MOST_DIMENSIONS, head_width, hidden // 2) // 2
    used = 2 * pairs
    frequencies = np.pi / 2 * float(rows - first_position) ** -np.linspace(0, 1, pairs)

    angles = np.outer(np.arange(rows) - first_position, frequencies)
    positions = np.zeros((rows, hidden), np.float32)
    positions[:, :used] = _AMPLITUDE * np.hstack([np.sin(angles), np.cos(angles)])
    embeddings["positions"] = jnp.asarray(positions)
    for name in embeddings.keys() & {"tokens", "segments"}:
        embeddings[name] = embeddings[name].at[:, :used].set(0)

    query, key = np.zeros((2, hidden, hidden), np.float32)
    for head in range(num_heads):
        offset = (head // 2 + 1) * (1 if head % 2 else -1)  # -1, +1, -2, +2, ...
        cos, sin = np.diag(np.cos(offset * frequencies)), np.diag(np.sin(offset * frequencies))
        columns = slice(head * head_width, head * head_width + used)
        query[:used, columns] = np.block([[cos, -sin], [sin, cos]])
        key[:used, columns] = np.eye(used)
    for name, added in {"query": query, "key": key}.items():
        layers[name] = layers[name] | {"kernel": layers[name]["kernel"] + _GAIN * added}
    return {"embeddings": embeddings, "layers": layers}
