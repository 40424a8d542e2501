"""The usual ways to write a date, and the moments that some cells are under each."""

from __future__ import annotations

import re

import numpy as np

ISO = "ISO8601"
NO_MOMENT = np.datetime64("NaT", "us")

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
_DAYS = [*_NUMERIC_DAYS, *_NAMED_DAYS, "%m/%Y", "%m.%Y"]
RARE_DAYS = ("%y/%m/%d", "%y.%m.%d", "%y %m %d")
_TIMES = [
    "",
    *(f" {clock}{zone}" for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f") for zone in ("", "%z", " %z")),
    *(f" %I:%M{seconds}{gap}%p" for seconds in ("", ":%S") for gap in (" ", "")),
]
_LOOKS_ISO = re.compile(r"\d{4}([-/.]\d\d?([-/.]\d\d?)?|\d{4})?([T ]\d[-+\d:. Z]*)?")
_DECORATION = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|(?<=[a-z])\.|,|\b(utc|gmt)$", re.IGNORECASE
)


def readings_of(cells: np.ndarray) -> dict[str, np.ndarray]:
    """The moments under each spelling of the day that fits the first cell."""
    if _LOOKS_ISO.fullmatch(cells[0]):
        return {ISO: _parsed(cells, ISO)}
    cells = np.array([" ".join(_DECORATION.sub(" ", cell).split()) for cell in cells], object)
    first_day = re.sub(r" \d\d?:.*", "", cells[0])
    # Without separators, `%Y%m%d` would also read 311223, as a day in the year 3112.
    days = ["%Y%m%d"] if re.fullmatch(r"\d{8}", first_day) else _DAYS
    fitting = [day for day in days if not np.isnat(_parsed(np.array([first_day], object), day))[0]]
    return {day: _with_any_time(cells, day) for day in fitting} or {ISO: np.full(len(cells), NO_MOMENT)}


def in_format(cells: np.ndarray, format: str) -> np.ndarray:
    """A format that names only the day also reads cells that go on to a time."""
    return _parsed(cells, format) if re.search("%[HIMSfpzZXc]", format) else _with_any_time(cells, format)


def _with_any_time(cells: np.ndarray, day: str) -> np.ndarray:
    """Failing is slow, so a time is tried on all the unread cells only once it fits the first of them."""
    moments, untried = np.full(len(cells), NO_MOMENT), list(_TIMES)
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
