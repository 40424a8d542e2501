"""Work on every core. Arrow, NumPy and Pillow let go of the interpreter while they compute, so threads will do."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "graphdsl-data"


def on_all_cores(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 4) -> Iterator[Result]:
    """Like `map`, with at most `ahead` results in the making. Work that is already on a worker stays there."""
    rest = iter(items)
    first = list(itertools.islice(rest, ahead))
    if len(first) < 2 or threading.current_thread().name.startswith(_WORKER):
        yield from map(function, itertools.chain(first, rest))
        return
    pool = ThreadPoolExecutor(_cores(), _WORKER)
    try:
        coming = deque(pool.submit(function, item) for item in first)
        while coming:
            result = coming.popleft().result()
            coming.extend(pool.submit(function, item) for item in itertools.islice(rest, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
