"""Scores held-out rows, each once, at any batch size."""

import functools
from typing import Any

import jax
from pydantic import PositiveInt

from jaxbert.models.network import Params
from jaxbert.settings import Settings
from jaxbert.training.mesh import Mesh
from jaxbert.training.objective import Heldout, Objective, Totals
from jaxbert.training.tally import Tally


class HeldoutConfig(Settings):
    rows: PositiveInt = 1024


class EvaluationConfig(HeldoutConfig):
    every: PositiveInt = 1000


class Evaluator:
    def __init__(self, objective: Objective, heldout: Heldout, mesh: Mesh, batch_size: int) -> None:
        self._heldout = heldout
        self._mesh = mesh
        self._batch_size = -(-min(batch_size, len(heldout)) // mesh.row_shards) * mesh.row_shards

        def score(params: Params, batch: Any) -> tuple[Totals, Totals]:
            with mesh.tracing():
                inputs, counts = objective.corrupt(jax.tree.map(lambda rows: rows[0], batch))
                return objective.loss(params, inputs, None), counts

        self._score = jax.jit(score, out_shardings=mesh.replicated)

    def __call__(self, params: Params) -> Tally:
        starts = range(0, len(self._heldout), self._batch_size)
        batches = (self._mesh.put_rows(functools.partial(self._rows, start), self._batch_size) for start in starts)
        return Tally(self._score(params, batch) for batch in batches)

    def _rows(self, start: int, places: Any) -> Any:
        return self._heldout.batch(start + places)
