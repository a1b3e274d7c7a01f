"""Lets other code watch a training run."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from jaxbert.layers.network import Params


class Callback:
    """Is told of a run's events. Override the methods that you need.

    The methods run on every host, on the training thread, and an exception in one ends the run. A step is numbered as
    in the logs: by how many steps the run has done.
    """

    def on_step(self, step: int, params: Params) -> None:
        """Is called after each step. The next step reuses the parameters' memory, so copy what you want to keep."""

    def on_metrics(self, step: int, split: str, values: Mapping[str, float]) -> None:
        """Is called with each line of metrics. `split` is "train", "heldout" or "probes"."""

    def on_warning(self, step: int, message: str) -> None:
        """Is called with each warning about the run's health."""

    def on_checkpoint(self, step: int) -> None:
        """Is called when a checkpoint has begun to be written in the background."""


_ATTACHED: ContextVar[tuple[Callback, ...]] = ContextVar("callbacks", default=())


@contextlib.contextmanager
def attach(*callbacks: Callback) -> Iterator[None]:
    """Attaches callbacks to every run that trains inside the `with` block, whichever command starts it."""
    token = _ATTACHED.set(_ATTACHED.get() + callbacks)
    try:
        yield
    finally:
        _ATTACHED.reset(token)


def attached() -> tuple[Callback, ...]:
    """Returns the callbacks that are attached at present."""
    return _ATTACHED.get()
