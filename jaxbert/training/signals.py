"""SIGTERM and Ctrl-C, noted for the training loop, which saves before it obeys."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Caught:
    number: int = 0


@contextlib.contextmanager
def deferred() -> Iterator[Caught]:
    """Only Ctrl-C is heeded twice: a scheduler may well repeat its SIGTERM."""
    caught = Caught()

    def note(number: int, _: object) -> None:
        if caught.number == number == signal.SIGINT:
            os._exit(128 + number)
        if not caught.number:
            os.write(
                2, b"\nSaving, and then stopping." + b" Ctrl-C again stops now." * (number == signal.SIGINT) + b"\n"
            )
        caught.number = number

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)


def obey(number: int) -> None:
    """Ends as that signal usually does, so that a script does not go on as if the run had finished."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
