"""A series' step: finding it, counting the steps between two rows, and naming the moments that follow a row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.core.config import EVERY, DataConfig
from graphdsl.core.diagnostics import DataError, error
from graphdsl.core.graph import Yaml
from graphdsl.tables.cells import as_text, scalars
from graphdsl.tables.dates import ISO, clock_times, dates, formats_of, parse_each_way, times_of
from graphdsl.tables.rows import Rows

HOUR, DAY = 3600 * 10**6, 86_400 * 10**6
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": HOUR // 60, "s": 10**6, "ms": 1000, "us": 1}
_MONTHS = {"y": 12, "mo": 1}
_MONTH = 30.44 * DAY
_MONDAY = 4 * DAY
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_YEAR_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_YEAR_MONTH_DAY = _YEAR_MONTH + r"(0[1-9]|[12]\d|3[01])"
_WEEKS_IN_DIGITS = {"%G%V": r"(19|20)\d\d(0[1-9]|[1-4]\d|5[0-3])"}
_DATES_IN_DIGITS = {"%Y%m%d": _YEAR_MONTH_DAY, "%Y%m": _YEAR_MONTH, **_WEEKS_IN_DIGITS} | {
    "%Y%m%d%H" + "%M%S"[: 2 * parts]: _YEAR_MONTH_DAY + r"([01]\d|2[0-3])" + r"[0-5]\d" * parts for parts in range(3)
}
# The Sundays, as (month, first possible day), on which Europe, North America or Australasia change their clocks.
_CLOCKS_FORWARD = ((3, 8), (3, 25), (4, 1), (9, 24), (10, 1))
_CLOCKS_BACK = ((10, 25), (11, 1), (4, 1))

_ON_STEP = 0.9  # the share of rows that must lie a whole number of steps after the one before
_JITTER = 0.15  # in steps
_SPARSEST = 3  # steps from one row to the next, as a median; beyond it the rows are events
_CLOSED_SHARE, _CLOSED_EVIDENCE = 0.1, 6


@dataclass(frozen=True, eq=False)
class Times:
    """Numbers, or microseconds since 1970: `exact` in UTC, and `clock` as the cells' own clock showed them."""

    exact: np.ndarray
    clock: np.ndarray
    are_dates: bool
    format: str | None = None  # the spec's, or that of dates that pass for numbers
    has_zone: bool = False
    follows_utc: bool = False  # whether `exact` was counted on, so that a named zone decides what the clock shows

    @classmethod
    def of(cls, config: DataConfig, rows: Rows, every: str | float | None = None) -> Times:
        column, values = str(config.time), times_of(config, rows)
        format, usual = formats_of(config, column)
        if values.dtype.kind == "f":
            shapes = {} if isinstance(every, int | float) else _DATES_IN_DIGITS
            shapes = {"%Y": r"\d{4}"} if str(every).endswith("y") else shapes
            shapes = _WEEKS_IN_DIGITS | shapes if str(every).endswith("w") else shapes
            format = next((format for format, shape in shapes.items() if _all_match(rows, column, shape)), None)
            if format is None:
                return cls(values, values, are_dates=False)
            values = dates(rows, column, format).values
        clock = clock_times(rows, column, format, usual)
        exact = values.view(np.int64)
        return cls(exact, exact if clock is None else clock.view(np.int64), True, format, clock is not None)

    def take(self, indices: np.ndarray | slice) -> Times:
        return replace(self, exact=self.exact[indices], clock=self.clock[indices])

    def at_clock_change(self, is_back: bool) -> np.ndarray:
        """Which times, written without a zone, lie in the small hours of a day on which clocks may have changed."""
        found = np.zeros(len(self.clock), bool)
        if self.are_dates and not self.has_zone:
            hours = (self.clock - _MONDAY) % (7 * DAY) // HOUR - 6 * 24 - (not is_back)
            near = np.flatnonzero((hours >= 1) & (hours <= 3))
            month, day = _month_and_rest(self.clock[near])
            for number, first in _CLOCKS_BACK if is_back else _CLOCKS_FORWARD:
                found[near] |= (month % 12 + 1 == number) & np.isin(day // DAY + 1, range(first, first + 7))
        return found

    def cells(self, config: DataConfig, rows: Rows) -> pa.ChunkedArray:
        """Write these times as `rows` write theirs. Each time has the row at its place for a model."""
        column = str(config.time)
        kind = scalars(rows, column).type
        if pa.types.is_temporal(kind):
            clock = pa.array((self.exact if self.follows_utc else self.clock).view("datetime64[us]"))
            if self.has_zone and not self.follows_utc:
                clock = pc.assume_timezone(clock, kind.tz, ambiguous="earliest", nonexistent="latest")
            return pa.chunked_array([clock.cast(kind, safe=False)])
        texts = np.empty(len(rows), object)
        for file in np.unique(rows.file_indices):
            own = rows.file_indices == file
            texts[own] = self.take(own)._texts(config, rows.only(column).take(own))
        return pa.chunked_array([texts], pa.string()).cast(kind if not pa.types.is_dictionary(kind) else pa.string())

    def _texts(self, config: DataConfig, like: Rows) -> list[str]:
        import pandas as pd

        column, file = str(config.time), like.file_of(0)
        if not self.are_dates:
            mark = file.decimal if file.decimal and pa.types.is_string(scalars(like, column).type) else "."
            return [np.format_float_positional(it, 9, trim="-").replace(".", mark) for it in self.clock]
        cell, format = as_text(like.take([0]), column)[0].as_py().strip(), self.format
        if format is None:
            format = dates(like, column, None, formats_of(config, column)[1]).format
            format = format or next(iter(parse_each_way(np.array([cell], object))))
            if format == ISO:
                format = (
                    re.sub(r"\d", "", cell[4:5]).join(["%Y", "%m", "%d"][: 2 + (len(cell) > 7)]) if cell[4:] else "%Y"
                )
        if not re.search("%[HI]", format) and (":" in cell or (self.clock % DAY).any()):
            zone = "%z" if self.has_zone else "Z" * cell.endswith("Z")
            seconds = ":%S" * bool(re.search(r":\d\d:", cell) or (self.clock % _UNITS["min"]).any())
            format += " T"[cell[10:11] == "T"] + "%H:%M" + seconds + ".%f" * bool((self.clock % 10**6).any()) + zone
        moments = pd.DatetimeIndex(self.clock.view("datetime64[us]"))
        texts = (moments.to_period("Q") if "%q" in format else moments).strftime(format.replace("%z", "{}"))
        minutes = ((self.clock - self.exact) // _UNITS["min"]).tolist()
        zones = (f"{'-' if it < 0 else '+'}{abs(it) // 60:02}:{abs(it) % 60:02}" for it in minutes)
        return [text.replace("{}", zone) for text, zone in zip(texts, zones, strict=True)]


@dataclass(frozen=True)
class Step:
    """How a series' rows are spaced. A run saves its fields."""

    every: str | float  # as a spec writes it, or `uneven` for events that keep to no step
    cycle: int = 0  # how many steps make the week, or the day, in which `closed` counts
    closed: Sequence[Sequence[int]] = ()  # the ranges of steps that the series never has, such as weekends
    is_local: bool = False  # whether its times, which name no zone, skip an hour in spring
    last_day: int = 31  # for months: the latest day that the rows have, to return to after a shorter month
    weekday: Literal["first", "last"] | None = None  # for months whose rows fall on their first or last weekday

    def to_json(self) -> dict[str, Yaml]:
        return asdict(self) | {"closed": list(map(list, self.closed))}

    @property
    def is_even(self) -> bool:
        return self.every not in ("row", "uneven")

    @property
    def months(self) -> int:
        match = EVERY.fullmatch(str(self.every))
        return int(match[1]) * _MONTHS.get(match[2], 0) if match else 0

    @property
    def size(self) -> float:
        """In the units of `Times`."""
        match = EVERY.fullmatch(str(self.every))
        return (self.months * _MONTH or int(match[1]) * _UNITS[match[2]]) if match else float(self.every)

    @property
    def season(self) -> int | None:
        """How many steps make the day, the week or the year, whichever is next larger. None without a calendar."""
        if not self.is_even or not isinstance(self.every, str):
            return None
        if self.cycle:
            days = np.unique(self._open * self.size // DAY)
            return len(self._open) if self.size == DAY else round(len(self._open) / len(days))
        period = DAY if self.size < DAY else 7 * DAY if self.size == DAY else 12 * _MONTH
        return max(1, round(period / self.size))

    def __str__(self) -> str:
        if not self.is_even:
            return "each row" + (", since the times are uneven" if self.every == "uneven" else "")
        if not self.cycle:
            return str(self.every)
        if self.size == DAY:
            return f"1d, on {' '.join(_WEEKDAYS[day] for day in self._open)}"
        return f"{self.every}, {len(self._open):,} times a {'day' if self.cycle * self.size == DAY else 'week'}"

    def check(self, config: DataConfig, times: Times) -> None:
        if self.is_even and times.are_dates != isinstance(self.every, str):
            holds, other = ("dates", "1d") if times.are_dates else ("numbers", "1")
            message = f"`{config.time}` holds {holds}, which a step of `{self.every}` does not fit"
            raise DataError(error("bad-step", message, config.origin.at("every"), f"write it like `every: {other}`"))

    def with_day_of_month(self, times: Times) -> Step:
        month, rest = _month_and_rest(times.clock)
        days = times.clock // DAY
        for side in ("first", "last") if np.is_busday(days.view("datetime64[D]")).all() else ():
            if (_weekday_of(month, side) == days).mean() >= _ON_STEP:
                return replace(self, weekday=side)
        return replace(self, last_day=int(rest.max() // DAY) + 1)

    def distances(self, times: Times) -> np.ndarray:
        """How many steps each time lies after the one before it, not yet rounded."""
        if self.months:
            return np.diff(_month_and_rest(_past_midnight(times.clock))[0]) / self.months
        if self.cycle:  # a row at a closed time is a step of its own
            slots = self._slots(times)
            between = self._open_before(slots[1:]) - self._open_before(slots[:-1] + 1)
            return np.where(np.diff(slots) == 0, np.diff(times.exact) >= self.size, np.maximum(between, 0) + 1.0)
        if times.are_dates and self.size == DAY:
            return np.diff(_past_midnight(times.clock) // DAY).astype(float)
        apart = np.diff(times.exact)
        if self.size > HOUR:
            apart = np.where(apart % self.size == 0, apart, np.diff(times.clock))
        if self.is_local:
            apart = apart - HOUR * self.skips(times)
        return apart / self.size

    def skips(self, times: Times) -> np.ndarray:
        """Which of `distances` may span the hour that clocks skip in spring."""
        is_skip = (np.diff(times.clock) == HOUR + self.size) & (times.clock[1:] % HOUR < self.size)
        return is_skip & times.at_clock_change(is_back=False)[1:] & (self.size <= HOUR)

    def after(self, times: Times, steps: np.ndarray) -> Times:
        """The moments that lie so many steps after each of these."""
        if self.months:
            month, rest = _month_and_rest(times.clock)
            is_last_day, month = times.clock + DAY >= _month_start(month + 1), month + steps * self.months
            day = np.maximum(rest // DAY, is_last_day * (self.last_day - 1)) + _month_start(month) // DAY
            day = (
                _weekday_of(month, self.weekday)
                if self.weekday
                else np.minimum(day, _month_start(month + 1) // DAY - 1)
            )
            clock = day * DAY + rest % DAY
        elif self.cycle:
            slots = self._slots(times)
            cycles, places = np.divmod(self._open_before(slots + 1) + steps - 1, len(self._open))
            clock = times.clock + (cycles * self.cycle + self._open[places] - slots) * int(self.size)
        else:
            clock = times.clock + steps * self.size
        follows_utc = self.size <= HOUR and not self.cycle
        return replace(times, exact=times.exact + clock - times.clock, clock=clock, follows_utc=follows_utc)

    @cached_property
    def _open(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.cycle), np.concatenate([np.arange(*run) for run in self.closed]))

    def _slots(self, times: Times) -> np.ndarray:
        return (times.clock - _MONDAY) // int(self.size)

    def _open_before(self, slots: np.ndarray) -> np.ndarray:
        return slots // self.cycle * len(self._open) + np.searchsorted(self._open, slots % self.cycle)


def find_step(times: Times, follows: np.ndarray) -> Step:
    """`times` are in order, and `follows` marks each but the first that continues the series of the one before."""
    follows = follows & (np.diff(times.exact) > 0)
    apart = np.diff(times.clock)[follows]
    if not len(apart := apart[apart > 0]):
        return Step("uneven")
    usual, small = np.quantile(apart, [0.5, 0.1], method="lower")
    for size in (usual, small, *[DAY] * times.are_dates):
        step = Step(_named(size, apart) if times.are_dates else float(f"{size:.9g}"))
        distances = step.distances(times)[follows] if step.months else apart / step.size
        is_on_step = np.abs(distances - np.maximum(1, np.rint(distances))) <= _JITTER
        if is_on_step.mean() >= _ON_STEP and usual <= _SPARSEST * step.size:
            if not isinstance(step.every, str):
                return Step(int(step.size)) if step.size % 1 == 0 else step
            return _with_closed_times(step, times) if (apart % step.size == 0).mean() >= _ON_STEP else step
    return Step("uneven")


def _named(size: float, apart: np.ndarray) -> str:
    """In the largest unit that fits: exactly, unless the rows' times waver."""
    months = round(size / _MONTH)
    if months and abs(size / _MONTH - months) < 0.1 and (apart % size == 0).mean() < _ON_STEP:
        return f"{months}mo" if months % 12 else f"{months // 12}y"
    slack = 0 if (apart == size).mean() >= 0.1 else 0.02 * size
    return next(
        f"{round(size / it)}{unit}" for unit, it in _UNITS.items() if abs(round(size / it) * it - size) <= slack
    )


def _with_closed_times(step: Step, times: Times) -> Step:
    """Find the times of the week, or of the day in a short series, at which there is hardly ever a row."""
    span = np.ptp(times.clock)
    period = 7 * DAY if span >= 14 * DAY else DAY
    if DAY % step.size or step.size < _UNITS["s"] or span < 2 * period:
        return step
    cycle = int(period // step.size)
    counts = np.bincount(step._slots(times) % cycle, minlength=cycle)
    edges = np.flatnonzero(np.diff(counts < _CLOSED_SHARE * counts.max(), prepend=False, append=False))
    runs = [(start, end) for start, end in edges.reshape(-1, 2).tolist()]
    closed = tuple((start, end) for start, end in runs if (end - start) * (span / period + 1) >= _CLOSED_EVIDENCE)
    return replace(step, cycle=cycle, closed=closed) if closed else step


def _all_match(rows: Rows, column: str, shape: str) -> bool:
    parts = (rows.only(column).take(slice(1)), rows)
    return all(pc.all(pc.match_substring_regex(as_text(it, column), rf"^\s*{shape}\s*$")).as_py() for it in parts)


def _past_midnight(clock: np.ndarray) -> np.ndarray:
    """Midnights that fall on either side of it, as London's do in UTC, all belong to the day that they begin."""
    shifted = (clock + HOUR) % DAY
    return clock + HOUR if shifted.min() < HOUR <= shifted.max() <= 2 * HOUR else clock


def _weekday_of(month: np.ndarray, side: str) -> np.ndarray:
    """The first or the last of each month, in days since 1970."""
    is_last = side == "last"
    start = (month + is_last).astype("datetime64[M]").astype("datetime64[D]")
    return np.busday_offset(start, -is_last, "forward").view(np.int64)


def _month_and_rest(clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    month = clock.view("datetime64[us]").astype("datetime64[M]").view(np.int64)
    return month, clock - _month_start(month)


def _month_start(month: np.ndarray) -> np.ndarray:
    return month.view("datetime64[M]").astype("datetime64[us]").view(np.int64)
