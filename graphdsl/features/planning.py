"""From a feature of the spec to its encoder, and from an encoder to the JSON that a run keeps and back."""

from __future__ import annotations

import dataclasses
from itertools import chain
from typing import Any

import numpy as np

from graphdsl.core import feature as features
from graphdsl.core.diagnostics import DataError, error
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder
from graphdsl.features.images.decoding import MODES
from graphdsl.features.kinds.array import ArrayEncoder, IdsEncoder, cell_shape
from graphdsl.features.kinds.category import CategoryEncoder, ClassEncoder
from graphdsl.features.kinds.date import DateEncoder
from graphdsl.features.kinds.image import ImageEncoder, MaskEncoder
from graphdsl.features.kinds.number import NumberEncoder, WindowEncoder
from graphdsl.features.kinds.tags import TagsEncoder
from graphdsl.features.kinds.text import TextEncoder
from graphdsl.tables.cells import arrays
from graphdsl.tables.dates import dates
from graphdsl.tables.needs import template_columns
from graphdsl.tables.rows import Rows

ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (
        *(NumberEncoder, WindowEncoder, DateEncoder, ImageEncoder, ArrayEncoder),
        *(CategoryEncoder, ClassEncoder, TagsEncoder, TextEncoder, MaskEncoder, IdsEncoder),
    )
}


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    state = {field.name: getattr(encoder, field.name) for field in dataclasses.fields(encoder)}
    return {"kind": encoder.kind, **{name: _nested(list, value) for name, value in state.items() if value is not None}}


def encoder_from_json(state: dict[str, Any]) -> Encoder:
    return ENCODERS[state["kind"]](**{name: _nested(tuple, value) for name, value in state.items() if name != "kind"})


def _nested(container: type, value: Any) -> Any:
    return container(_nested(container, item) for item in value) if isinstance(value, list | tuple) else value


def plan(feature: features.Feature, slot: Slot, rows: Rows) -> Encoder:
    """`rows` show what the spec leaves to the files: the columns of a range, a date's spelling, a cell's shape."""
    match feature:
        case features.Number():
            return _number(feature, slot, rows)
        case features.Window():
            ahead = feature.ahead if slot.role == "target" else None
            columns = rows.expand(feature.columns, feature.origin)
            return WindowEncoder(columns=columns, scale=feature.scale, length=feature.length, ahead=ahead)
        case features.Category():
            return _category(feature, slot, rows)
        case features.Tags():
            return TagsEncoder(columns=(feature.column,), separator=feature.separator)
        case features.Text():
            return _text(feature, slot)
        case features.Date() if slot.role == "input":
            usual = None if feature.format else dates(rows, feature.column).format
            columns = (feature.column,)
            return DateEncoder(columns=columns, parts=feature.parts, format=feature.format, usual_format=usual)
        case features.Image():
            return _image(feature, slot, rows)
        case features.Array():
            return _array(feature.column, slot, rows)
    message = f"`{type(feature).__name__.lower()}` cannot be a {slot.role}"
    raise DataError(error("bad-feature", message, feature.origin, "derive a number from it, and use that"))


def _number(feature: features.Number, slot: Slot, rows: Rows) -> Encoder:
    columns = rows.expand(feature.columns, feature.origin)
    holds_ids = slot.labels in ("index", "one_hot") or (slot.ids_below is not None and len(slot.features) == 1)
    if holds_ids and len(columns) == 1 and feature.scale == "none":
        return _array(columns[0], slot, rows)
    return NumberEncoder(columns=columns, scale=feature.scale, missing=feature.missing)


def _category(feature: features.Category, slot: Slot, rows: Rows) -> Encoder:
    columns = rows.expand(feature.columns, feature.origin)
    if slot.role == "input":
        form = "flag" if feature.positive is not None else feature.as_
        return CategoryEncoder(columns=columns, form=form, positive=feature.positive, min_count=feature.min_count)
    if len(columns) > 1:
        message = f"a category target is one column, and this names {len(columns)}"
        hint = "give each its own output; columns of 0 and 1 can be one `number` target under binary_crossentropy"
        raise DataError(error("bad-feature", message, feature.origin.at("columns"), hint))
    return ClassEncoder(columns=columns, positive=feature.positive, min_count=feature.min_count)


def _text(feature: features.Text, slot: Slot) -> Encoder:
    length = feature.length or (_declared(slot, 0) if len(slot.features) == 1 else None)
    columns = template_columns(feature.path) if feature.path else (feature.column or "",)
    return TextEncoder(columns=columns, path=feature.path, max_tokens=feature.max_tokens, length=length)


def _image(feature: features.Image, slot: Slot, rows: Rows) -> Encoder:
    grid = feature.grid or (((feature.path,),) if feature.path else ())
    columns = template_columns(*chain(*grid)) if grid else (feature.column or "",)
    rank = len(slot.shape or ())
    height, width = (_declared(slot, axis) if rank in (2, 3) else None for axis in (0, 1))
    if slot.labels in ("index", "one_hot"):
        return MaskEncoder(columns=columns, grid=grid).sized(rows, height, width, 1)
    each, left_over = divmod((_declared(slot, 2) or 0) if rank == 3 else int(rank == 2), len(slot.features))
    encoder = ImageEncoder(columns=columns, grid=grid, range=feature.range, binary=slot.labels == "binary")
    return encoder.sized(rows, height, width, each if each in MODES and not left_over else None)


def _array(column: str, slot: Slot, rows: Rows) -> Encoder:
    if slot.dtype == "string":
        return ArrayEncoder(columns=(column,), cell=(), dtype="string")
    cells = arrays(rows.only(column).take(slice(1000)), column)
    cell = cell_shape(cells)
    one_hot_already = cell not in ((), (1,)) and len(cell) == len(slot.shape or cell)
    if slot.labels == "index" or (slot.labels == "one_hot" and not one_hot_already):
        return IdsEncoder(columns=(column,), cell=cell, dtype="int32")
    if slot.ids_below is not None or "int" in (slot.dtype or ""):
        return ArrayEncoder(columns=(column,), cell=cell, dtype="int32")
    return ArrayEncoder(columns=(column,), cell=cell, dtype="uint8" if cell and cells.dtype == np.uint8 else "float32")


def _declared(slot: Slot, axis: int) -> int | None:
    size = slot.shape[axis] if slot.shape and axis < len(slot.shape) else None
    return size if isinstance(size, int) else None
