"""What a spec can ask of its columns. These only describe; `data/` fits and applies them."""

from dataclasses import dataclass, field
from typing import Literal

from graphdsl.core.diagnostics import Origin

Scale = Literal["standard", "minmax", "max", "none"]
DatePart = Literal["year", "month", "day", "weekday", "yearday", "hour", "minute", "elapsed"]

# `year` and `elapsed` are one standardised number each; the others are a sine and a cosine.
LINEAR_DATE_PARTS = ("year", "elapsed")


@dataclass(frozen=True, kw_only=True)
class Feature:
    origin: Origin = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    columns: tuple[str, ...]  # an entry may be a range, `a..b`, here and in every other `columns`
    scale: Scale  # `standard` on an input and `none` on a target unless the spec says otherwise
    missing: Literal["median", "mean", "drop", "error"] | float = "median"


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    columns: tuple[str, ...]
    as_: Literal["one_hot", "index"] = "one_hot"  # on a target, the slot's `labels` decides instead
    positive: str | None = None
    min_count: int = 1


@dataclass(frozen=True, kw_only=True)
class Tags(Feature):
    column: str
    separator: str = ","


@dataclass(frozen=True, kw_only=True)
class Text(Feature):
    column: str | None = None
    path: str | None = None
    max_tokens: int = 20_000  # counts the padding id 0 and the unknown id 1
    length: int | None = None  # else the node's shape, else decided by the training rows


@dataclass(frozen=True, kw_only=True)
class Date(Feature):
    column: str
    format: str | None = None
    parts: tuple[DatePart, ...] = ("year", "month", "day", "weekday")


@dataclass(frozen=True, kw_only=True)
class Image(Feature):
    column: str | None = None
    path: str | None = None
    grid: tuple[tuple[str, ...], ...] | None = None
    range: tuple[float, float] = (0.0, 1.0)  # already 0..255 where the image leads to an application


@dataclass(frozen=True, kw_only=True)
class Array(Feature):
    column: str


@dataclass(frozen=True, kw_only=True)
class Window(Feature):
    """An input is (length, columns); so is a target, except that one of length 1 is (columns,)."""

    columns: tuple[str, ...]
    length: int = 1
    ahead: int = 1
    scale: Scale


@dataclass(frozen=True, kw_only=True)
class InputCopy(Feature):
    """A target that is what an input holds."""

    input: str


FEATURES: dict[str, type[Feature]] = {
    "number": Number,
    "category": Category,
    "tags": Tags,
    "text": Text,
    "date": Date,
    "image": Image,
    "array": Array,
    "window": Window,
    "input": InputCopy,
}
