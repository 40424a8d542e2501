"""`date`: a moment as places in its cycles, each a sine and a cosine, and as standardised linear parts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphdsl.analysis.widths import date_width
from graphdsl.core.feature import LINEAR_DATE_PARTS, DatePart
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, RawValues
from graphdsl.features.cell_files import Reading
from graphdsl.features.moments import Moments
from graphdsl.tables.dates import dates
from graphdsl.tables.rows import Rows

# Each part counts its first unit within its second. numpy's weeks start on a Thursday, so `weekday` is apart.
_CYCLES = {"month": ("M", "Y"), "day": ("D", "M"), "yearday": ("D", "Y"), "hour": ("h", "D"), "minute": ("m", "h")}
_MONDAY = np.datetime64("1970-01-05")


@dataclass(frozen=True, kw_only=True)
class DateEncoder(Encoder):
    """A missing date is all zeros: the mean of a linear part, and the middle of a cycle's circle."""

    kind = "date"

    parts: tuple[DatePart, ...]
    format: str | None = None  # the spec's
    usual_format: str | None = None  # the data's, which tells day from month in new rows that do not show it
    centre: tuple[float, ...] = ()  # of the year, and of the seconds since 1970
    spread: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (date_width(self.parts),)

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        return RawValues(dates(rows, self.columns[0], self.format, self.usual_format).values.view(np.int64))

    def filled(self, cells: RawValues) -> Masks:
        return {self.columns[0]: np.isnat(_moments(cells))}

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        found = Moments(len(LINEAR_DATE_PARTS))
        for cells in parts:
            moments = _moments(cells)
            found.add(_linear_parts(moments[~np.isnat(moments)]))
        spread = np.where(found.deviation > 0, found.deviation, 1)
        return replace(self, centre=tuple(found.mean.tolist()), spread=tuple(spread.tolist()))

    def parse(self, cells: RawValues) -> np.ndarray:
        present = ~np.isnat(_moments(cells))
        moments = _moments(cells)[present]
        linear = (_linear_parts(moments) - self.centre) / self.spread
        columns = []
        for part in self.parts:
            if part in LINEAR_DATE_PARTS:
                columns.append(linear[:, LINEAR_DATE_PARTS.index(part)])
            else:
                angle = 2 * np.pi * _share_of_cycle(moments, part)
                columns += [np.sin(angle), np.cos(angle)]
        parsed = np.zeros((len(cells), *self.shape), np.float32)
        parsed[present] = np.column_stack(columns)
        return parsed


def _moments(cells: RawValues) -> np.ndarray:
    return cells.values.view("datetime64[us]")


def _linear_parts(moments: np.ndarray) -> np.ndarray:
    return np.column_stack([moments.astype("datetime64[Y]").astype(np.int64) + 1970, moments.astype(np.int64) / 1e6])


def _share_of_cycle(moments: np.ndarray, part: str) -> np.ndarray:
    if part == "weekday":
        return (moments.astype("datetime64[D]") - _MONDAY).astype(np.int64) % 7 / 7
    unit, cycle = _CYCLES[part]
    start = moments.astype(f"datetime64[{cycle}]")
    now, first, next_first = (
        moment.astype(f"datetime64[{unit}]")
        for moment in (moments, start, start + np.timedelta64(1, cycle))  # type: ignore[call-overload]
    )
    return (now - first) / (next_first - first)
