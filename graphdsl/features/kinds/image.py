"""`image`: pictures and masks, from files or from a column of pixels, held within 0..255."""

from __future__ import annotations

import io
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from graphdsl.core.diagnostics import DataError, error
from graphdsl.features.base import Encoder, RawValues, Tensor, keras_ops
from graphdsl.features.cell_files import Reading, paths_from_template, paths_in_column
from graphdsl.features.images.columns import holds_deep_pixels, holds_files, holds_pixels, pixel_pictures
from graphdsl.features.images.decoding import Content, Form, is_deep
from graphdsl.features.images.loading import file_pictures, stored_pictures
from graphdsl.features.kinds.array import ClassIds
from graphdsl.tables.rows import Rows

_PROBED = 16
_FILE_BYTES = 2**18


@dataclass(frozen=True, kw_only=True)
class PixelEncoder(Encoder):
    grid: tuple[tuple[str, ...], ...] = ()  # rows of templates; else the one column holds paths, pixels or files' bytes
    size: tuple[int, int, int] = (0, 0, 0)  # height, width and channels of the whole grid
    deep: bool = False  # the pictures have more than 8 bits

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size

    @property
    def parsed_dtype(self) -> str:
        return "float32" if self.deep else "uint8"

    def cell_bytes(self, rows: Rows) -> int:
        # A file counts for more than its pixels, so that progress shows while large photos become small ones.
        return max(
            int(np.prod(self.size)) * np.dtype(self.parsed_dtype).itemsize, 1 if self._is_pixels(rows) else _FILE_BYTES
        )

    def _is_pixels(self, rows: Rows) -> bool:
        return not self.grid and holds_pixels(rows, self.columns[0])

    def _is_stored_files(self, rows: Rows) -> bool:
        return not self.grid and holds_files(rows, self.columns[0])

    @property
    @abstractmethod
    def _content(self) -> Content: ...

    @property
    def _layout(self) -> tuple[int, int]:
        """How many pictures lie down and across."""
        return (len(self.grid), len(self.grid[0])) if self.grid else (1, 1)

    def sized(self, rows: Rows, height: int | None, width: int | None, channels: int | None) -> Self:
        """With the size that the node declares. A few of the pictures decide the depth, and what it leaves open."""
        down, across = self._layout
        if (height or 0) % down or (width or 0) % across:
            message = f"a grid of {down} by {across} pictures cannot fill {height} by {width} pixels evenly"
            raise DataError(error("shape-mismatch", message, hint="choose a shape that the grid divides"))
        probed = rows.take(np.unique(np.linspace(0, len(rows) - 1, _PROBED).astype(int)))
        deep = self._content == "picture" and self._are_deep(probed)
        if height and width and channels:
            return replace(self, size=(height, width, channels), deep=deep)
        form = Form(height and height // down, width and width // across, channels, self._content)
        reading = Reading()
        shapes = {tile.shape for tiles in self._tiles(probed, form, reading) for tile in tiles if tile is not None}
        if not shapes:
            reading.finish()
        if len(sizes := sorted({shape[:2] for shape in shapes})) > 1:
            message = f"the pictures differ in size, from {sizes[0]} to {sizes[-1]}, and the node does not choose one"
            raise DataError(error("shape-needed", message, hint="give it a `shape`, such as [128, 128, 3]"))
        size = (sizes[0][0] * down, sizes[0][1] * across, max(shape[2] for shape in shapes))
        return replace(self, size=size, deep=deep)

    def _are_deep(self, rows: Rows) -> bool:
        if self._is_pixels(rows):
            return holds_deep_pixels(rows, self.columns[0])
        if self._is_stored_files(rows):
            return any(is_deep(io.BytesIO(cell.as_py())) for cell in rows.column(self.columns[0]))
        return any(is_deep(path) for tile in self._paths(rows) for path in tile)

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        down, across = self._layout
        height, width = self.size[0] // down, self.size[1] // across
        tiles = self._tiles(rows, Form(height, width, self.size[2], self._content, self.deep), reading)
        if isinstance(tiles[0], np.ndarray):
            return RawValues(tiles[0].reshape(-1, *self.shape))
        pixels = np.zeros((len(rows), down, height, across, width, self.size[2]), self.parsed_dtype)
        for at, pictures in enumerate(tiles):
            for row, picture in enumerate(pictures):
                if picture is not None:
                    pixels[row, at // across, :, at % across] = picture
        return RawValues(pixels.reshape(-1, *self.shape))

    def _tiles(self, rows: Rows, form: Form, reading: Reading) -> list[np.ndarray | list[np.ndarray | None]]:
        """For each place in the grid, every row's picture."""
        if self._is_stored_files(rows):
            return [stored_pictures(rows, self.columns[0], form, reading)]
        if self._is_pixels(rows):
            return [pixel_pictures(rows, self.columns[0], form)]
        return [file_pictures(rows, tile, form, reading) for tile in self._paths(rows)]

    def _paths(self, rows: Rows) -> list[list[str]]:
        tiles = [paths_from_template(rows, template) for line in self.grid for template in line]
        return tiles or [paths_in_column(rows, self.columns[0])]


@dataclass(frozen=True, kw_only=True)
class ImageEncoder(PixelEncoder):
    kind = "image"
    opens_files = True
    answer: ClassVar = "picture"

    range: tuple[float, float]
    binary: bool = False  # a target under a binary loss, where a mask of any two values means 0 and 1

    @property
    def _content(self) -> Content:
        return "shades" if self.binary else "picture"

    def encode(self, parsed: Tensor) -> Tensor:
        low, high = self.range
        values = keras_ops().cast(parsed, "float32")
        if high - low != 255:
            values = values / (255 / (high - low))
        return values + low if low else values

    def decode(self, answer: Tensor) -> Tensor:
        """Pixels within 0..255, not yet rounded."""
        low, high = self.range
        return keras_ops().clip((answer - low) * (255 / (high - low)), 0.0, 255.0)


@dataclass(frozen=True, kw_only=True)
class MaskEncoder(ClassIds, PixelEncoder):
    """A target whose pixels are class ids."""

    kind = "mask"
    answer: ClassVar = "mask"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[:2]

    @property
    def passes_values(self) -> bool:
        return True

    @property
    def _content(self) -> Content:
        return "classes"

    def encode(self, parsed: Tensor) -> Tensor:
        return keras_ops().cast(parsed, "int32")
