"""Scores held-out rows, each once, at any batch size."""

import functools
from typing import Any

import jax
from pydantic import PositiveInt

from jaxbert.models.network import Params
from jaxbert.settings import Settings
from jaxbert.training.mesh import Mesh
from jaxbert.training.objective import Heldout, Objective, Result
from jaxbert.training.tally import Tally, Totals


class HeldoutConfig(Settings):
    rows: PositiveInt = 1024


class EvaluationConfig(HeldoutConfig):
    every: PositiveInt = 1000


class Evaluator:
    def __init__(self, objective: Objective, heldout: Heldout, mesh: Mesh) -> None:
        self._heldout = heldout
        self._mesh = mesh
        self._batch_size = -(-heldout.batch_size // mesh.row_shards) * mesh.row_shards
        self._memory = objective.memory(self._batch_size)

        def score(params: Params, batch: Any, memory: Any) -> tuple[Result, Totals]:
            with mesh.tracing():
                inputs, counts = objective.corrupt(batch)
                return objective.loss(params, inputs, None, memory), counts

        everywhere = mesh.replicated
        self._score = jax.jit(score, out_shardings=(Result(everywhere, everywhere, mesh.rows), everywhere))  # type: ignore[arg-type]

    def __call__(self, params: Params) -> Tally:
        totals, outputs, memory = [], [], self._mesh.zero_rows(self._memory)
        for number in range(self._heldout.batches):
            batch = self._mesh.put_rows(functools.partial(self._heldout.batch, number), self._batch_size)
            (sums, found, memory), counts = self._score(params, batch, memory)
            totals.append((sums, counts))
            outputs.append(jax.device_get(found))
        return Tally(totals, outputs)
