"""Numbers and cells as a reader wants to see them."""

from __future__ import annotations

import math

from graphdsl.runs.progress import figure

NOTHING = "\N{EN DASH}"


def number(value: float | None, digits: int = 4) -> str:
    return NOTHING if value is None or math.isnan(value) else figure(value, digits)


def percent(share: float) -> str:
    return NOTHING if math.isnan(share) else f"{share:,.1%}"


def cell(value: object, most: int = 80) -> str:
    """Any value on one short line."""
    text = number(value, 6) if isinstance(value, float) else str(value)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
