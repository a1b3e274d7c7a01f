"""Scores held-out rows, each exactly once, at any batch size."""

import functools
from typing import Any

import jax
import numpy as np
from pydantic import PositiveInt

from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import Params
from jaxbert.settings import Settings
from jaxbert.training.objective import Heldout, Objective, Result
from jaxbert.training.tally import Tally, Totals


class HeldoutConfig(Settings):
    """The part of the `evaluation` section that `jaxbert evaluate` has too."""

    rows: PositiveInt = 1024
    """The largest number of held-out rows to score."""


class EvaluationConfig(HeldoutConfig):
    """The `evaluation` section of a training run."""

    every: PositiveInt = 1000
    """The number of steps between evaluations. Every planned checkpoint is evaluated as well."""
    minimal_pairs: str | None = None
    """A file of good and bad sentences, which every evaluation [scores too](quality.md#probes-during-pretraining)."""
    probe: str | None = None
    """A labelled file. Every evaluation fits a linear layer on the encoder's states for it, and scores that."""
    probe_task: str = "classification"
    """The task of that file: `classification`, `regression` or `tagging`."""


class Evaluator:
    """Runs an objective's loss, without dropout, over held-out rows on a mesh."""

    def __init__(self, objective: Objective, mesh: Mesh) -> None:
        self._objective = objective
        self._mesh = mesh

        def score(params: Params, batch: Any, memory: Any) -> tuple[Result, Totals]:
            with mesh.tracing():
                inputs, counts = objective.corrupt(batch)
                return objective.loss(params, inputs, None, memory), counts

        everywhere = mesh.replicated
        self._score = jax.jit(score, out_shardings=(Result(everywhere, everywhere, mesh.rows), everywhere))  # type: ignore[arg-type]

    def __call__(self, params: Params, heldout: Heldout) -> Tally:
        """Returns the sums, counts and outputs of all the held-out batches."""
        totals, outputs, memory = [], [], self._empty_memory(heldout)
        for number in range(heldout.batches):
            (sums, found, memory), counts = self._score(params, self._batch(heldout, number), memory)
            totals.append((sums, counts))
            outputs.append(jax.device_get(found))
        return Tally(totals, outputs)

    def compile(self, params: Params, heldout: Heldout) -> None:
        """Compiles for every length of held-out row now, so that a later evaluation cannot fail to compile.

        `params` may be shapes with shardings in place of arrays.
        """
        first_rows = (jax.tree.leaves(heldout.batch(number, np.arange(1)))[0] for number in range(heldout.batches))
        for number in {ids.shape: number for number, ids in enumerate(first_rows)}.values():
            self._score.lower(params, self._batch(heldout, number), self._empty_memory(heldout)).compile()

    def _batch(self, heldout: Heldout, number: int) -> Any:
        return self._mesh.put_rows(functools.partial(heldout.batch, number), self._mesh.whole_rows(heldout.batch_size))

    def _empty_memory(self, heldout: Heldout) -> Any:
        return self._mesh.zero_rows(self._objective.memory(self._mesh.whole_rows(heldout.batch_size)))
