"""A figure in Graphviz's DOT language. Users' text enters only through `_words`, never as an id or attribute."""

from __future__ import annotations

import html
import itertools
from collections.abc import Sequence
from typing import Literal

import graphviz

from graphdsl.backends.diagram.captions import TIMES, count_caption, shortened
from graphdsl.backends.diagram.figure import Arrow, Box, Figure, Frame
from graphdsl.backends.diagram.kinds import PALETTE
from graphdsl.diagnostics import printable

Direction = Literal["down", "right"]

# These three share their widths, so a diagram laid out with one reads the same with another.
_FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
_INK, _SOFT, _LINE, _SHARED = "#18202c", "#566173", "#6b7686", "#a3238e"
_FRAMES = {
    "node": {"style": "rounded,filled", "fillcolor": "#f5f7fa", "color": "#dde2ea"},
    "block": {"style": "rounded,filled", "fillcolor": "#ffffff", "color": "#8792a3"},
    "shared": {"style": "rounded,filled,dashed", "fillcolor": "#fdf7fc", "color": _SHARED},
    "inset": {"style": "rounded,filled,dashed", "fillcolor": "#fafbfc", "color": "#8792a3"},
}


def to_dot(figure: Figure, direction: Direction) -> str:
    down = direction == "down"
    heading = [[_words(figure.title, 15, bold=True)], [_words(figure.caption, 10, _SOFT)], [_words(" ", 4)]]
    dot = graphviz.Digraph(
        "model",
        graph_attr={
            "label": _table(heading),
            "labelloc": "t",
            "rankdir": "TB" if down else "LR",
            "ranksep": "0.16",
            "nodesep": "0.3" if down else "0.22",
            "pad": "0.2",
            # A sheet of its own keeps the arrows and their shapes readable on a dark page.
            "bgcolor": "white",
            "fontname": _FONT,
        },
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "height": "0.3",
            "margin": "0.08,0.03",
            "fontname": _FONT,
        },
        edge_attr={"color": _LINE, "arrowsize": "0.55", "fontname": _FONT},
    )
    ids: dict[Box, str] = {}
    numbers = itertools.count()

    def place(graph: graphviz.Digraph, items: Sequence[Box | Frame]) -> None:
        for item in items:
            if isinstance(item, Box):
                ids[item] = f"box{len(ids)}"
                graph.node(ids[item], **_box(item, down))
                continue
            inner = graphviz.Digraph(f"cluster{next(numbers)}", graph_attr=_frame(item))
            place(inner, item.items)
            graph.subgraph(inner)

    place(dot, figure.items)
    for arrow in figure.arrows:
        dot.edge(ids[arrow.source], ids[arrow.target], label=_arrow(arrow, down))
    return dot.source


def _box(box: Box, down: bool) -> dict[str, str]:
    """Wide and low where the diagram runs down, and narrow and tall where it runs right."""
    if not box.title:
        return {"shape": "point", "width": "0.07", "height": "0.07", "color": _LINE, "fillcolor": _LINE}
    colours = PALETTE[box.kind]
    title = [_words(box.title, 11, colours.text, bold=True), _times(box.times)]
    caption = _words(box.caption, 10, colours.text if box.kind not in ("input", "output") else colours.soft_text)
    count = _words(f"{count_caption(box.parameters)} params" if box.parameters else "", 8.5, colours.soft_text)
    shared = _words("shared weights" if box.shared else "", 8.5, _SHARED, bold=True)
    if down:
        rows = [
            [*title, caption, count, shared],
            [_words(" \N{RIGHTWARDS ARROW} ".join(box.contents), 8.5, colours.soft_text)],
        ]
    else:
        rows = [title, [caption], *([_words(name, 8.5, colours.soft_text)] for name in box.contents), [count], [shared]]
    return {
        "label": _table(rows),
        "fillcolor": colours.fill,
        "color": _SHARED if box.shared else colours.outline,
        "penwidth": "1.8" if box.closed else "0.9",
        **({"style": "rounded,filled,dashed"} if box.shared else {}),
    }


def _frame(frame: Frame) -> dict[str, str]:
    title = f"inside {frame.title}" if frame.kind == "inset" else frame.title
    colour = {"shared": _SHARED, "node": _SOFT}.get(frame.kind, _INK)
    caption = "shared" if frame.kind == "shared" else frame.caption
    label = _table([[_words(title, 10, colour, bold=True), _times(frame.times), _words(caption, 9, _SOFT)]])
    return {"label": label, "labeljust": "l", "margin": "9", **_FRAMES[frame.kind]}


def _arrow(arrow: Arrow, down: bool) -> str:
    names, shape = _words(", ".join(arrow.names), 9, _SOFT, bold=True), _words(arrow.shape, 9, _SOFT)
    return _table([[names, shape]] if down else [[names], [shape]])


def _times(times: int) -> str:
    return _words(f"{TIMES} {times:,}" if times > 1 else "", 12, bold=True)


def _words(text: str, size: float, colour: str = _INK, bold: bool = False) -> str:
    if not text:
        return ""
    # Graphviz expands `\N` and its like even inside an HTML label.
    escaped = html.escape(printable(shortened(text, 90).replace("\n", " "))).replace("\\", "\\\\")
    return f'<font point-size="{size}" color="{colour}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _table(rows: Sequence[Sequence[str]]) -> str:
    """A label of centred rows, without the cells and rows that are empty."""
    opening = '<table border="0" cellspacing="0" cellpadding="0">'
    gap = '<td width="7"></td>'
    lines = [gap.join(f"<td>{cell}</td>" for cell in row if cell) for row in rows if any(row)]
    body = "".join(f'<tr><td cellpadding="1">{opening}<tr>{line}</tr></table></td></tr>' for line in lines)
    return f"<{opening}{body}</table>>"
