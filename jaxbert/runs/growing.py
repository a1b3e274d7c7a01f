"""Gives trained parameters more words, another vocabulary, or more positions."""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import numpy as np

from jaxbert.hardware.mesh import map_boxes
from jaxbert.layers.network import NetworkConfig, Params


def grown(params: Params, old: NetworkConfig, new: NetworkConfig, words: Mapping[int, Sequence[int]]) -> Params:
    """Returns `params` at the new size, in which new positions repeat the old ones.

    Each id in `words` starts as the mean of its old pieces. One that has none is drawn like the rarer old tokens.
    """

    def grow(box: nn.Partitioned, array: np.ndarray) -> np.ndarray:
        size = box.value.shape[0] if box.names else 0
        if box.names[:1] == ("positions",):
            rows, first = np.arange(size), len(array) - old.longest_input
            return array[np.where(rows < first, rows, first + (rows - first) % old.longest_input)]
        if box.names[:1] == ("vocab",):
            resized = np.concatenate(
                [array[:size], np.zeros_like(array, shape=(max(0, size - len(array)), *array.shape[1:]))]
            )
            rare, random = array[len(array) // 2 :], np.random.default_rng(0)
            mean, deviation = rare.mean(axis=0), rare.std(axis=0)
            for id_, pieces in words.items():
                resized[id_] = array[list(pieces)].mean(axis=0) if pieces else random.normal(mean, deviation)
            return resized
        return array

    boxes = jax.eval_shape(new.init_parts, jax.random.key(0))
    return map_boxes(grow, {part: boxes[part] for part in params}, params)
