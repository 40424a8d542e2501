"""Measure rivals side by side, and lay the ratios out as Markdown.

A topic is a module beside this one with a function `tables(jobs)` that yields `Table`s. `jobs` holds the names asked
for on the command line, and is empty when everything is wanted:

    def tables(jobs):
        seconds = side_by_side(ours=timed(read_ours), pandas=timed(read_with_pandas))
        row = ["a million rows", duration(seconds["ours"]), ratio(seconds["pandas"], seconds["ours"])]
        yield Table("Reading a table", ["job", "graphdsl", "against pandas"], [row])
"""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Measurement = Callable[[], float]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def timed(work: Callable[[], object]) -> Measurement:
    """A measurement of how many seconds a call of `work` takes."""

    def measure() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return measure


def command(*arguments: object, **options) -> Measurement:
    """A measurement of a whole process, from start to exit. `options` go to `subprocess.run`."""

    def run() -> None:
        process = subprocess.run([str(part) for part in arguments], capture_output=True, text=True, **options)
        if process.returncode:
            raise RuntimeError(f"{process.args} failed:\n{process.stderr}")

    return timed(run)


def side_by_side(rounds: int = 3, **rivals: Measurement) -> dict[str, list[float]]:
    """Measure the rivals in turn, round after round, so that a busy moment does not fall on one of them alone."""
    results = [{name: measure() for name, measure in rivals.items()} for _ in range(rounds)]
    return {name: [result[name] for result in results] for name in rivals}


def duration(seconds: Sequence[float]) -> str:
    """The median, such as `5.81 ms`."""
    median = statistics.median(seconds)
    return f"{median:.3g} s" if median >= 0.9995 else f"{median * 1000:.3g} ms"


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """How many times ours goes into theirs: the median of the rounds, then the lowest and the highest."""
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    median = statistics.median(ratios)
    digits = 0 if median >= 20 else 1 if median >= 2 else 2
    return f"{median:.{digits}f}x ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"
