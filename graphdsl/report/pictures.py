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


def picture(pixels: np.ndarray) -> str:
    """A data URL, for values within 0..255."""
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return _data_url(np.nan_to_num(pixels).round().astype(np.uint8))


def mask(ids: np.ndarray) -> str:
    ids = ids.reshape(ids.shape[:2]).astype(int)
    return _data_url(_MASK_COLOURS[np.where(ids > 0, 1 + (ids - 1) % (len(_MASK_COLOURS) - 1), 0)])


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
