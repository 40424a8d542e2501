"""`image`: pictures and masks, from files or from a column of pixels, held within 0..255."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from graphdsl.core.diagnostics import DataError, SpecError, error
from graphdsl.core.feature import (
    Answer,
    Column,
    Role,
    Spread,
    Suggestion,
    Template,
    option,
)
from graphdsl.core.graph import Input, Yaml
from graphdsl.core.losses import Labels
from graphdsl.core.slots import Slot
from graphdsl.features.base import (
    Encoder,
    LazyModule,
    RawValues,
    Tensor,
    keras_ops,
    np,
)
from graphdsl.features.cell_files import File, FileFeature, Reading, files_of
from graphdsl.features.kinds.array import ClassIds

if TYPE_CHECKING:
    from graphdsl.features.images import decoding, loading
    from graphdsl.tables.rows import Rows
else:
    decoding, loading = (LazyModule(f"graphdsl.features.images.{name}") for name in ("decoding", "loading"))


_PROBED = 16
_FILE_BYTES = 2**18
_SUGGESTED_SIDES = (8, 64)  # what trains quickly on a CPU
_HOLDS = (
    "pixels within 0..255, upright, in RGB order or grey; each picture is stretched to its place in the grid, or"
    " to the whole shape, with Pillow's bilinear filter; what is transparent is white"
)


class Image(FileFeature):
    """A picture, resized to the node's shape."""

    name = "image"
    # HEIC cannot be decoded, but counts so that a phone's photos are named rather than passed over as stray files.
    suffixes = frozenset(
        (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".heic")
    )

    column: Column | None = option("A column of paths or of pixels.", None)
    grid: tuple[tuple[Template, ...], ...] | None = option("Rows of path templates, tiled into one picture.", None)
    range: tuple[float, float] = option("The values of black and white.", (0.0, 1.0))

    def for_role(self, role: Role) -> Self:
        if self.range[0] >= self.range[1]:
            raise SpecError(error("bad-value", "`range` goes from low to high, as in [0, 1]", self.origin.at("range")))
        if len(set(map(len, self.grid or ()))) > 1:
            message = "every row of `grid` needs the same number of pictures"
            raise SpecError(error("bad-value", message, self.origin.at("grid")))
        return self

    def check_input(self, node: Input) -> None:
        if node.shape is not None and len(node.read) == 1 and len(node.shape) < 2:
            message = f"`{node.name}` reads an image, so its shape must be [height, width, channels]"
            hint = "put Flatten after it for a flat row"
            raise SpecError(error("input-shape", message, node.origin.at("shape"), hint))

    def answer(self, labels: Labels | None) -> Answer:
        return "mask" if labels in ("index", "one_hot") else "picture"

    def spread(self, labels: Labels | None) -> Spread | None:
        cause = "the image's range of {:g} to {:g}".format(*self.range)
        return None if self.answer(labels) == "mask" else Spread(*self.range, cause, scaled=False)

    @property
    def pixel_range(self) -> tuple[float, float]:
        return self.range

    def with_pixel_range(self, pixels: tuple[float, float]) -> Self:
        return replace(self, range=pixels)

    def encoder(self, slot: Slot, rows: Rows) -> Encoder:
        columns, grid = self.needed_columns, self.grid or (((self.path,),) if self.path else ())
        rank = len(slot.shape or ())
        height, width = (slot.size(axis) if rank in (2, 3) else None for axis in (0, 1))
        if self.answer(slot.labels) == "mask":
            return MaskEncoder(columns=columns, grid=grid).sized(rows, height, width, 1)
        each, left_over = divmod((slot.size(2) or 0) if rank == 3 else int(rank == 2), len(slot.features))
        encoder = ImageEncoder(columns=columns, grid=grid, range=self.range, binary=slot.labels == "binary")
        return encoder.sized(rows, height, width, each if each in decoding.MODES and not left_over else None)

    @classmethod
    def suggest_for_files(cls, column: str, paths: Sequence[Path]) -> Suggestion:
        shortest, longest = _SUGGESTED_SIDES
        *sides, channels = decoding.usual_shape(paths[:: len(paths) // 40 + 1]) or (longest, longest, 3)
        height, width = (max(shortest, round(side * min(1, longest / max(sides)))) for side in sides)
        steps: list[Yaml] = []
        for filters in (16, 32, 64)[: 3 if min(height, width) > 32 else 2]:
            steps += [{"Conv2D": {"filters": filters, "kernel_size": 3, "padding": "same", "activation": "relu"}}]
            steps += ["MaxPooling2D"]
        shape = (height, width, channels)
        return Suggestion(column, column, [*steps, "Flatten"], "a small convolutional network", shape, is_costly=True)


class PixelEncoder(Encoder):
    opens_files = True

    grid: tuple[tuple[str, ...], ...] = ()  # rows of templates; else the one column holds paths, pixels or files' bytes
    size: tuple[int, int, int] = (0, 0, 0)  # height, width and channels of the whole grid
    deep: bool = False  # the pictures have more than 8 bits

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size

    @property
    def parsed_dtype(self) -> str:
        return "float32" if self.deep else "uint8"

    @property
    def templates(self) -> tuple[str, ...]:
        return tuple(template for line in self.grid for template in line)

    def for_files(self, column: str) -> Self | None:
        return replace(self, columns=(column,), grid=()) if len(self.templates) <= 1 else None

    def cell_bytes(self, rows: Rows) -> int:
        # A file counts for more than its pixels, so that progress shows while large photos become small ones.
        return max(
            int(np.prod(self.size)) * np.dtype(self.parsed_dtype).itemsize, 1 if self._is_pixels(rows) else _FILE_BYTES
        )

    def _is_pixels(self, rows: Rows) -> bool:
        return not self.grid and loading.holds_pixels(rows, self.columns[0])

    @property
    @abstractmethod
    def _content(self) -> decoding.Content: ...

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
        form = decoding.Form(height and height // down, width and width // across, channels, self._content)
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
            return loading.holds_deep_pixels(rows, self.columns[0])
        return any(decoding.is_deep(file) for tile in self._files(rows) for file in tile)

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        down, across = self._layout
        height, width = self.size[0] // down, self.size[1] // across
        tiles = self._tiles(rows, decoding.Form(height, width, self.size[2], self._content, self.deep), reading)
        if isinstance(tiles[0], np.ndarray):
            return RawValues(tiles[0].reshape(-1, *self.shape))
        pixels = np.zeros((len(rows), down, height, across, width, self.size[2]), self.parsed_dtype)
        for at, pictures in enumerate(tiles):
            for row, picture in enumerate(pictures):
                if picture is not None:
                    pixels[row, at // across, :, at % across] = picture
        return RawValues(pixels.reshape(-1, *self.shape))

    def _tiles(self, rows: Rows, form: decoding.Form, reading: Reading) -> list[np.ndarray | list[np.ndarray | None]]:
        """For each place in the grid, every row's picture."""
        if self._is_pixels(rows):
            return [loading.pixel_pictures(rows, self.columns[0], form)]
        return [loading.file_pictures(rows, tile, form, reading) for tile in self._files(rows)]

    def _files(self, rows: Rows) -> list[Sequence[File]]:
        return [files_of(rows, self.columns, template) for template in self.templates or (None,)]


class ImageEncoder(PixelEncoder):
    kind = "image"
    answer: ClassVar = "picture"

    range: tuple[float, float]
    binary: bool = False  # a target under a binary loss, where a mask of any two values means 0 and 1

    @property
    def _content(self) -> decoding.Content:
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

    def picture(self, parsed: np.ndarray) -> np.ndarray:
        return parsed

    def describe(self) -> dict[str, Yaml]:
        return {"holds": _HOLDS} | ({"grid": self.grid} if self.grid else {})

    def sample(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.uniform(0, 255, shape)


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
    def _content(self) -> decoding.Content:
        return "classes"

    def encode(self, parsed: Tensor) -> Tensor:
        return keras_ops().cast(parsed, "int32")
