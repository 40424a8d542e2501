"""A column's cells as moments. One spelling must fit the whole column, and it must be the only one that does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.config import DataConfig
from graphdsl.data.cells import as_text, cell_fault, distinct, scalars
from graphdsl.data.names import folded
from graphdsl.data.notation import MISSING_NUMBERS, PROBED_CELLS
from graphdsl.data.rows import Rows
from graphdsl.diagnostics import DataError

ISO = "ISO8601"

_NUMERIC_DAYS = [
    separator.join(order)
    for separator in "/.- "
    for year in ("%Y", "%y")
    for order in (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))
]
_NAMED_DAYS = [
    spelling.replace("%b", month)
    for spelling in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%d%b%Y", "%b %d %Y", "%b %Y", "%Y-%b")
    for month in ("%b", "%B")
]
_DAYS = [*_NUMERIC_DAYS, *_NAMED_DAYS, "%m/%Y", "%m.%Y", "%Y%m%d"]
_RARE_DAYS = ("%y/%m/%d", "%y.%m.%d", "%y %m %d")
_TIMES = [
    "",
    *(f" {clock}{zone}" for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f") for zone in ("", "%z", " %z")),
    *(f" %I:%M{seconds}{gap}%p" for seconds in ("", ":%S") for gap in (" ", "")),
]
_LOOKS_ISO = re.compile(r"\d{4}([-/.]\d\d?([-/.]\d\d?)?|\d{4})?([T ]\d[-+\d:. Z]*)?")
_OPEN_DAY = r"(^|\s)\d\d?[-/. ]\d\d?[-/. ]\d\d"  # the only kind whose parts could be in another order
_PROBED_ROWS = 10_000
_NO_MOMENT = np.datetime64("NaT", "us")
_DECORATION = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|(?<=[a-z])\.|,|\b(utc|gmt)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Dates:
    values: np.ndarray  # datetime64[us], in UTC where a cell has an offset, and NaT where it is missing
    format: str | None  # how the day is spelled, where the cells are text


def dates(rows: Rows, column: str, format: str | None = None, usual: str | None = None) -> Dates:
    """`format` is the spec's. `usual` is the spelling of the training rows, which settles an otherwise open case."""
    typed = scalars(rows, column)
    if pa.types.is_timestamp(typed.type) or pa.types.is_date(typed.type):
        return Dates(typed.cast(pa.timestamp("us"), safe=False).to_numpy(), None)
    text = as_text(rows, column)
    if format is None and (plain := _plain_moments(text)) is not None:
        return Dates(plain, ISO)
    different, indices = distinct(text)
    cells = np.array([cell.strip() for cell in different], object)
    present = np.array([cell.lower() not in (*MISSING_NUMBERS, "nat") for cell in cells], bool)
    values = np.full(len(cells), _NO_MOMENT)
    if not present.any():
        return Dates(values[indices], format)

    def fail(wrong: np.ndarray, code: str, what: str, hint: str) -> DataError:
        flagged = np.zeros(len(cells), bool)
        flagged[present] = wrong
        return DataError(cell_fault(rows, column, flagged[indices], code, what, hint))

    try:
        readings = {format: _in_format(cells[present], format)} if format else _readings(cells[present])
    except (ValueError, re.error) as reason:
        raise fail(present[present], "bad-date-format", f"cannot be read as `{format}`", str(reason)) from None
    complete = {spelling: moments for spelling, moments in readings.items() if not np.isnat(moments).any()}
    if not complete:
        closest = min(readings, key=lambda spelling: np.isnat(readings[spelling]).sum())
        wrong = np.isnat(readings[closest])
        what = f"is not a date in the form `{closest}`" if format or not wrong.all() else "is not a date"
        hint = 'write every date one way, and give that as `format`, such as "%d/%m/%Y"'
        if re.fullmatch(r"\d{5}(\.\d+)?", cells[present][wrong][0]):
            hint = "this looks like a spreadsheet's count of days; format the column as dates there and save it again"
        raise fail(wrong, "not-a-date", what, hint)
    complete = _plausible(complete, usual)
    chosen = usual if usual in complete else next(iter(complete))
    for spelling, moments in complete.items():
        if chosen != usual and (differs := moments != complete[chosen]).any():
            hint = f'say which, with `format: "{chosen}"` or `format: "{spelling}"`'
            raise fail(differs, "ambiguous-date", "can be read as more than one date", hint)
    values[present] = complete[chosen]
    return Dates(values[indices], chosen)


def _plausible(readings: dict[str, np.ndarray], usual: str | None) -> dict[str, np.ndarray]:
    """Most days before a short year also fit a year-first spelling, but mistaken for years they lie further apart."""
    closest = min(readings, key=lambda spelling: (np.ptp(readings[spelling]), spelling in _RARE_DAYS))
    return {day: moments for day, moments in readings.items() if day not in _RARE_DAYS or day in (closest, usual)}


def stated_format(config: DataConfig, column: str) -> str | None:
    return _of_column(config.date_formats, column)


def moments_of(config: DataConfig, rows: Rows, column: str) -> np.ndarray:
    """A column's dates, spelled as the spec says or else as earlier rows were."""
    return dates(rows, column, stated_format(config, column), _of_column(config.usual_formats, column)).values


def shown_formats(rows: Rows, columns: Iterable[str]) -> dict[str, str]:
    """Of the columns that hold dates such as `01/02/2024`, the order of day and month where these rows show it."""
    found = {}
    for column in filter(rows.has, columns):
        spread = rows.only(column).take(np.arange(0, len(rows), len(rows) // _PROBED_ROWS + 1))
        with suppress(DataError):
            if pc.any(pc.match_substring_regex(as_text(spread, column), _OPEN_DAY)).as_py():
                found[column] = dates(spread, column).format or ISO
    return found


def _of_column(formats: Mapping[str, str], column: str) -> str | None:
    return {folded(name): format for name, format in formats.items()}.get(folded(column))


def _plain_moments(cells: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for a column of bare ISO dates or times and empty cells; None for any other."""
    try:
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        cells[:PROBED_CELLS].cast(pa.timestamp("us"))
        return cells.cast(pa.timestamp("us")).to_numpy() if cells.null_count < len(cells) else None
    except pa.ArrowInvalid:
        return None


def _readings(cells: np.ndarray) -> dict[str, np.ndarray]:
    """The moments under each spelling of the day that fits the first cell."""
    if _LOOKS_ISO.fullmatch(cells[0]):
        return {ISO: _parsed(cells, ISO)}
    cells = np.array([" ".join(_DECORATION.sub(" ", cell).split()) for cell in cells], object)
    first_day = re.sub(r" \d\d?:.*", "", cells[0])
    fitting = [day for day in _DAYS if not np.isnat(_parsed(np.array([first_day], object), day))[0]]
    return {day: _with_any_time(cells, day) for day in fitting} or {ISO: np.full(len(cells), _NO_MOMENT)}


def _in_format(cells: np.ndarray, format: str) -> np.ndarray:
    """A format that names only the day also reads cells that go on to a time."""
    return _parsed(cells, format) if re.search("%[HIMSfpzZXc]", format) else _with_any_time(cells, format)


def _with_any_time(cells: np.ndarray, day: str) -> np.ndarray:
    """Failing is slow, so a time is tried on all the unread cells only once it fits the first of them."""
    moments, untried = np.full(len(cells), _NO_MOMENT), list(_TIMES)
    while (unread := np.flatnonzero(np.isnat(moments))).size:
        fitting = (time for time in untried if not np.isnat(_parsed(cells[unread[:1]], day + time))[0])
        if (time := next(fitting, None)) is None:
            break
        untried.remove(time)
        moments[unread] = _parsed(cells[unread], day + time)
    return moments


def _parsed(cells: np.ndarray, format: str) -> np.ndarray:
    import pandas as pd

    # pandas reads `now` and `today` as the clock under any format.
    cells = np.where((cells == "now") | (cells == "today"), "?", cells)
    moments = pd.to_datetime(cells, format=format, errors="coerce", utc=True)
    return moments.tz_localize(None).to_numpy().astype("datetime64[us]")
