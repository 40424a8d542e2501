"""Decides what a diagram shows: how far to open its blocks, and which closed ones get an inset."""

from graphdsl.analysis import Analysis
from graphdsl.core.graph import Graph
from graphdsl.diagram import captions
from graphdsl.diagram.figure import Box, Figure, Frame
from graphdsl.diagram.grouping import Group, Outline
from graphdsl.diagram.sketcher import Detail, Sketcher

# About what stays readable on one page.
_PAGE_LENGTH, _PAGE_ARROWS = 18, 60
_MOST_INSETS = 4


def sketch(graph: Graph, analysis: Analysis, depth: int | None) -> Figure:
    outline = Outline(graph, analysis)
    if depth is None:
        figure, closed = _page(outline)
    else:
        figure, closed = _whole(outline, depth, Detail.EVERY_LAYER if depth > outline.nesting else Detail.FOLDED)
    _add_insets(figure, outline, closed)
    return figure


def _page(outline: Outline) -> tuple[Figure, list[Group]]:
    """Open blocks level by level while the figure fits a page; last of all, the chains that their boxes list anyway."""
    figure, closed = _whole(outline, 0, Detail.BRIEF)
    attempts = [(depth, Detail.BRIEF) for depth in range(1, outline.nesting + 1)]
    for depth, detail in [*attempts, (outline.nesting, Detail.FOLDED)] if attempts else ():
        candidate, still_closed = _whole(outline, depth, detail)
        if candidate.length() > max(_PAGE_LENGTH, figure.length()) or len(candidate.arrows) > _PAGE_ARROWS:
            break
        figure, closed = candidate, still_closed
    return figure, closed


def _whole(outline: Outline, depth: int, detail: Detail) -> tuple[Figure, list[Group]]:
    graph = outline.graph
    inputs = {
        node.id: Box(node.name, "input", captions.input_caption(node), captions.input_columns(node))
        for node in graph.inputs
    }
    outputs = [(output.ref, Box(output.name, "output", captions.output_caption(output))) for output in graph.outputs]
    sketcher = Sketcher(outline, detail)
    items, arrows = sketcher.draw(inputs, outline.nodes, outputs, depth)
    total = captions.count_caption(outline.analysis.total_parameters)
    return Figure(graph.name, f"{total} parameters", items, arrows), sketcher.closed


def _add_insets(figure: Figure, outline: Outline, closed: list[Group]) -> None:
    """Beside the model, the inside of each closed block, once: the use with the most layers."""
    shown: set[str] = set()
    while closed and len(shown) < _MOST_INSETS:
        name = closed[0].scope.name
        group = max((use for use in closed if use.scope.name == name), key=lambda use: len(use.calls))
        shown.add(name)
        starts = {ref.call: Box() for ref in outline.taken(group)}
        sketcher = Sketcher(outline, Detail.BRIEF)
        items, arrows = sketcher.draw(starts, group.parts, [(ref, Box()) for ref in outline.given(group)], depth=0)
        if len(arrows) <= _PAGE_ARROWS:
            figure.items.append(Frame(name, "inset", items, captions.block_caption(group.scope.arguments)))
            figure.arrows += arrows
        closed = [use for use in closed + sketcher.closed if use.scope.name not in shown]
