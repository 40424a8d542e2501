"""What a run tells its report. These are plain values; the report works out its findings from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphdsl.datasets.counts import Count
from graphdsl.scoring.summary import Answers, Metrics, ScoreLine


@dataclass(frozen=True)
class Row:
    """One test row as the user knows it."""

    place: str  # such as `houses.csv:17`
    cells: Mapping[str, str] = field(default_factory=dict)  # by column, as in the data
    pictures: Mapping[str, np.ndarray] = field(default_factory=dict)  # by input, within 0..255
    tokens: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by input of text


@dataclass(frozen=True)
class Probe:
    """The means to find out which columns matter."""

    arrays: Mapping[str, np.ndarray]  # the parsed inputs of some of the rows that were answered
    answers: Mapping[str, Answers]  # for those rows, weighted as in training
    # Where each of the user's columns lies: an array's key, and an index on its last axis or None for all of it.
    places: Mapping[str, Sequence[tuple[str, int | None]]]
    # From arrays with any number of rows to each output's decoded answers.
    predict: Callable[[dict[str, np.ndarray]], Mapping[str, np.ndarray]]
    rows_trained: int  # training rows times epochs; the work is kept to a small share of it


@dataclass(frozen=True)
class Series:
    """Where in time an output's answers lie. A row's neighbour is the next step of its series."""

    rows: np.ndarray  # of each answer
    ids: np.ndarray  # of each answer's series
    first_offset: int  # from a row to the first step of its answer
    steps_ahead: np.ndarray
    naive: Mapping[str, np.ndarray]  # each baseline's answers
    time: Callable[[int], str]  # of a row
    name: Callable[[int], str]  # of a row's series; empty where there is no group


@dataclass(frozen=True)
class Trial:
    number: int
    state: str  # complete, pruned or failed
    parameters: Mapping[str, object]
    value: float | None = None
    seconds: float | None = None
    note: str = ""  # why it failed


@dataclass(frozen=True)
class Search:
    metric: str
    trials: Sequence[Trial]
    maximise: bool = False

    @property
    def ranked(self) -> list[Trial]:
        """The complete trials from best to worst, and then those cut short. Of equals, the earlier comes first."""
        sign = -1 if self.maximise else 1
        return sorted(self.trials, key=lambda it: (it.state != "complete", it.value is None, sign * (it.value or 0)))

    @property
    def has_winner(self) -> bool:
        return any(trial.state == "complete" for trial in self.trials)

    @property
    def winner(self) -> Trial:
        return self.ranked[0]


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    metrics: Metrics
    scores: Sequence[ScoreLine]  # the model's first, then each baseline's
    row: Callable[[int], Row]  # by position in the answers; asked only for the few worst
    description: str | None = None
    diagram: str = ""  # the one value that goes into the page as markup
    facts: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)  # by library
    notices: Sequence[str] = ()
    notes: Sequence[str] = ()  # on the scores
    folds: Sequence[ScoreLine] = ()
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by Keras' log name; NaN where not logged
    stage_starts: Sequence[int] = ()  # how many epochs came before each stage after the first
    answers: Mapping[str, Answers] = field(default_factory=dict)  # by output, where a chart suits its target
    rows_answered: int | None = None  # any answers after so many are for the steps of rows that were too long
    series: Mapping[str, Series] = field(default_factory=dict)  # by output, for forecasts
    probe: Probe | None = None
    repairs: Sequence[Count] = ()
    search: Search | None = None
