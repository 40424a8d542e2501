"""A small `dot`, made of the Graphviz inside pygraphviz: DOT in, and out the format that the argument names."""

import math
import sys

import pygraphviz

_DPI = 192
_MOST_PIXELS, _LONGEST_SIDE = 50e6, 30_000


def _dpi(source: str) -> float:
    """Sharp on a dense screen, or as sharp as a bitmap of sensible size allows."""
    graph = pygraphviz.AGraph(string=source)
    graph.layout("dot")
    width, height = (float(points) / 72 + 1 for points in graph.graph_attr["bb"].split(",")[2:])
    return min(_DPI, math.sqrt(_MOST_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))


def draw(source: str, form: str) -> bytes:
    graph = pygraphviz.AGraph(string=source)
    if form == "png":
        graph.graph_attr["dpi"] = _dpi(source)
    return graph.draw(format=form, prog="dot")


if __name__ == "__main__":
    sys.stdout.buffer.write(draw(sys.stdin.buffer.read().decode(), sys.argv[1]))
