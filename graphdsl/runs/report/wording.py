"""Numbers and cells as a reader wants to see them."""

from __future__ import annotations

import math
from numbers import Integral

NOTHING = "\N{EN DASH}"


def number(value: float | None, digits: int = 4) -> str:
    """To a few significant digits, with an exponent only where the digits would be lost among zeros."""
    if value is None or math.isnan(value):
        return NOTHING
    size = abs(value)
    if isinstance(value, Integral) or 10 ** (digits - 1) <= size < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    return NOTHING if math.isnan(share) else f"{share:,.1%}"


def cell(value: object, most: int = 80) -> str:
    """Any value on one short line."""
    text = number(value, 6) if isinstance(value, float) else str(value)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
