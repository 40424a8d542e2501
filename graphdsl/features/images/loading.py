"""The pictures of many rows: from their files, by way of the cache, or from a column of pixels."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from graphdsl.core.diagnostics import DataError
from graphdsl.features.cell_files import BadFile, File, Reading, decoded_files, holds_bytes
from graphdsl.features.images.decoding import DEEP_MODES, MODES, Form, as_levels, conform, decode_file
from graphdsl.features.images.pixel_cache import PixelCache
from graphdsl.tables.cells import arrays, texts
from graphdsl.tables.rows import Rows

_WRITTEN_PIXELS = re.compile(r"[\s\[]*(?:[\d.]+[\s,;\[\]]+){3}[\d.\s,;\[\]]+")


def file_pictures(rows: Rows, files: Sequence[File], form: Form, reading: Reading) -> list[np.ndarray | None]:
    cache = PixelCache(rows.files[0].base, form) if reading.cached else None
    return decoded_files(rows, files, lambda file: decode_file(file, form), reading, cache)


def holds_pixels(rows: Rows, column: str) -> bool:
    """Whether the cells are arrays, or numbers written out as in `70 80 82 ...`, rather than paths."""
    cells = rows.column(column)
    if isinstance(cells, np.ndarray):
        return cells.dtype == object or cells.ndim > 1
    return not holds_bytes(rows, column) and any(
        map(_WRITTEN_PIXELS.fullmatch, texts(rows.only(column).take(slice(1)), column))
    )


def holds_deep_pixels(rows: Rows, column: str) -> bool:
    return any(
        cell.mode in DEEP_MODES if isinstance(cell, Image.Image) else getattr(cell, "dtype", None) == np.dtype("uint16")
        for cell in rows.column(column)
    )


def pixel_pictures(rows: Rows, column: str, form: Form) -> np.ndarray | list[np.ndarray | None]:
    """One array where the cells have the wanted size already, else a picture for each row."""
    cells, index = arrays(rows, column), 0
    try:
        if cells.dtype != object:
            levels = _levels(cells, form).reshape(len(cells), *_picture_shape(cells.shape[1:], form))
            if levels.shape[1:] == (form.height, form.width, form.channels) and form.content != "shades":
                return levels
            cells = cells if form.deep else levels
        pictures: list[np.ndarray | None] = []
        for index, cell in enumerate(cells):  # noqa: B007 - the error below names the row
            pictures.append(conform(cell if isinstance(cell, Image.Image) else _as_image(np.asarray(cell), form), form))
    except BadFile as fault:
        hint = "read numbers that are not pixels as `array`"
        raise DataError(rows.fault("bad-pixels", f"this column {fault}", index, column, hint)) from None
    return pictures


def _as_image(cell: np.ndarray, form: Form) -> Image.Image:
    """Pillow has more than 8 bits only in grey, as floats within 0..1."""
    pixels = _levels(cell, form).reshape(_picture_shape(cell.shape, form))
    if pixels.shape[2] > 1:
        return Image.fromarray(pixels.round().astype(np.uint8))
    return Image.fromarray(pixels[..., 0] / 255 if form.deep else pixels[..., 0])


def _levels(pixels: np.ndarray, form: Form) -> np.ndarray:
    if pixels.dtype.kind not in "buif":
        raise BadFile("has a cell without pixels")
    if form.content != "classes":
        return as_levels(pixels, form.dtype)
    with np.errstate(invalid="ignore"):
        ids = pixels.astype(np.uint8, copy=False)
    if (ids != pixels).any():
        raise BadFile(f"has the value {pixels[ids != pixels][0]}, and a mask's class ids are whole and within 0..255")
    return ids


def _picture_shape(shape: tuple[int, ...], form: Form) -> tuple[int, ...]:
    """A flat cell is folded to the node's shape, or else to a grey square."""
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in MODES):
        return (*shape, 1)[:3]
    if len(shape) == 1 and shape[0]:
        if form.height and form.width:
            channels, left_over = divmod(shape[0], form.height * form.width)
            if not left_over and channels in (1, form.channels):
                return form.height, form.width, channels
        if (side := math.isqrt(shape[0])) ** 2 == shape[0]:
            return side, side, 1
    raise BadFile(f"has a cell of shape {shape}, and a picture is (height, width) or (height, width, channels)")
