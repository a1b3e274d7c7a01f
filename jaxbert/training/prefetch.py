"""Builds batches ahead of the step, on one thread."""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_AHEAD = 2
_Batch = TypeVar("_Batch")


def prefetched(build: Callable[[int], _Batch], steps: range) -> Generator[tuple[int, _Batch], None, None]:
    pending: collections.deque[tuple[int, Future[_Batch]]] = collections.deque()
    with ThreadPoolExecutor(1, "jaxbert-rows") as thread:
        for step in steps:
            pending.append((step, thread.submit(build, step)))
            if len(pending) > _AHEAD:
                ready, batch = pending.popleft()
                yield ready, batch.result()
        for ready, batch in pending:
            yield ready, batch.result()
