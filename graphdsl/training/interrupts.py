"""Ctrl-C as a request to stop, so that training ends between two steps rather than inside one."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from graphdsl.scoring.summary import Metrics

# SIGTERM is how a job scheduler or a container runtime asks.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """Training was stopped on request, and left a usable run at `path`."""

    def __init__(self, path: Path, metrics: Metrics, message: str) -> None:
        super().__init__(message)
        self.path, self.metrics = path, metrics


@contextmanager
def stop_requests(on_request: Callable[[], None]) -> Iterator[None]:
    """Call `on_request` at the first signal. A second one has its usual effect."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python gives signals to the main thread alone
        return
    usual = {number: handler for number in _STOP_SIGNALS if (handler := signal.getsignal(number)) is not None}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def handle(number: int, frame: FrameType | None) -> None:
        restore()
        on_request()

    for number in usual:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
