"""A built model as a table with one row for each node."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections import defaultdict
from typing import TYPE_CHECKING

from graphdsl.analysis import shape_text
from graphdsl.core.graph import Call, Layer
from graphdsl_cli.tables import aligned

if TYPE_CHECKING:
    from graphdsl.compiler.model import Built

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
    trainable = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    total = f"{graph.name}: {model.count_params():,} parameters, {trainable:,} of them trainable"
    return f"{aligned(rows, left=3)}\n\n{total}"


def _steps(calls: list[Call]) -> str:
    """A node's own steps in order, a block by its name, and a repeat once."""
    steps = dict.fromkeys(call.scope.path()[1] if call.scope.parent else call for call in calls)
    names = (step.layer.op.name if isinstance(step, Call) else step.name for step in steps)
    runs = ((name, len(list(run))) for name, run in itertools.groupby(names))
    text = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in runs)
    return textwrap.shorten(text, _STEPS_WIDTH, placeholder=" ...")
