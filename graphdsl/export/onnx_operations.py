"""TensorFlow operations that common Keras layers use and tf2onnx lacks, in terms of those that ONNX has."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto
from tf2onnx.graph import Graph, Node
from tf2onnx.utils import make_name, map_onnx_to_numpy_type


def _erfc(graph: Graph, node: Node, name: str, arguments: list[str]) -> None:
    """In `gelu`."""
    erf = graph.make_node("Erf", node.input)
    _become(graph, node, "Sub", [_one(graph, node), erf.output[0]])


def _expm1(graph: Graph, node: Node, name: str, arguments: list[str]) -> None:
    exp = graph.make_node("Exp", node.input)
    _become(graph, node, "Sub", [exp.output[0], _one(graph, node)])


def _log1p(graph: Graph, node: Node, name: str, arguments: list[str]) -> None:
    _become(graph, node, "Log", graph.make_node("Add", [node.input[0], _one(graph, node)]).output)


def _rfft(graph: Graph, node: Node, name: str, arguments: list[str]) -> None:
    """In a spectrogram. ONNX holds a complex number as a last axis of two floats."""
    signal, length = node.input
    shape = graph.get_shape(node.output[0])
    real = graph.make_node("Unsqueeze", [signal, _constant(graph, np.array([-1]))])
    size = graph.make_node("Squeeze", graph.make_node("Cast", [length], {"to": TensorProto.INT64}).output)
    _become(graph, node, "DFT", [real.output[0], size.output[0]])
    node.attr.clear()
    node.set_attr("axis", len(shape) - 1)
    node.set_attr("onesided", 1)
    graph.set_dtype(node.output[0], graph.get_dtype(signal))
    graph.set_shape(node.output[0], [*shape, 2])


def _part(graph: Graph, node: Node, name: str, arguments: list[str]) -> None:
    place = _constant(graph, np.array(("Real", "Imag").index(node.type)))
    _become(graph, node, "Gather", [node.input[0], place])
    node.attr.clear()
    node.set_attr("axis", -1)


def _constant(graph: Graph, value: np.ndarray) -> str:
    return graph.make_const(make_name("constant"), value).output[0]


def _one(graph: Graph, node: Node) -> str:
    return _constant(graph, np.ones((), map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))))


def _become(graph: Graph, node: Node, operation: str, inputs: list[str]) -> None:
    node.type = operation
    graph.replace_inputs(node, inputs)


_HANDLERS = {"Erfc": _erfc, "Expm1": _expm1, "Log1p": _log1p, "RFFT": _rfft, "Real": _part, "Imag": _part}
OPERATIONS = {name: (handler, list[str]()) for name, handler in _HANDLERS.items()}
