"""Training progress on standard error: a live line on a terminal, and a few plain lines anywhere else."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from graphdsl.core.diagnostics import printable
from graphdsl.core.wording import duration, figure

_LIVE_SECONDS = 0.1
_FIRST_PLAIN_SECONDS = 2.0
_LONGEST_PLAIN_SECONDS = 60.0
_MOST_VALUES = 4

Logs = Mapping[str, float]


class Display(Protocol):
    def wait(self) -> float:
        """How many seconds should pass before the next `show`."""
        ...

    def show(self, share: float, text: str) -> None: ...

    def close(self, text: str) -> None: ...


class Progress:
    """One stage's progress. `update` costs a look at the clock unless it is time to show something."""

    def __init__(
        self,
        title: str,
        epochs: int,
        may_stop_early: bool,
        display: Display,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._title, self._epochs, self._may_stop_early = title, epochs, may_stop_early
        self._display, self._clock = display, clock
        self._started = clock()
        self._due = self._started + display.wait()
        # The pace is measured from the first update, since the time before it goes to compiling.
        self._first: tuple[float, float] | None = None
        self._done: float = 0
        self._logs: Logs = {}

    def update(self, epochs_done: float, logs: Logs) -> None:
        now = self._clock()
        self._done, self._logs = epochs_done, logs
        self._first = self._first or (now, epochs_done)
        since, done_then = self._first
        if now < self._due or not done_then < epochs_done < self._epochs:
            return
        left = (now - since) / (epochs_done - done_then) * (self._epochs - epochs_done)
        parts = [self._position(), f"{'at most ' if self._may_stop_early else ''}{duration(left)} left"]
        self._display.show(epochs_done / self._epochs, "  ".join([*parts, *_values(logs)]))
        self._due = now + self._display.wait()

    def close(self) -> None:
        took = f"in {duration(self._clock() - self._started)}"
        self._display.close("  ".join([self._position(), took, *_values(self._logs)]))

    def _position(self) -> str:
        within = f" ({self._done % 1:.0%})" if self._done % 1 else ""
        return f"{self._title}epoch {math.ceil(self._done)}/{self._epochs}{within}"


def _values(logs: Logs) -> list[str]:
    names = sorted(
        (
            name
            for name in logs
            if isinstance(logs[name], float) and not math.isnan(logs[name]) and name != "learning_rate"
        ),
        key=lambda name: name not in ("loss", "val_loss"),
    )
    return [f"{printable(name)} {figure(logs[name])}" for name in names[:_MOST_VALUES]]


class PlainLines:
    """For a log file: lines that come further and further apart, up to one a minute."""

    def __init__(self) -> None:
        self._wait = _FIRST_PLAIN_SECONDS

    def wait(self) -> float:
        return self._wait

    def show(self, share: float, text: str) -> None:
        self._wait = min(self._wait * 1.5, _LONGEST_PLAIN_SECONDS)
        self.close(text)

    def close(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class LiveLine:
    """For a terminal: a bar that is redrawn in place."""

    def __init__(self) -> None:
        from rich import progress, table
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.description}", markup=False, table_column=table.Column(no_wrap=True, ratio=1)),
            console=Console(stderr=True),
            auto_refresh=False,  # a drawing thread would take turns with the training loop
            transient=True,
            expand=True,
        )
        self._task = self._bar.add_task("compiling", total=1)
        self._bar.start()

    def wait(self) -> float:
        return _LIVE_SECONDS

    def show(self, share: float, text: str) -> None:
        self._bar.update(self._task, completed=share, description=text, refresh=True)

    def close(self, text: str) -> None:
        self._bar.stop()
        print(text, file=sys.stderr, flush=True)


def display_for_stderr() -> Display:
    return LiveLine() if sys.stderr.isatty() else PlainLines()
