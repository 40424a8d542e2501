"""A graph as a picture. Nothing here imports Keras."""

import html
from pathlib import Path
from typing import get_args

from graphdsl.analysis import Analysis
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import Span, SpecError, error
from graphdsl.core.writing import is_edited, replacing, stamped
from graphdsl.diagram.dot import SMALLER_HINT, Direction, lay_out, to_dot
from graphdsl.diagram.figure import Figure
from graphdsl.diagram.sketch import sketch

__all__ = ["FORMATS", "Direction", "default_path", "render", "svg"]

FORMATS = (".svg", ".png", ".pdf", ".dot")
_SVG_COMMENT = "<!-- {} -->"

# Graphviz's time grows faster than a figure does. Weight foretells most of it, and the clock catches the rest.
_FILE_LIMITS = 5000, 60.0
_INLINE_LIMITS = 1000, 10.0


def default_path(name: str) -> Path:
    """`NAME.svg`, unless that is the user's own drawing. Naming it as the output replaces it all the same."""
    path = Path(f"{name}.svg")
    if is_edited(path, _SVG_COMMENT):
        hint = "name the file with -o (in Python, `path`); naming this one replaces it"
        raise SpecError(error("file-exists", f"`{path}` is not a diagram as graphdsl wrote it", Span(str(path)), hint))
    return path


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
        raise ValueError(f"`{path}` must end in one of {', '.join(FORMATS)}")
    if direction not in get_args(Direction):
        raise ValueError(f"direction is `down` or `right`, not `{direction}`")
    if depth is not None and depth < 0:
        raise ValueError(f"depth is 0 or more, not {depth}")
    figure = sketch(definition.graph, analysis, depth)
    picture = (
        to_dot(figure, direction).encode()
        if suffix == ".dot"
        else _picture(figure, direction, suffix[1:], *_FILE_LIMITS)
    )
    with replacing(path) as draft:
        draft.write_bytes(stamped(picture.decode(), _SVG_COMMENT).encode() if suffix == ".svg" else picture)
    return path


def svg(definition: Definition, analysis: Analysis) -> str:
    """The diagram for a notebook or a report. Neither should fail or wait, so a line may say why it is absent."""
    try:
        return _picture(sketch(definition.graph, analysis, None), "down", "svg", *_INLINE_LIMITS).decode()
    except SpecError as fault:
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="24">'
            '<text y="16" font-family="sans-serif" font-size="13" fill="gray">'
            f"Not drawn: {html.escape(fault.diagnostics[0].message)}.</text></svg>"
        )


def _picture(figure: Figure, direction: Direction, form: str, most_weight: int, seconds: float) -> bytes:
    if (weight := figure.weight()) > most_weight:
        message = f"the diagram's arrows would pass {weight:,} rows in all, and the limit is {most_weight:,}"
        raise SpecError(error("diagram-too-large", message, hint=SMALLER_HINT))
    return lay_out(to_dot(figure, direction), form, seconds)
