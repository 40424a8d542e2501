"""DOT to a picture, by the Graphviz inside pygraphviz, so that none has to be installed."""

from __future__ import annotations

import functools
import math
import os
import re

import pygraphviz

_DPI = 192
_MOST_PIXELS, _LONGEST_SIDE = 50e6, 30_000
# The prologue, and the comments and tooltips that give Graphviz's own ids.
_SVG_EXTRAS = re.compile(r"<\?xml.*?>\n|<!DOCTYPE.*?>\n|<!--.*?-->\n|<title>.*?</title>\n", re.DOTALL)


def svg(source: str) -> str:
    """One `<svg>` element, which serves as a file and inside a page alike."""
    return _SVG_EXTRAS.sub("", _graph(source).draw(format="svg", prog="dot").decode())


def pdf(source: str) -> bytes:
    return _graph(source).draw(format="pdf", prog="dot")


def png(source: str) -> bytes:
    """Sharp on a dense screen, or as sharp as a bitmap of sensible size allows."""
    measured = _graph(source)
    measured.layout("dot")
    width, height = (float(points) / 72 + 1 for points in measured.graph_attr["bb"].split(",")[2:])
    graph = _graph(source)
    graph.graph_attr["dpi"] = min(_DPI, math.sqrt(_MOST_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))
    return graph.draw(format="png", prog="dot")


def _graph(source: str) -> pygraphviz.AGraph:
    _load_fonts()
    return pygraphviz.AGraph(string=source)


@functools.cache
def _load_fonts() -> None:
    """The bundled Fontconfig is older than most systems' font settings, and grumbles from C when it first reads them."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="digraph { text }").layout("dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
