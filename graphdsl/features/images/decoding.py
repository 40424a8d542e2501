"""One picture of any common kind, from a file or an array, as pixels of the size and channels that are wanted."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from graphdsl.features.cell_files import BadFile, File

# Pillow knows more, but some of them run an outside program on the file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TURNS = {  # what sets a picture upright, by its EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
DEEP_MODES = ("I;16", "I;16L", "I;16B", "I", "F")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

# `classes`: each pixel is an id. `shades`: a picture, unless it is a two-valued mask, which becomes 0 and 255.
Content = Literal["picture", "classes", "shades"]


@dataclass(frozen=True)
class Form:
    """What to decode to. A size that is None is the picture's own."""

    height: int | None
    width: int | None
    channels: int | None
    content: Content = "picture"
    deep: bool = False  # with fractions between the levels 0 to 255, so that 16 bits lose nothing

    @property
    def dtype(self) -> str:
        return "float32" if self.deep else "uint8"


def is_deep(file: File) -> bool:
    """Whether its pixels have more than 8 bits. A file that fails here is named when it is decoded."""
    with suppress(Exception), Image.open(file, formats=_FORMATS) as image:
        return image.mode in DEEP_MODES
    return False


def usual_shape(paths: Iterable[Path]) -> tuple[int, int, int] | None:
    """The median height and width of those that can be read, upright, with 1 channel if all of them are grey."""
    shapes = []
    for path in paths:
        with suppress(Exception), Image.open(path, formats=_FORMATS) as image:
            sides = image.size if _turn_of(image) in _QUARTER_TURNS else image.size[::-1]
            shapes.append((*sides, 1 if image.mode in ("1", "L", "LA", *DEEP_MODES) else 3))
    if not shapes:
        return None
    heights, widths, channels = zip(*shapes, strict=True)
    return round(median(heights)), round(median(widths)), max(channels)


def decode_file(file: File, form: Form) -> np.ndarray:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if form.height and form.width and form.content == "picture":
                # A JPEG can be decoded at a half, a quarter or an eighth of its size, for much less work.
                sideways = _turn_of(image) in _QUARTER_TURNS
                image.draft(None, (form.height, form.width) if sideways else (form.width, form.height))
            return conform(image, form)
    except UnidentifiedImageError:
        raise BadFile("is not a JPEG, PNG, BMP, GIF, PPM, TIFF, WebP or AVIF image") from None
    except (BadFile, MemoryError):
        raise
    except Exception as fault:  # on a damaged file, Pillow's decoders raise errors of every kind
        raise BadFile(f"cannot be read: {getattr(fault, 'strerror', None) or fault}") from None


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also writes the tags back, and so fails on good photos with one odd tag."""
    if image.format == "TIFF":  # Pillow turns these as it loads them
        return None
    return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def conform(image: Image.Image, form: Form) -> np.ndarray:
    """Upright, as (height, width, channels) within 0..255."""
    turn = _turn_of(image)
    image.load()
    if turn is not None:
        image = image.transpose(turn)
    size = (form.width or image.width, form.height or image.height)
    if form.content == "classes":
        return _resized(_class_ids(image), size, Image.Resampling.NEAREST)
    if form.content == "shades" and (marks := _marks(image, form)) is not None:
        marked = Image.fromarray(marks * np.uint8(255))
        return _resized(marked.convert(MODES[form.channels or 1]), size, Image.Resampling.NEAREST)
    if image.mode in DEEP_MODES:
        return _deep_grey(image, size, form)
    mode = MODES[form.channels or (1 if image.mode in ("1", "L", "LA") else 3)]
    if image.has_transparency_data and not mode.endswith("A"):
        # What lies under a transparent pixel is arbitrary; a viewer shows white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = _resized(image if image.mode == mode else image.convert(mode), size, Image.Resampling.BILINEAR)
    return pixels.astype(form.dtype, copy=False)


def _deep_grey(image: Image.Image, size: tuple[int, int], form: Form) -> np.ndarray:
    """Pillow would clip such a picture at 255 on the way to any other mode."""
    values = np.asarray(image)
    levels = as_levels(values if image.mode == "F" else values.clip(0, 65535).astype(np.uint16), "float32")
    grey = _resized(Image.fromarray(levels), size, Image.Resampling.BILINEAR)
    bands = [np.full_like(grey, 255) if band == "A" else grey for band in MODES[form.channels or 1]]
    return _rounded_for(np.concatenate(bands, axis=2), form.dtype)


def as_levels(pixels: np.ndarray, dtype: str) -> np.ndarray:
    """Pixels as 0..255: from 16 bits, from booleans, from floats within 0..1, or from numbers already in that range."""
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels.astype(dtype, copy=False)
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return _rounded_for(pixels / np.float32(257), dtype)
    low, high = pixels.min(), pixels.max()
    if not (low >= 0 and high <= 255):
        raise BadFile(f"has values from {low:g} to {high:g}, and pixels lie within 0..255 or 0..1")
    in_unit_range = pixels.dtype.kind in "bf" and high <= 1
    return _rounded_for(pixels * np.float32(255 if in_unit_range else 1), dtype)


def _rounded_for(levels: np.ndarray, dtype: str) -> np.ndarray:
    return (np.rint(levels) if dtype == "uint8" else levels).astype(dtype, copy=False)


def _resized(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> np.ndarray:
    pixels = np.asarray(image.resize(size, resample, reducing_gap=3))
    return pixels.reshape(size[1], size[0], -1)


def _marks(image: Image.Image, form: Form) -> np.ndarray | None:
    """Which pixels are marked, if the picture has 0 and one other value or colour, or is 1 throughout."""
    values = np.atleast_3d(np.asarray(image))
    if values.shape[2] > 1 and form.channels != 1:
        return None
    if image.mode.endswith("A") and values[..., -1].min() == 255:
        values = values[..., :-1]
    marks = np.asarray(values.any(axis=2))
    marked = values[marks]
    return marks if (marked == marked[:1]).all() and (not marks.all() or (marked == 1).all()) else None


def _class_ids(image: Image.Image) -> Image.Image:
    """A palette's indices or the grey values, untouched."""
    ids = np.asarray(image)
    if ids.ndim == 3:
        colours = ids[..., :3] if ids.shape[-1] >= 3 else ids[..., :1]
        if (colours != colours[..., :1]).any():
            raise BadFile("is in colour, and a mask holds class ids as grey values or palette indices")
        ids = colours[..., 0]
    if ids.min() < 0 or ids.max() > 255:
        raise BadFile(f"has values from {ids.min()} to {ids.max()}, and a mask's class ids lie within 0..255")
    return Image.fromarray(ids.astype(np.uint8))
