"""Why a loss stopped being a number: the likeliest cause, from the data and the graph."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphdsl.core.config import Stage
from graphdsl.core.diagnostics import Diagnostic, Place, error
from graphdsl.core.graph import Graph
from graphdsl.core.wording import figure

_LARGE_INPUT = 300  # above pixels, which many models take as they are
_LARGE_TARGET = 1000
_PARTIAL_OPS = {
    *("ops.log", "ops.log2", "ops.log10", "ops.log1p", "ops.sqrt", "ops.rsqrt", "ops.power", "ops.exp"),
    *("ops.divide", "ops.true_divide", "ops.reciprocal", "ops.norm", "ops.std", "ops.arccos", "ops.arcsin"),
}


def explain(
    what: str, graph: Graph, stage: Stage, inputs: Mapping[str, np.ndarray], targets: Mapping[str, np.ndarray]
) -> Diagnostic:
    """`inputs` and `targets` are some training rows, as the model gets them."""

    def because(cause: str, place: Place, hint: str) -> Diagnostic:
        return error("non-finite-loss", f"{what}, probably because {cause}", place, hint)

    for node in graph.inputs:
        if (largest := _largest(inputs[node.name])) > _LARGE_INPUT:
            cause = f"the input `{node.name}` holds values as large as {figure(largest)}"
            return because(cause, node.origin, "read it as `number` with `scale: standard`, or rescale it")
    for output in graph.outputs:
        if output.name in targets and (largest := _largest(targets[output.name])) > _LARGE_TARGET:
            cause = f"the target of `{output.name}` holds values as large as {figure(largest)}"
            hint = "give the target `scale: standard`; predictions still come back in its own units"
            return because(cause, output.origin.at("target"), hint)
    for call in graph.calls:
        if call.layer.op.name in _PARTIAL_OPS:
            cause = f"`{call.layer.op.name.removeprefix('ops.')}` met a value where it, or its slope, is not finite"
            hint = "keep its argument in range, as in `sqrt(maximum(x, 1e-7))`; else lower the learning rate"
            return because(cause, call.origin, hint)
    hint = "lower the optimizer's `learning_rate`, or give it `clipnorm: 1`"
    return because("the learning rate is too high", stage.origin.at("optimizer"), hint)


def _largest(values: np.ndarray) -> float:
    """Ids and text have no size that matters."""
    return float(np.abs(values).max(initial=0)) if values.dtype.kind == "f" else 0.0
