"""Runs a function of a model's parameters over many rows of tokens, in batches that are sharded over a mesh."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import NetworkConfig, Params, Tokens
from jaxbert.tasks.batches import bucket_lengths
from jaxbert.tasks.features import Row, padded_tokens

_USUAL_LENGTH = 128
_MOST_BUCKETS = 5
_BATCHES_AHEAD = 2


def placed(network: NetworkConfig, params: Params, mesh: Mesh) -> Params:
    """Returns a model's encoder and pretraining heads, sharded over the mesh."""
    return mesh.put_params(
        lambda key: {part: tree for part, tree in network.init_parts(key).items() if part in params}, params
    )


class Forward:
    """Calls `function(params, tokens, extras)`, which returns an array with one entry for each row of its batch.

    A batch holds as many tokens as `batch_size` rows of 128 do, on each device, so it has more rows if they are short.
    """

    def __init__(
        self,
        function: Callable[[Params, Tokens, jax.Array], jax.Array],
        network: NetworkConfig,
        pad_id: int,
        mesh: Mesh,
        batch_size: int,
    ) -> None:
        def on_the_mesh(params: Params, batch: tuple[Tokens, jax.Array]) -> jax.Array:
            with mesh.tracing():
                return function(params, *batch)

        self._function = jax.jit(on_the_mesh, out_shardings=mesh.replicated)
        self._network, self._pad_id, self._mesh = network, pad_id, mesh
        self._batch_tokens = batch_size * _USUAL_LENGTH * mesh.row_shards

    def __call__(
        self, params: Params, rows: Sequence[Row], chosen: np.ndarray | None = None, extras: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each batch's places in `chosen` and its results, with the shortest rows first.

        Args:
            params: The parameters, which are on the mesh already.
            rows: The rows of tokens.
            chosen: The numbers of the rows to run, which may repeat. The default is each row once.
            extras: A whole number for each of `chosen`, which the function is given beside its tokens.
        """
        chosen = np.arange(len(rows)) if chosen is None else chosen
        extras = np.zeros(len(chosen), np.int32) if extras is None else extras.astype(np.int32)
        pending: collections.deque[tuple[np.ndarray, jax.Array]] = collections.deque()
        for places, length, size in self._batches(np.array([len(row.ids) for row in rows])[chosen]):
            filled = np.resize(places, size)  # the last batch of a length repeats its rows

            def build(own: np.ndarray, filled: np.ndarray = filled, length: int = length) -> Any:
                return self._padded([rows[number] for number in chosen[filled[own]]], length), extras[filled[own]]

            pending.append((places, self._function(params, self._mesh.put_rows(build, size))))
            if len(pending) > _BATCHES_AHEAD:
                yield _fetched(*pending.popleft())
        yield from (_fetched(*batch) for batch in pending)

    def _batches(self, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yields the places of each batch's rows, the length that they are padded to, and the batch's size."""
        if not len(lengths):
            return
        longest = min(_power_of_two(max(8, int(lengths.max()))), self._network.longest_input)
        padded = bucket_lengths(lengths, longest, _MOST_BUCKETS, self._network.flops_per_token(longest, 0) / 3)
        for length in np.unique(padded).tolist():
            places = np.flatnonzero(padded == length)
            size = self._mesh.whole_rows(min(max(1, self._batch_tokens // length), _power_of_two(len(places))))
            yield from ((places[start : start + size], length, size) for start in range(0, len(places), size))

    def _padded(self, rows: list[Row], length: int) -> Any:
        ids, is_real, segments = padded_tokens(rows, length, self._pad_id)
        return ids, is_real, self._network.known_segments(segments)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _fetched(places: np.ndarray, results: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    return places, np.asarray(results)[: len(places)]
