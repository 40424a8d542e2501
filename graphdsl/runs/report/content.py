"""What a run tells its report. These are plain values; the report works out its findings from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphdsl.runs.report.answers import Answers


@dataclass(frozen=True)
class Score:
    name: str  # `loss`, or a metric's name in the spec
    value: float
    guess: float | None = None  # the same score for always guessing


@dataclass(frozen=True)
class OutputResult:
    name: str
    scores: Sequence[Score] = ()
    answers: Answers | None = None  # None where there is no target, or no chart suits it


@dataclass(frozen=True)
class Row:
    """One test row as the user knows it."""

    place: str  # such as `houses.csv:17`
    cells: Mapping[str, object] = field(default_factory=dict)  # by column, as in the data
    pictures: Mapping[str, np.ndarray] = field(default_factory=dict)  # by input: (h, w) or (h, w, c), in any range


@dataclass(frozen=True)
class Column:
    """Where one of the user's columns lies in the arrays that `Probe.predict` takes."""

    name: str
    array: str
    part: slice | None = None  # along the last axis; None for the whole array


@dataclass(frozen=True)
class Probe:
    """The means to find out which columns matter."""

    arrays: Mapping[str, np.ndarray]  # the rows of the outputs' answers, in order, or just those at `positions`
    columns: Sequence[Column]
    # From arrays with any number of rows to each output's array, in the form of its answers' `predicted`.
    predict: Callable[[dict[str, np.ndarray]], Mapping[str, np.ndarray]]
    rows_trained: int  # training rows times epochs; the work is kept to a small share of it
    positions: np.ndarray | None = None  # where all rows would not fit in memory: a few hundred, evenly spread


@dataclass(frozen=True)
class Repair:
    """Something that was done to the data, such as `Repair("age", "filled with the median, 28", 177)`."""

    column: str
    action: str
    count: int


@dataclass(frozen=True)
class Trial:
    number: int
    state: str  # complete, pruned, failed, ...
    parameters: Mapping[str, object]
    value: float | None = None
    seconds: float | None = None
    note: str = ""  # why it failed


@dataclass(frozen=True)
class Search:
    metric: str
    trials: Sequence[Trial]
    best: int  # the winner's `number`
    maximise: bool = False


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    description: str | None = None
    diagram: str | None = None  # from `backends.diagram.svg`; the one value that goes into the page as markup
    rows: Mapping[str, int] = field(default_factory=dict)  # by split
    facts: Mapping[str, object] = field(default_factory=dict)  # shown as given: parameters, time, seed
    versions: Mapping[str, str] = field(default_factory=dict)  # by library
    notices: Sequence[str] = ()  # shown first: an interrupted run, warnings about the data
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by Keras' log name; NaN where not logged
    stage_starts: Sequence[int] = ()  # how many epochs came before each stage after the first
    kept_epoch: int | None = None  # from 1, where the run kept weights other than the last
    scored_on: str = "test"  # the split that `outputs` describes
    outputs: Sequence[OutputResult] = ()
    row: Callable[[int], Row] | None = None  # by position in the answers; asked only for the few worst
    probe: Probe | None = None
    repairs: Sequence[Repair] = ()
    folds: Sequence[Mapping[str, Mapping[str, float]]] = ()  # each fold's scores by output, then by name
    search: Search | None = None
