"""Progress of downloads and slow reads on standard error, and streams that outlive their reader."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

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


@contextmanager
def silenced_on(fault: type[OSError], stream: TextIO) -> Iterator[None]:
    """If a write raises `fault`, point `stream` at the null device, so that Python's flush at exit succeeds too."""
    try:
        yield
    except fault:
        with suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _Forgiving:
    """A stream whose writes never raise."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with silenced_on(OSError, self._stream):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with silenced_on(OSError, self._stream):
            self._stream.flush()

    def close(self) -> None:
        """absl closes the stream that it saw on import, at exit, and the real one is not its to close."""

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextmanager
def ignoring_closed_pipes() -> Iterator[None]:
    """Go on when a pipe closes or a log's disk fills. The streams are wrapped since callbacks print too."""
    stdout, stderr = (stream and cast(TextIO, _Forgiving(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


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
