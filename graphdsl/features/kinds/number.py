"""`number` and `window`: floats, filled and scaled."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from graphdsl.core.diagnostics import DataError
from graphdsl.core.feature import Scale
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, OnGap, RawValues, Tensor, keras_ops
from graphdsl.features.cell_files import Reading
from graphdsl.features.moments import Moments
from graphdsl.tables.cells import cell_fault, number_matrix
from graphdsl.tables.rows import Rows

_WHOLE_IN_FLOAT32 = 2**24
_FAR_FROM_ZERO = 1000  # in spreads: beyond it, float32 would blur a column by a ten-thousandth of its spread
_NEAR_OVERFLOW = 1e30
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, kw_only=True)
class NumberEncoder(Encoder):
    """Gives `(x - centre) / spread`, with `fill` for a missing x."""

    kind = "number"

    scale: Scale
    missing: Literal["median", "mean", "drop", "error"] | float = "median"
    fill: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    precision: Literal["float32", "float64"] = "float32"  # in which the centre is taken off

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.columns),)

    @property
    def parsed_dtype(self) -> str:
        return self.precision

    @property
    def passes_values(self) -> bool:
        return self.scale == "none"

    def on_gap(self, role: str) -> OnGap:
        if self.missing == "drop" or self.missing == "error":
            return self.missing
        return super().on_gap(role) if isinstance(self.missing, str) else "fill"

    def gaps(self, rows: Rows) -> Masks:
        return self._by_column(np.isnan(number_matrix(rows, self.columns)))

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        values = number_matrix(rows, self.columns)
        if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > _LARGEST:
            column, huge = next(item for item in self._by_column(np.abs(values) > _LARGEST).items() if item[1].any())
            hint = "if it stands for a missing number, leave the cell empty"
            raise DataError(cell_fault(rows, column, huge, "out-of-range", "is too large for a 32-bit float", hint))
        return RawValues(np.ascontiguousarray(values))

    def filled(self, cells: RawValues) -> Masks:
        return self._by_column(np.isnan(cells.values))

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        moments = Moments(len(self.columns))
        for cells in parts:
            moments.add(cells.values)
        low, high = (np.where(moments.count > 0, bound, 0) for bound in (moments.low, moments.high))
        peak, zero = np.maximum(-low, high), np.zeros(len(self.columns))
        centre, spread = {
            "standard": (moments.mean, moments.deviation),
            "minmax": (low, high - low),
            "max": (zero, peak),
            "none": (zero, zero),
        }[self.scale]
        spread = np.where(spread > 0, spread, 1)
        if isinstance(self.missing, str):
            fill = moments.mean if self.missing == "mean" else moments.median
        else:
            fill = zero + self.missing
        blurred = (centre != 0) & (
            (np.abs(centre) > _WHOLE_IN_FLOAT32) | (~moments.fits_float32 & (peak > _FAR_FROM_ZERO * spread))
        )
        delicate = blurred | (peak > _NEAR_OVERFLOW) | (spread < 1 / _NEAR_OVERFLOW)
        fitted = replace(self, fill=tuple(fill.tolist()), centre=tuple(centre.tolist()), spread=tuple(spread.tolist()))
        return replace(fitted, precision="float64" if delicate.any() else "float32")

    def parse(self, cells: RawValues) -> np.ndarray:
        return cells.values.astype(self.precision, copy=False)

    def truth(self, cells: RawValues) -> np.ndarray:
        return np.where(np.isnan(cells.values), self.fill, cells.values)

    def encode(self, parsed: Tensor) -> Tensor:
        ops = keras_ops()
        scaled = ops.convert_to_tensor(parsed)
        if self.scale != "none":
            # The tensor's own operators keep float64, which Keras' functions narrow.
            scaled = (scaled - np.array(self.centre, self.precision)) / np.array(self.spread, self.precision)
        scaled = ops.cast(scaled, "float32")
        scaled_fill = ((np.array(self.fill) - self.centre) / self.spread).astype("float32")
        return ops.where(ops.isnan(scaled), scaled_fill, scaled)

    def decode(self, answer: Tensor) -> Tensor:
        if self.scale == "none":
            return answer
        answer = keras_ops().cast(answer, self.precision)
        return answer * np.array(self.spread, self.precision) + np.array(self.centre, self.precision)


@dataclass(frozen=True, kw_only=True)
class WindowEncoder(NumberEncoder):
    """Reads and learns from single rows. `parse` and `truth` take them gathered, as (rows, length, columns)."""

    kind = "window"

    length: int
    ahead: int | None = None  # a target's

    @property
    def offsets(self) -> range:
        """The window's rows, counted from the row that it belongs to."""
        return range(1 - self.length, 1) if self.ahead is None else range(self.ahead, self.ahead + self.length)

    @property
    def shape(self) -> tuple[int, ...]:
        return super().shape if self.ahead is not None and self.length == 1 else (self.length, len(self.columns))

    def parse(self, cells: RawValues) -> np.ndarray:
        return super().parse(cells).reshape(-1, *self.shape)

    def truth(self, cells: RawValues) -> np.ndarray:
        return super().truth(cells).reshape(-1, *self.shape)
