"""`number`: floats, filled and scaled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

from graphdsl.core.diagnostics import DataError
from graphdsl.core.feature import Answer, Column, Feature, Role, Spread, Suggestion, column_count, option
from graphdsl.core.graph import Shape
from graphdsl.core.losses import Labels
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, OnGap, RawValues, Tensor, cells, keras_ops, np
from graphdsl.features.cell_files import Reading
from graphdsl.features.kinds.array import array_encoder
from graphdsl.features.moments import Moments

if TYPE_CHECKING:
    from graphdsl.features.profile import ColumnProfile
    from graphdsl.tables.rows import Rows


_WHOLE_IN_FLOAT32 = 2**24
_FAR_FROM_ZERO = 1000  # in spreads: beyond it, float32 would blur a column by a ten-thousandth of its spread
_NEAR_OVERFLOW = 1e30
_LARGEST = (2 - 2**-23) * 2.0**127  # float32's
_REACHED = {"standard": (-2, 2), "minmax": (0, 1), "max": (1, 1)}

Scale = Literal["standard", "minmax", "max", "none"]
Missing = Literal["median", "mean", "drop", "error"] | float

SCALED_NUMBERS = "scaled numbers", "read it as `category: {columns: COLUMN, as: index}`, or with `scale: none`"


class Number(Feature):
    """A float per column."""

    name = "number"
    is_for_steps = True

    columns: tuple[Column, ...] = option("Column names; `a..b` is every column from a to b.")
    scale: Scale = option("How values are scaled, by statistics of the training rows.", "standard")
    missing: Missing = option("What an empty cell becomes.", "median")

    def for_role(self, role: Role) -> Self:
        return self.unscaled() if role == "target" and "scale" not in self.origin.arg_spans else self

    def unscaled(self) -> Self:
        return replace(self, scale="none")

    def spread(self, labels: Labels | None) -> Spread | None:
        return Spread(*_REACHED[self.scale], f"`scale: {self.scale}`") if self.scale in _REACHED else None

    @property
    def not_ids(self) -> tuple[str, str] | None:
        return None if self.scale == "none" else SCALED_NUMBERS

    def shape(self, role: Role, labels: Labels | None = None) -> Shape:
        return (column_count(self.columns),)

    def answer(self, labels: Labels | None) -> Answer:
        holds_ids = labels == "index" or (labels == "one_hot" and column_count(self.columns) == 1)
        return "classes" if holds_ids else "numbers"

    def encoder(self, slot: Slot, rows: Rows) -> Encoder:
        columns = rows.expand(self.columns, self.origin)
        holds_ids = slot.labels in ("index", "one_hot") or (slot.ids_below is not None and len(slot.features) == 1)
        if holds_ids and len(columns) == 1 and self.scale == "none":
            return array_encoder(columns[0], slot, rows)
        return NumberEncoder(columns=columns, scale=self.scale, missing=self.missing)

    @classmethod
    def recognises(cls, column: ColumnProfile) -> bool:
        return column.is_numeric and not column.is_id

    @classmethod
    def suggest(cls, columns: Sequence[ColumnProfile]) -> list[Suggestion]:
        names = columns[0].rows.contract(column.name for column in columns)
        return [Suggestion({"columns": names, "scale": "standard"})]


class NumberEncoder(Encoder):
    """Gives `(x - centre) / spread`, with `fill` for a missing x."""

    kind = "number"
    always_fitted = ("precision",)
    per_column = True

    scale: Scale
    missing: Missing = "median"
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

    @property
    def scaling(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.centre, self.spread

    def centred(self) -> Self:
        fill, centre = tuple(np.subtract(self.fill, self.centre)), (0.0,) * len(self.columns)
        return replace(self, fill=fill, centre=centre, precision="float32")

    @property
    def sharing_key(self) -> tuple[str | int, ...]:
        return self.kind, len(self.columns)

    @property
    def takes_columns(self) -> bool:
        return True

    def on_gap(self, role: str) -> OnGap:
        if self.missing == "drop" or self.missing == "error":
            return self.missing
        return super().on_gap(role) if isinstance(self.missing, str) else "fill"

    def gaps(self, rows: Rows) -> Masks:
        return self._by_column(np.isnan(cells.number_matrix(rows, self.columns)))

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        values = cells.number_matrix(rows, self.columns)
        if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > _LARGEST:
            column, huge = next(item for item in self._by_column(np.abs(values) > _LARGEST).items() if item[1].any())
            hint = "if it stands for a missing number, leave the cell empty"
            raise DataError(
                cells.cell_fault(rows, column, huge, "out-of-range", "is too large for a 32-bit float", hint)
            )
        return RawValues(np.ascontiguousarray(values))

    def filled(self, raw: RawValues) -> Masks:
        return self._by_column(np.isnan(raw.values))

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        moments = Moments(len(self.columns))
        for raw in parts:
            moments.add(raw.values)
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

    def parse(self, raw: RawValues) -> np.ndarray:
        return raw.values.astype(self.precision, copy=False)

    def truth(self, raw: RawValues) -> np.ndarray:
        return np.where(np.isnan(raw.values), self.fill, raw.values)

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

    def sample(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        middle, spread = np.array(self.fill), np.array(self.spread)
        if self.scale == "none":  # only a typical value is known, and the model may rely on its sign
            middle = np.where(middle == 0, 1, middle)
            spread = middle / 2
        return middle + spread * random.uniform(-1, 1, shape)
