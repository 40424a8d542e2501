"""TensorFlow operations that common Keras layers use and tf2onnx lacks, in terms of those that ONNX has."""

from __future__ import annotations

from typing import Any

import numpy as np
from tf2onnx.utils import make_name, map_onnx_to_numpy_type


def _erfc(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    """In `gelu`."""
    erf = graph.make_node("Erf", node.input)
    _become(graph, node, "Sub", [_one(graph, node), erf.output[0]])


def _expm1(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    exp = graph.make_node("Exp", node.input)
    _become(graph, node, "Sub", [exp.output[0], _one(graph, node)])


def _log1p(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    _become(graph, node, "Log", graph.make_node("Add", [node.input[0], _one(graph, node)]).output)


def _one(graph: Any, node: Any) -> str:
    dtype = map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    return graph.make_const(make_name("one"), np.ones((), dtype)).output[0]


def _become(graph: Any, node: Any, operation: str, inputs: list[str]) -> None:
    node.type = operation
    graph.replace_inputs(node, inputs)


OPERATIONS: dict[str, tuple[Any, list[Any]]] = {"Erfc": (_erfc, []), "Expm1": (_expm1, []), "Log1p": (_log1p, [])}
