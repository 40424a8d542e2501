"""Numbers and cells as a reader wants to see them."""

from __future__ import annotations

import math

NOTHING = "\N{EN DASH}"


def number(value: float | None, digits: int = 4) -> str:
    return NOTHING if value is None or math.isnan(value) else figure(value, digits)


def percent(share: float) -> str:
    return NOTHING if math.isnan(share) else f"{share:,.1%}"


def cell(value: object, most: int = 80) -> str:
    """Any value on one short line."""
    text = number(value, 6) if isinstance(value, float) else str(value)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def figure(value: float, digits: int = 4) -> str:
    """A few significant digits, and no exponent on everyday sizes."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {seconds:02} s"
