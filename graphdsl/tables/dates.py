"""Parsing a column as dates. Exactly one format must fit all the cells of a file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError
from graphdsl.tables.cells import as_text, cell_fault, distinct, numbers, scalars
from graphdsl.tables.names import folded
from graphdsl.tables.notation import MISSING_NUMBERS, PROBED_CELLS
from graphdsl.tables.rows import Rows

_AMBIGUOUS_DAY = r"(^|\s)\d\d?[-/. ]\d\d?[-/. ]\d\d"  # the only kind whose parts could be in another order
_OFFSET = r"((?:\d:\d\d|T\d{2,6})(?:[.,]\d+)? ?)[+-]\d\d(?::?\d\d)?(\s*)$"
_PROBED_ROWS = 10_000
_YEAR, _MONTH = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])"
_DAY_FIRST = rf"[0-3]?\d[0-3]\d{_YEAR}|[0-3]\d(0[1-9]|1[0-2])\d\d"  # 31012024, 310124
_DATE_IN_DIGITS = rf"^\s*({_MONTH}\.{_YEAR}|{_YEAR}\.{_MONTH}|{_DAY_FIRST})\s*$"
_YEAR_THEN_MONTH = rf"^\s*{_YEAR}(0[1-9]|1[0-2])\s*$"  # 201012


@dataclass(frozen=True)
class Dates:
    values: np.ndarray  # datetime64[us], in UTC where a cell has an offset, and NaT where it is missing
    format: str | None  # the day's format, where the cells are text and show it


def dates(rows: Rows, column: str, format: str | None = None, usual: str | None = None) -> Dates:
    """Parse a column. `format` is the spec's; `usual` is the training rows', which settles an ambiguous case."""
    typed = scalars(rows, column)
    if pa.types.is_timestamp(typed.type) or pa.types.is_date(typed.type):
        return Dates(typed.cast(pa.timestamp("us"), safe=False).to_numpy(), None)
    if format is None and (plain := _plain_datetimes(as_text(rows, column))) is not None:
        return Dates(plain, ISO)
    try:
        return _TextDates(rows, column).read(format, {usual})
    except DataError:
        if len(rows.files) == 1:
            raise
    return _file_by_file(rows.only(column), column, format, usual)


def clock_times(rows: Rows, column: str, format: str | None, usual: str | None) -> np.ndarray | None:
    """Each time as its own clock showed it, or None where no cell has an offset or a zone."""
    cells = scalars(rows, column)
    if getattr(cells.type, "tz", None):
        return pc.local_timestamp(cells).cast(pa.timestamp("us"), safe=False).to_numpy()
    if not pa.types.is_string(cells.type):
        return None
    # Zeroing the offset keeps a cell in its format. A format may have it elsewhere than after the time.
    offset = r"()[+-]\d\d:?\d\d($|\s)" if "%z" in (format or "") else _OFFSET
    if not pc.any(pc.match_substring_regex(cells, offset)).as_py():
        return None
    zeroed = pc.replace_substring_regex(cells, offset, r"\1+00:00\2")
    return dates(replace(rows, columns={column: zeroed}), column, format, usual).values


def _file_by_file(rows: Rows, column: str, format: str | None, usual: str | None) -> Dates:
    """Parse each file on its own. One with ambiguous days and months follows the others, if those agree."""
    values, shown, unread = np.full(len(rows), _NAT), [usual], []
    for own in (np.flatnonzero(rows.file_indices == index) for index in np.unique(rows.file_indices)):
        try:
            found = _TextDates(rows.take(own), column).read(format, {usual})
        except DataError:
            unread.append(own)
        else:
            values[own] = found.values
            shown.append(found.format)
    for own in unread:
        values[own] = _TextDates(rows.take(own), column).read(format, shown).values
    orders = [day for day in dict.fromkeys(shown) if day and re.match(r"%[dmy][-/. ]%[dm]", day)]
    agreed = (day for day in orders if sum(_parts_of(other) == _parts_of(day) for other in orders) == 1)
    return Dates(values, next(agreed, None))


def _parts_of(day_format: str) -> str:
    """The same for formats that differ only in their order."""
    return "".join(sorted(day_format))


class _TextDates:
    """Text cells that share one format. Each distinct cell is parsed once."""

    def __init__(self, rows: Rows, column: str) -> None:
        self._rows, self._column = rows, column
        different, self._indices = distinct(as_text(rows, column))
        cells = np.array([cell.strip() for cell in different], object)
        self._present = np.array([cell.lower() not in (*MISSING_NUMBERS, "nat") for cell in cells], bool)
        self._cells = cells[self._present]

    def read(self, format: str | None, usual: Collection[str | None]) -> Dates:
        values = np.full(len(self._present), _NAT)
        if not len(self._cells):
            return Dates(values[self._indices], format)
        parses = self._parses(format)
        day_format = self._chosen_format(parses, usual)
        values[self._present] = parses[day_format or next(iter(parses))]
        return Dates(values[self._indices], day_format)

    def _parses(self, format: str | None) -> dict[str, np.ndarray]:
        """The times under each format that fits every cell. A `format` that fits no cell is for another file."""
        try:
            parses = {format: _in_format(self._cells, format)} if format else {}
        except (ValueError, re.error) as reason:
            raise self._fault(True, "bad-date-format", f"cannot be read as `{format}`", str(reason)) from None
        if not format or np.isnat(parses[format]).all():
            parses = {**parses, **parse_each_way(self._cells)}
        if complete := {day_format: times for day_format, times in parses.items() if not np.isnat(times).any()}:
            return complete
        closest = min(parses, key=lambda day_format: np.isnat(parses[day_format]).sum())
        wrong = np.isnat(parses[closest])
        what = f"is not a date in the form `{closest}`" if format or not wrong.all() else "is not a date"
        hint = 'write every date one way, and give that as `format`, such as "%d/%m/%Y"'
        if re.fullmatch(r"\d{5}(\.\d+)?", self._cells[wrong][0]):
            hint = "this looks like a spreadsheet's count of days; format the column as dates there and save it again"
        elif re.fullmatch(r"\d{9,19}", self._cells[wrong][0]):
            hint = 'if this counts from 1970, read it as `number`, or save it as text: `date_format="iso"` in pandas'
        raise self._fault(wrong, "not-a-date", what, hint)

    def _chosen_format(self, parses: Mapping[str, np.ndarray], usual: Collection[str | None]) -> str | None:
        """The format to use, or None if all give the same dates. The file's later rows must have it too."""
        files = [self._rows.files[index] for index in np.flatnonzero(np.bincount(self._rows.file_indices))]
        key = folded(self._column), _parts_of(next(iter(parses)))
        earlier = {file.day_formats.get(key) for file in files}
        known = parses.keys() & (earlier if len(earlier) == 1 else ()) or parses.keys() & usual
        first, *others = [day for day in parses if day in known] or _likely(parses)
        for other in others:
            if (differs := parses[other] != parses[first]).any():
                hint = f'say which, with `format: "{first}"` or `format: "{other}"`, or write dates as 2024-01-31'
                raise self._fault(differs, "ambiguous-date", "can be read as more than one date", hint)
        if others:
            return None
        for file in files:
            if (held := file.day_formats.setdefault(key, first)) != first:
                wrong = np.isnat(_in_format(self._cells, held))
                what = f"is not a date in the form `{held}`, in which other rows of this file were read"
                raise self._fault(wrong, "not-a-date", what, "write every date one way, best as 2024-01-31")
        return first

    def _fault(self, wrong: np.ndarray | bool, code: str, what: str, hint: str) -> DataError:
        flagged = np.zeros(len(self._present), bool)
        flagged[self._present] = wrong
        return DataError(cell_fault(self._rows, self._column, flagged[self._indices], code, what, hint))


def _likely(parses: Mapping[str, np.ndarray]) -> list[str]:
    """Prefer 31.01.24 as day first, unless reading it year first puts the dates closer together."""
    closest = min(parses, key=lambda day_format: (np.ptp(parses[day_format]), day_format in _RARE_DAYS))
    return [day for day in parses if day not in _RARE_DAYS or day == closest]


def stated_format(config: DataConfig, column: str) -> str | None:
    return _of_column(config.date_formats, column)


def datetimes_of(config: DataConfig, rows: Rows, column: str) -> np.ndarray:
    """A column's dates, in the spec's format or else that of earlier rows."""
    return dates(rows, column, *formats_of(config, column)).values


def formats_of(config: DataConfig, column: str) -> tuple[str | None, str | None]:
    return stated_format(config, column), _of_column(config.usual_formats, column)


def shown_formats(rows: Rows, columns: Iterable[str]) -> dict[str, str]:
    """Of the columns that hold dates such as `01/02/2024`, the order of day and month where these rows show it."""
    found = {}
    for column in filter(rows.has, columns):
        spread = rows.only(column).take(np.arange(0, len(rows), len(rows) // _PROBED_ROWS + 1))
        with suppress(DataError):
            if pc.any(pc.match_substring_regex(as_text(spread, column), _AMBIGUOUS_DAY)).as_py():
                found[column] = dates(spread, column).format
    return {column: format for column, format in found.items() if format}


def _of_column(formats: Mapping[str, str], column: str) -> str | None:
    return {folded(name): format for name, format in formats.items()}.get(folded(column))


def _plain_datetimes(cells: pa.ChunkedArray) -> np.ndarray | None:
    """The fast path, for a column of bare ISO dates or times and empty cells; None for any other."""
    try:
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        cells[:PROBED_CELLS].cast(pa.timestamp("us"))
        return cells.cast(pa.timestamp("us")).to_numpy() if cells.null_count < len(cells) else None
    except pa.ArrowInvalid:
        return None


ISO = "ISO8601"
_NAT = np.datetime64("NaT", "us")

_NUMERIC_DAYS = [
    separator.join(order)
    for separator in "/.- "
    for year in ("%Y", "%y")
    for order in (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))
]
_NAMED_DAYS = [
    day_format.replace("%b", month)
    for day_format in (
        "%d %b %Y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%d %b %y",
        "%d/%b/%Y",
        "%d%b%Y",
        "%b %d %Y",
        "%b %Y",
        "%Y-%b",
        "%Y %b",
    )
    for month in ("%b", "%B")
]
_DAYS = [*_NUMERIC_DAYS, *_NAMED_DAYS, "%m/%Y", "%m.%Y"]
_PERIODS = ["%YQ%q", "%Y Q%q", "%Y-Q%q", "Q%q %Y", "Q%q-%Y", "%YM%m", "%G-W%V", "%GW%V"]
_RARE_DAYS = ("%y/%m/%d", "%y.%m.%d", "%y %m %d")
_TIMES = [
    "",
    *(f" {clock}{zone}" for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f") for zone in ("", "%z", " %z")),
    *(f" %I:%M{seconds}{gap}%p" for seconds in ("", ":%S") for gap in (" ", "")),
]
_LOOKS_ISO = re.compile(r"\d{4}([-/.]\d\d?([-/.]\d\d?)?|\d{4})?([T ]\d[-+\d:. Z]*)?")
_DECORATION = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|(?<=[a-z])\.|,|\b(utc|gmt)$", re.IGNORECASE
)


def parse_each_way(cells: np.ndarray) -> dict[str, np.ndarray]:
    """The times under each format of the day that fits the first cell."""
    if _LOOKS_ISO.fullmatch(cells[0]):
        return {ISO: _parsed(cells, ISO)}
    cells = np.array([" ".join(_DECORATION.sub(" ", cell).split()) for cell in cells], object)
    first_day = re.sub(r" \d\d?:.*", "", cells[0])
    # Without separators, `%Y%m%d` would also read 311223, as a day in the year 3112.
    days = ["%Y%m%d"] if re.fullmatch(r"\d{8}", first_day) else _PERIODS if re.search(r"[QMW]\d", first_day) else _DAYS
    fitting = [day for day in days if not np.isnat(_parsed(np.array([first_day], object), day))[0]]
    return {day: _with_any_time(cells, day) for day in fitting} or {ISO: np.full(len(cells), _NAT)}


def _in_format(cells: np.ndarray, format: str) -> np.ndarray:
    """A format that names only the day also reads cells that go on to a time."""
    return _parsed(cells, format) if re.search("%[HIMSfpzZXc]", format) else _with_any_time(cells, format)


def _with_any_time(cells: np.ndarray, day: str) -> np.ndarray:
    """Failing is slow, so a time is tried on all the unread cells only once it fits the first of them."""
    times, untried = np.full(len(cells), _NAT), list(_TIMES)
    while (unread := np.flatnonzero(np.isnat(times))).size:
        fitting = (time for time in untried if not np.isnat(_parsed(cells[unread[:1]], day + time))[0])
        if (time := next(fitting, None)) is None:
            break
        untried.remove(time)
        times[unread] = _parsed(cells[unread], day + time)
    return times


def _parsed(cells: np.ndarray, format: str) -> np.ndarray:
    import pandas as pd

    # pandas reads `now` and `today` as the clock under any format.
    cells = np.where((cells == "now") | (cells == "today"), "?", cells)
    if "%q" in format:  # a quarter or a week stands for its first day
        cells = np.array([re.sub(r"Q(\d)", lambda it: f"Q{3 * int(it[1]) - 2:02}", cell) for cell in cells], object)
        format = format.replace("%q", "%m")
    elif format.endswith("%V"):
        cells, format = cells + " 1", format + " %u"
    times = pd.to_datetime(cells, format=format, errors="coerce", utc=True)
    return times.tz_localize(None).to_numpy().astype("datetime64[us]")


def times_of(config: DataConfig, rows: Rows) -> np.ndarray:
    assert config.time is not None
    counted = stated_format(config, config.time) is None and _counts_time(rows, config.time)
    times = numbers(rows, config.time) if counted else datetimes_of(config, rows, config.time)
    if (missing := np.isnan(times)).any():
        hint = f"fill it in, or leave such rows out with `where: {config.time} != None`"
        raise DataError(rows.fault("missing-value", "this row has no time", int(np.argmax(missing)), config.time, hint))
    return times


def _counts_time(rows: Rows, column: str) -> bool:
    """Whether the cells are numbers, rather than dates that would be out of order as such."""
    first = rows.only(column).take(np.flatnonzero(np.diff(rows.file_indices, prepend=-1)))  # of each file
    try:
        numeric = not np.isnan(numbers(first, column)).any()
    except DataError:
        return False

    def all_match(pattern: str) -> bool:
        return all(pc.all(pc.match_substring_regex(as_text(part, column), pattern)).as_py() for part in (first, rows))

    return numeric and (not all_match(_DATE_IN_DIGITS) or all_match(_YEAR_THEN_MONTH))
