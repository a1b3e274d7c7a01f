"""Orbax checkpoints: written in the background, whole or not at all, and restored onto any mesh."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from pydantic import NonNegativeFloat, PositiveInt

from jaxbert.errors import UserError
from jaxbert.models.network import Params
from jaxbert.settings import Settings
from jaxbert.training.step import State


class CheckpointConfig(Settings):
    every: PositiveInt = 1000
    keep: PositiveInt | None = 3  # the latest; the best one stays too
    max_memory_gb: NonNegativeFloat = 8.0  # recurrent memory larger than this is not saved


@contextlib.contextmanager
def _quiet_orbax() -> Iterator[None]:
    """It warns of ordinary use: reading only, or saving without a score."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def memory_gb(state: State) -> float:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state.memory)) / 1e9


def _items(state: State, with_memory: bool) -> dict[str, Any]:
    memory = {"memory": {"rows": state.memory}} if with_memory else {}
    return {"params": state.params, "optimizer": state.optimizer, **memory}


class Checkpoints:
    """Without a config, for reading only."""

    def __init__(self, folder: Path, config: CheckpointConfig | None = None) -> None:
        self._folder = folder.resolve()
        self._config = config
        policies = ocp.checkpoint_managers
        best = policies.BestN(
            get_metric_fn=lambda metrics: -metrics["cost"], n=1, keep_checkpoints_without_metrics=False
        )
        with self._reading(self._folder):
            options = ocp.CheckpointManagerOptions(
                best_fn=lambda metrics: metrics["cost"],
                best_mode="min",
                preservation_policy=config and policies.AnyPreservationPolicy([policies.LatestN(n=config.keep), best]),
                cleanup_tmp_directories=config is not None,
                create=config is not None,
                read_only=config is None,
            )
            self._manager = ocp.CheckpointManager(self._folder, options=options)

    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def best_step(self) -> int | None:
        return self._manager.best_step()

    def save(self, step: int, state: State, progress: dict[str, Any], cost: float | None) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state, self.keeps_memory(state)).items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(progress))
        metrics = None if cost is None else {"cost": cost}
        with _quiet_orbax():
            self._manager.save(step, args=args, metrics=metrics, force=True)

    def keeps_memory(self, state: State) -> bool:
        return self._config is not None and 0 < memory_gb(state) <= self._config.max_memory_gb

    def restore(self, step: int, abstract_state: State) -> tuple[State, dict[str, Any]]:
        """The state's memory is None if it was not saved."""
        wanted = _items(abstract_state, (self._folder / str(step) / "memory").exists())
        items = {name: ocp.args.StandardRestore(tree) for name, tree in wanted.items()}
        with self._reading(self._folder / str(step)):
            restored = self._manager.restore(step, args=ocp.args.Composite(**items, progress=ocp.args.JsonRestore()))
        memory = restored["memory"]["rows"] if "memory" in wanted else None
        return State(restored["params"], restored["optimizer"], memory), restored["progress"]

    def read_params(self, step: int) -> Params:
        """As NumPy arrays, whatever devices wrote them."""
        path = self._folder / str(step) / "params"
        with self._reading(path), ocp.PyTreeCheckpointer() as reader:
            stored = reader.metadata(path).item_metadata.tree
            return reader.restore(path, restore_args=jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), stored))

    def read_progress(self, step: int) -> dict[str, Any]:
        with self._reading(self._folder / str(step)):
            return self._manager.restore(step, args=ocp.args.Composite(progress=ocp.args.JsonRestore()))["progress"]

    def close(self) -> None:
        """Waits for the last save, and raises its error if it failed."""
        self._manager.wait_until_finished()
        self._manager.close()

    @contextlib.contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            with _quiet_orbax():
                yield
        except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception among them
            raise UserError(
                f"{path} cannot be read: {str(error)[:300]}\n"
                "If a checkpoint is damaged, copy it again, or move it away to fall back on an earlier one."
            ) from error
