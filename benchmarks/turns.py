"""Lets several measurements compile at the same time, and then gives each of them the device alone.

Compiling takes minutes on a host's cores and timing takes seconds, so a rented GPU would otherwise mostly stand idle.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import loky

Measurement = Callable[[Callable[[], None]], dict[str, Any]]  # calls its argument when it is ready to be timed
_HELD: list[filelock.BaseFileLock] = []  # until the process ends, and so until its memory on the device is free


class Turn(NamedTuple):
    """One measurement's place among `count`. Calling it waits until the device is that measurement's alone."""

    folder: Path
    number: int
    count: int
    latest: float  # the time at which timing begins even if some are still compiling

    def __call__(self) -> None:
        self.stop_holding_others_up()
        while len(list(self.folder.glob("ready-*"))) < self.count and time.time() < self.latest:
            time.sleep(0.2)
        if not _HELD:
            _HELD.append(filelock.FileLock(self.folder / "device", thread_local=False))
            _HELD[0].acquire()

    def stop_holding_others_up(self) -> None:
        (self.folder / f"ready-{self.number}").touch()


def in_turns(
    measurements: Mapping[str, Measurement], environment: dict[str, str], seconds: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Runs each measurement in a process of its own, and yields its name and result as it ends."""
    began = time.time()

    def run(number: int, measurement: Measurement) -> dict[str, Any]:
        turn = Turn(Path(folder), number, len(measurements), began + 0.7 * seconds)
        pool = loky.ProcessPoolExecutor(1, env=environment)
        try:
            return pool.submit(measurement, turn).result(began + seconds - time.time())
        except Exception as error:  # one failure must not cost the other results
            return {"passed": False, "error": repr(error)[:500], "traceback": str(error.__cause__)[-2000:]}
        finally:
            pool.shutdown(kill_workers=True)
            turn.stop_holding_others_up()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(measurements) or 1) as threads:
        names = {threads.submit(run, number, measurements[name]): name for number, name in enumerate(measurements)}
        yield from ((names[future], future.result()) for future in as_completed(names))
