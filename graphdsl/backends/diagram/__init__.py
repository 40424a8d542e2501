"""A graph as a picture. Nothing here imports Keras."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import get_args

from graphdsl.analysis import Analysis
from graphdsl.backends.diagram import layout
from graphdsl.backends.diagram.dot import Direction, to_dot
from graphdsl.backends.diagram.figure import Figure
from graphdsl.backends.diagram.sketch import sketch
from graphdsl.config import Definition
from graphdsl.diagnostics import SpecError, error

__all__ = ["FORMATS", "Direction", "render", "svg"]

FORMATS: dict[str, Callable[[str], bytes]] = {
    ".svg": lambda source: layout.svg(source).encode(),
    ".png": layout.png,
    ".pdf": layout.pdf,
    ".dot": str.encode,
}

# Graphviz's time grows faster than the figure does; this much takes it seconds.
MOST_WEIGHT = 3000


def render(
    definition: Definition,
    analysis: Analysis,
    path: str | Path,
    depth: int | None = None,
    direction: Direction = "down",
) -> Path:
    """Write the diagram in the format that the path's suffix names."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"cannot tell a format from `{path.name}`; end it in one of {', '.join(FORMATS)}")
    figure = _figure(definition, analysis, depth, direction)
    if suffix != ".dot" and figure.weight() > MOST_WEIGHT:
        message = f"the diagram's arrows would pass {figure.weight():,} rows in all, and the limit is {MOST_WEIGHT:,}"
        hint = "use a lower --depth, gather layers into blocks, or write a .dot file, which has no limit"
        raise SpecError(error("diagram-too-large", message, hint=hint))
    picture = FORMATS[suffix](to_dot(figure, direction))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(picture)
    return path


def svg(definition: Definition, analysis: Analysis, depth: int | None = None, direction: Direction = "down") -> str:
    """The diagram for a notebook or a report. Neither should fail or wait, so a huge one is only its heading."""
    figure = _figure(definition, analysis, depth, direction)
    if figure.weight() > MOST_WEIGHT // 3:
        figure = Figure(figure.title, f"{figure.caption}; too large to draw here", [], [])
    return layout.svg(to_dot(figure, direction))


def _figure(definition: Definition, analysis: Analysis, depth: int | None, direction: Direction) -> Figure:
    if direction not in get_args(Direction):
        raise ValueError(f"direction is `down` or `right`, not `{direction}`")
    if depth is not None and depth < 0:
        raise ValueError(f"depth is 0 or more, not {depth}")
    return sketch(definition.graph, analysis, depth)
