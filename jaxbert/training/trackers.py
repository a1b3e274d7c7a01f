"""Trackers, which show a run's metrics in other tools: their interface, TensorBoard, and Weights & Biases."""

import abc
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxbert.errors import UserError
from jaxbert.registry import Registry


@dataclass(frozen=True)
class TrackedRun:
    """Tells a tracker which run it follows.

    Attributes:
        name: The run folder, as the user gave it.
        id: A string that stays the same when the run is resumed or moved.
        folder: The run folder on a local disk. For a run in a bucket it is a temporary one, which is uploaded.
        config: Every setting, by section.
        start: The step that training starts from. Whatever was logged for later steps is about to be logged again.
    """

    name: str
    id: str
    folder: Path
    config: Mapping[str, Mapping[str, Any]]
    start: int


class Tracker(abc.ABC):
    """Sends a run's metrics somewhere. `train.trackers` chooses trackers by the names that they are registered under.

    A tracker is made on the first host whenever a stage of training starts or resumes. It has a thread of its own, so
    it may be slow. If it raises an error, the run prints a warning and goes on.

    Args:
        run: The run to follow. It is kept as `self.run`.
    """

    def __init__(self, run: TrackedRun) -> None:
        self.run = run

    @classmethod  # noqa: B027 (optional)
    def check(cls) -> None:
        """Raises a UserError if the tracker cannot work here. It is called before anything is trained."""

    @abc.abstractmethod
    def log(self, step: int, split: str, values: Mapping[str, float]) -> None:
        """Records one line of metrics. `split` is "train", "heldout" or "probes"."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Sends whatever is still buffered. It is called once, when training ends or stops."""


class TensorBoard(Tracker):
    """Writes event files into the run's folder `tensorboard`."""

    @classmethod
    def check(cls) -> None:
        """Imports tensorboardX now, and keeps it from importing PyTorch, which it needs only for a type annotation.

        PyTorch takes seconds to import, and crashes a GPU's first step if it loads its CUDA libraries meanwhile.
        """
        is_hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
        try:
            importlib.import_module("tensorboardX.event_file_writer")
        finally:
            if is_hidden:
                del sys.modules["torch"]

    def __init__(self, run: TrackedRun) -> None:
        # SummaryWriter is not used: on a full disk its own thread dies, and its queue then blocks the process's exit.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        super().__init__(run)
        (folder := run.folder / "tensorboard").mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"), filename_suffix=f".{os.getpid()}.{run.start}")
        # This event makes TensorBoard forget what earlier files hold from that step on.
        self._write(run.start + 1 if run.start else 0, session_log=SessionLog(status=SessionLog.START))

    def log(self, step: int, split: str, values: Mapping[str, float]) -> None:
        """Writes each value as the scalar `split/name`."""
        scalars = [{"tag": f"{split}/{name}", "simple_value": value} for name, value in values.items()]
        self._write(step, summary={"value": scalars})

    def close(self) -> None:
        """Closes the event file."""
        self._writer.close()

    def _write(self, step: int, **contents: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), step=step, **contents))
        self._writer.flush()


class WeightsAndBiases(Tracker):
    """Logs to Weights & Biases, which takes its project, account and mode from its own WANDB_* variables."""

    @classmethod
    def check(cls) -> None:
        """Raises a UserError if the library is not installed."""
        if not importlib.util.find_spec("wandb"):
            raise UserError("train.trackers names wandb, which needs another library: pip install wandb")

    def __init__(self, run: TrackedRun) -> None:
        import wandb

        super().__init__(run)
        self._session = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "jaxbert"),
            name=os.environ.get("WANDB_NAME", run.name),
            dir=os.environ.get("WANDB_DIR", run.folder),
            id=run.id,
            resume="allow",
            reinit="create_new",  # leaves alone any W&B run of the program that called jaxbert
            config=dict(run.config),
            allow_val_change=True,
            settings=wandb.Settings(console="off"),
        )
        # W&B's own step may only rise, and a resumed run repeats the steps after its checkpoint.
        self._session.define_metric("*", step_metric="step")

    def log(self, step: int, split: str, values: Mapping[str, float]) -> None:
        """Logs each value as `split/name`, against the axis `step`."""
        self._session.log({"step": step} | {f"{split}/{name}": value for name, value in values.items()})

    def close(self) -> None:
        """Ends the W&B run, which a later start resumes."""
        self._session.finish()


TRACKERS: Registry[type[Tracker]] = Registry("train.trackers")
TRACKERS.register("tensorboard", TensorBoard)
TRACKERS.register("wandb", WeightsAndBiases)


def check_trackers(names: Iterable[str]) -> None:
    """Raises a UserError if one of these trackers is unknown, or cannot work here.

    Parsing a config does not check this, so that a run can be opened without the trackers that it was trained with.
    """
    for name in names:
        TRACKERS.choose(name).check()
