"""Arrays as small pictures inside the page."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

_LONGEST_SIDE = 192

# Okabe and Ito's colours, which people with any common colour blindness can tell apart, after a dark background.
_MASK_COLOURS = np.array(
    [
        (58, 64, 78),
        (230, 159, 0),
        (86, 180, 233),
        (0, 158, 115),
        (240, 228, 66),
        (0, 114, 178),
        (213, 94, 0),
        (204, 121, 167),
    ],
    np.uint8,
)


def picture(pixels: np.ndarray, like: np.ndarray | None = None) -> str:
    """A data URL. Brightness is judged from `like`, so that a prediction is shown on the scale of its truth."""
    low, high = _brightness(pixels if like is None else like)
    levels = np.nan_to_num((pixels.astype(np.float32) - low) / (high - low)).clip(0, 1)
    if levels.ndim == 3:
        levels = levels[..., :3] if levels.shape[-1] >= 3 else levels[..., 0]
    return _data_url((levels * 255).round().astype(np.uint8))


def mask(ids: np.ndarray) -> str:
    ids = ids.reshape(ids.shape[:2]).astype(int)
    return _data_url(_MASK_COLOURS[np.where(ids > 0, 1 + (ids - 1) % (len(_MASK_COLOURS) - 1), 0)])


def _brightness(pixels: np.ndarray) -> tuple[float, float]:
    """The usual range of pixels that holds these, or else their own."""
    if pixels.dtype == np.uint8:
        return 0, 255
    low, high = float(pixels.min()), float(pixels.max())
    usual = [(0, 1), (-1, 1), *([(0, 255)] if high > 32 else [])]
    return next(((start, end) for start, end in usual if start <= low and high <= end), (low, max(high, low + 1)))


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
