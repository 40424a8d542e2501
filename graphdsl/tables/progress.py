"""Word on standard error of downloads and of reads that take long."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from graphdsl.core.diagnostics import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_BAR = 1.0
_SECONDS_BETWEEN_LINES = 5.0

_silent = ContextVar("silent", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """No progress is shown in here. A download is still announced."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def announce(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each amount done. Slow work gets a bar on a terminal, and lines in a log."""
    silent_since = math.inf if _silent.get() else time.monotonic()
    done = 0.0
    bar: Progress | None = None

    def advance(amount: float) -> None:
        nonlocal done, bar, silent_since
        done += amount
        silence = time.monotonic() - silent_since
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)
        elif silence > _SECONDS_BEFORE_BAR and sys.stderr.isatty():
            bar = stack.enter_context(_new_bar())
            bar.add_task(printable(description), total=total, completed=int(done))
        elif silence > _SECONDS_BETWEEN_LINES:
            announce(f"{description}: {min(1, done / total):.0%}" if total else f"{description}: {done:,.0f}")
            silent_since += silence

    with ExitStack() as stack:
        yield advance


def _new_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    )
