"""What the machine offers for data: its cores, its memory and a cache folder."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import platformdirs

from graphdsl.core.diagnostics import DataError, error

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "graphdsl-data"


def on_all_cores(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 4) -> Iterator[Result]:
    """Like `map`, on threads, with at most `ahead` results pending. Arrow, NumPy and Pillow release the GIL."""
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


_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?\s*", re.IGNORECASE)
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_WHERE_UNKNOWN = 16 * 2**30
# Rows in memory are held up to three times: as cells, parsed, and as TensorFlow's copy. The model needs room too.
_SHARE = 8


def memory_budget() -> int:
    """In bytes: `$GRAPHDSL_MEMORY`, else an eighth of what this process may use."""
    setting = os.environ.get("GRAPHDSL_MEMORY")
    if not setting:
        return memory_limit() // _SHARE
    size = _SIZE.fullmatch(setting)
    if not size:
        message = f"GRAPHDSL_MEMORY is `{setting}`, which is not a size"
        raise DataError(error("bad-setting", message, hint="write it as `500M` or `4G`"))
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2].lower() or " "))


@functools.cache
def memory_limit() -> int:
    """In bytes, all that this process may use."""
    if sys.platform == "win32":
        return _WHERE_UNKNOWN
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def cache_folder(*parts: str) -> Path:
    """A folder under `$GRAPHDSL_CACHE`, or else under the user's cache. It may not exist yet."""
    return Path(os.environ.get("GRAPHDSL_CACHE") or platformdirs.user_cache_dir("graphdsl"), *parts)
