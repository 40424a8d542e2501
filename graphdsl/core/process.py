"""Settings of the whole process that the library changes for the length of one call, and then puts back."""

import contextlib
import csv
import logging
import os
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

_DEEPEST_GRAPH = 100_000
_LONGEST_CELL = 2**31 - 1
_DROPPED_MASK = ("ignore", re.compile(".*does not support masking"), UserWarning, None, 0)

_lock = threading.Lock()
_users: Counter[str] = Counter()
_usual: dict[str, int] = {}


@contextlib.contextmanager
def _setting(name: str, read: Callable[[], int], write: Callable[[int], object], value: int) -> Iterator[None]:
    """The first thread to enter changes the setting, and the last to leave restores it."""
    with _lock:
        if not _users[name]:
            _usual[name] = read()
            write(value)
        _users[name] += 1
    try:
        yield
    finally:
        with _lock:
            _users[name] -= 1
            if not _users[name]:
                write(_usual[name])


@contextlib.contextmanager
def running_keras() -> Iterator[None]:
    """While Keras builds, loads, saves or calls a model.

    It sorts layers by recursion, which Python would cut off at a thousand in a row. It also warns that a layer drops
    its mask, though the compiler has wired that mask into the graph.
    """
    with (
        _setting("recursion", sys.getrecursionlimit, sys.setrecursionlimit, sys.getrecursionlimit() + _DEEPEST_GRAPH),
        _setting("masks", lambda: False, _ignore_dropped_masks, True),
    ):
        yield


def _ignore_dropped_masks(ignore: int) -> None:
    """`warnings.catch_warnings` is not safe across threads."""
    if ignore:
        warnings.filters.insert(0, _DROPPED_MASK)  # type: ignore[attr-defined]
    elif _DROPPED_MASK in warnings.filters:
        warnings.filters.remove(_DROPPED_MASK)  # type: ignore[attr-defined]


@contextlib.contextmanager
def long_csv_cells() -> Iterator[None]:
    """The `csv` module refuses a cell of over 128 KiB."""
    with _setting("csv", csv.field_size_limit, csv.field_size_limit, _LONGEST_CELL):
        yield


def log_level(name: str, level: int) -> AbstractContextManager[None]:
    logger = logging.getLogger(name)
    return _setting(f"logger {name}", lambda: logger.level, logger.setLevel, level)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drop all output. Model converters print from Python and from native code, even when all is well."""
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w"))
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            kept = os.dup(descriptor)
            stack.callback(os.close, kept)
            stack.callback(os.dup2, kept, descriptor)
            stack.callback(stream.flush)
            os.dup2(nowhere.fileno(), descriptor)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # A first message to the root logger gives it a handler, which would outlive the export.
        stack.callback(setattr, logging.root, "handlers", list(logging.root.handlers))
        stack.enter_context(log_level("absl", logging.CRITICAL))  # they set this level, and the variable below
        if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
            stack.callback(os.environ.update, TF_CPP_MIN_LOG_LEVEL=os.environ["TF_CPP_MIN_LOG_LEVEL"])
        else:
            stack.callback(os.environ.pop, "TF_CPP_MIN_LOG_LEVEL", None)
        yield
