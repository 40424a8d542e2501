"""A built model as a table with one row for each node."""

from __future__ import annotations

import math
import textwrap
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from graphdsl.analysis import shape_text
from graphdsl.graph import Call, Layer

if TYPE_CHECKING:
    from graphdsl.backends.keras_model import Built

_STEPS_WIDTH = 56


def summary(built: Built) -> str:
    graph, model = built.graph, built.model
    calls_by_node: dict[str, list[Call]] = defaultdict(list)
    for call in graph.calls:
        calls_by_node[call.scope.path()[0].name].append(call)
    inputs = {node.name for node in graph.inputs}
    counted: set[Layer] = set()
    rows = [("node", "steps", "shape", "parameters")]
    for name, node in sorted(graph.nodes.items(), key=lambda item: item[1].ref.call):
        layers = {call.layer for call in calls_by_node[name] if call.layer in built.layers}
        own = sum(built.layers[layer].count_params() for layer in layers - counted)
        steps = "input" if name in inputs else _steps(calls_by_node[name])
        shape = shape_text(tuple(built.tensors[node.ref].shape[1:]))
        rows.append((name, steps, shape, "shared" if layers & counted and not own else f"{own:,}"))
        counted |= layers
    trainable = _count(model.trainable_weights)
    total = f"{graph.name}: {model.count_params():,} parameters, {trainable:,} of them trainable"
    return f"{_aligned(rows)}\n\n{total}"


def _count(weights: list[Any]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _steps(calls: list[Call]) -> str:
    """A node's own steps in order, a block by its name, and a repeat once."""
    steps = dict.fromkeys(call.scope.path()[1] if call.scope.parent else call for call in calls)
    runs: list[Counter[str]] = []
    for step in steps:
        name = step.layer.op.name if isinstance(step, Call) else step.name
        if not runs or name not in runs[-1]:
            runs.append(Counter())
        runs[-1][name] += 1
    text = ", ".join(name if count == 1 else f"{name} x{count}" for run in runs for name, count in run.items())
    return textwrap.shorten(text, _STEPS_WIDTH, placeholder=" ...")


def _aligned(rows: list[tuple[str, str, str, str]]) -> str:
    node, steps, shape, count = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(f"{row[0]:<{node}}  {row[1]:<{steps}}  {row[2]:<{shape}}  {row[3]:>{count}}" for row in rows)
