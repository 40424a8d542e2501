"""Decides what to draw: which blocks to open, which repeats to fold, and which closed blocks get an inset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphdsl.analysis import Analysis
from graphdsl.backends.diagram import captions
from graphdsl.backends.diagram.figure import Arrow, Box, Figure, Frame
from graphdsl.backends.diagram.kinds import kind_of
from graphdsl.backends.diagram.parts import Group, Outline, Part, calls_of
from graphdsl.graph import UNKNOWN, Call, Graph, Late, Layer, Obj, Ref, Unknown, find

# About what stays readable on one page.
_PAGE_LENGTH, _PAGE_ARROWS = 18, 60
_MOST_INSETS = 4
_MOST_LISTED = 4


def sketch(graph: Graph, analysis: Analysis, depth: int | None) -> Figure:
    """With no depth, blocks are opened for as long as the figure fits a page."""
    outline = Outline(graph, analysis)
    figure, closed = _whole(outline, depth or 0)
    for deeper in range(1, outline.nesting + 1) if depth is None else ():
        candidate, still_closed = _whole(outline, deeper)
        if candidate.length() > max(_PAGE_LENGTH, figure.length()) or len(candidate.arrows) > _PAGE_ARROWS:
            break
        figure, closed = candidate, still_closed
    _add_insets(figure, outline, closed)
    return figure


def _whole(outline: Outline, depth: int) -> tuple[Figure, list[Group]]:
    graph = outline.graph
    sketcher = _Sketcher(outline, folding=depth <= outline.nesting)
    inputs = {node.id: Box(node.name, "input", captions.input_caption(node)) for node in graph.inputs}
    sketcher.boxes.update(inputs)
    items = [*inputs.values(), *sketcher.items(outline.nodes, depth)]
    sketcher.connect()
    for output in graph.outputs:
        items.append(end := Box(output.name, "output", captions.output_caption(output)))
        sketcher.arrow(output.ref, end)
    total = captions.count_caption(outline.analysis.total_parameters)
    return Figure(graph.name, f"{total} parameters", items, [*sketcher.arrows.values()]), sketcher.closed


def _add_insets(figure: Figure, outline: Outline, closed: list[Group]) -> None:
    """Beside the model, the inside of each closed block, once: the use with the most layers of its own."""
    shown: set[str] = set()
    while closed and len(shown) < _MOST_INSETS:
        name = closed[0].scope.name
        group = max((use for use in closed if use.scope.name == name), key=lambda use: len(use.calls))
        shown.add(name)
        sketcher = _Sketcher(outline, folding=True)
        starts = {ref.call: Box() for ref in outline.taken(group)}
        sketcher.boxes.update(starts)
        items = [*starts.values(), *sketcher.items(group.parts, 0)]
        sketcher.connect()
        for ref in outline.given(group):
            items.append(end := Box())
            sketcher.arrow(ref, end)
        if len(sketcher.arrows) <= _PAGE_ARROWS:
            figure.items.append(Frame(name, "inset", items, captions.block_caption(group.scope.arguments)))
            figure.arrows += sketcher.arrows.values()
        closed = [use for use in closed + sketcher.closed if use.scope.name not in shown]


class _Sketcher:
    def __init__(self, outline: Outline, folding: bool) -> None:
        self.outline, self.analysis, self.folding = outline, outline.analysis, folding
        self.boxes: dict[int, Box] = {}  # by the id of each input and call that a box stands for
        self.arrows: dict[tuple[Ref, Box], Arrow] = {}
        self.closed: list[Group] = []  # the blocks whose boxes do not tell what is inside
        self._drawn: list[Call] = []
        self._counted: set[Layer] = set()
        self._names: dict[Ref, str] = {}

    def items(self, parts: Sequence[Part], depth: int) -> list[Box | Frame]:
        items: list[Box | Frame] = []
        for run in self.outline.repeats(parts, opened=depth > 0) if self.folding else ([part] for part in parts):
            first = run[0]
            if isinstance(first, Group) and first.scope.kind == "node":
                items += self._node(first, depth)
            elif isinstance(first, Group) and depth > 0:
                items.append(self._opened(first, run, depth))
            else:
                items.append(self._box(run))
        return items

    def _node(self, group: Group, depth: int) -> list[Box | Frame]:
        """A top-level node is a frame around its steps or, where it has only one, a name on the arrow from it."""
        items = self.items(group.parts, depth)
        name, graph = group.scope.name, self.outline.graph
        if group.scope.parent or any(output.name == name for output in graph.outputs):
            return items
        if len(items) > 1:
            return [Frame(name, "node", items)]
        self._names.update(dict.fromkeys(self.outline.given(group), name))
        return items

    def _opened(self, first: Group, run: list[Part], depth: int) -> Frame:
        items = self.items(first.parts, depth - 1)
        for again in run[1:]:
            for shown, hidden in zip(first.calls, calls_of(again), strict=True):
                self.boxes[hidden.id] = self.boxes[shown.id]
        return Frame(first.scope.name, first.scope.kind, items, captions.block_caption(first.scope.arguments), len(run))

    def _box(self, run: list[Part]) -> Box:
        first, calls = run[0], calls_of(*run)
        box = self._closed(first) if isinstance(first, Group) else self._step(first)
        layers = {call.layer for call in calls if self._count(call.layer) != 0}
        box.times = len(run)
        box.shared = any(self.outline.uses[layer] > 1 for layer in layers)
        box.parameters = self._total(layers - self._counted)
        self._counted |= layers
        self.boxes.update((call.id, box) for call in calls)
        self._drawn += calls_of(first)
        return box

    def _step(self, call: Call) -> Box:
        op = self._op(call)
        constants = {
            name: op.args.get(name, value) if any(find(value, Late)) else value
            for name, value in call.arguments.items()
            if not any(find(value, Ref))
        }
        return Box(captions.step_name(op), kind_of(op), captions.step_caption(op, constants))

    def _closed(self, group: Group) -> Box:
        """A closed block has the colour of its largest layer."""
        largest = max(group.calls, key=lambda call: count if isinstance(count := self._count(call.layer), int) else 1)
        box = Box(
            group.scope.name, kind_of(self._op(largest)), captions.block_caption(group.scope.arguments), closed=True
        )
        chained = all(
            self.outline.refs[b.id] == [Ref(a.id)] for a, b in zip(group.calls, group.calls[1:], strict=False)
        )
        if chained and len(group.calls) <= _MOST_LISTED:
            box.contents = tuple(captions.step_name(self._op(call)) for call in group.calls)
        else:
            self.closed.append(group)
        return box

    def connect(self) -> None:
        for call in sorted(self._drawn, key=lambda call: call.id):
            target = self.boxes[call.id]
            tensors = {name: refs for name, value in call.arguments.items() if (refs := list(find(value, Ref)))}
            for name, refs in tensors.items():
                for ref in refs:
                    if self.boxes[ref.call] is target:
                        continue
                    names = self.arrow(ref, target).names
                    if len(tensors) > 1 and not target.closed and name not in names:
                        names.append(name)

    def arrow(self, ref: Ref, target: Box) -> Arrow:
        shape = captions.shape_caption(self.analysis.shape(ref))
        names = [self._names.pop(ref)] if ref in self._names else []
        return self.arrows.setdefault((ref, target), Arrow(self.boxes[ref.call], target, shape, names))

    def _op(self, call: Call) -> Obj:
        return self.analysis.ops.get(call.id, call.layer.op)

    def _count(self, layer: Layer) -> int | Unknown:
        return self.analysis.parameters.get(layer, 0)

    def _total(self, layers: Iterable[Layer]) -> int | Unknown:
        counts = [self._count(layer) for layer in layers]
        return UNKNOWN if UNKNOWN in counts else sum(count for count in counts if count is not UNKNOWN)
