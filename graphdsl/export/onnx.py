"""ONNX. The converter is given ids, since the text lookups that it writes do not run; ONNX's own go before them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import tf2onnx
from onnx import TensorProto, helper

from graphdsl.engine.libraries import tf
from graphdsl.export.formats import Unsupported
from graphdsl.export.interface import Input, Interface
from graphdsl.export.onnx_operations import OPERATIONS
from graphdsl.export.serving import ODD_SPACES, Runner, Serving, spellings
from graphdsl.features.base import Tensor

STRAY_SPACES = ((" ", ""), ("", " "), ("     ", "   "), *ODD_SPACES)

_CONVERTER_OPSET = 18  # the newest that tf2onnx writes
_TRIMMING_OPSET, _TRIMMING_IR = 20, 9  # the first with StringSplit
_ML, _ML_OPSET = "ai.onnx.ml", 2
_OWN = "graphdsl:"  # before the names of the tensors added here


def write(serving: Serving, path: Path) -> None:
    model = _converted(serving)
    nodes = _nodes(model.graph)
    if unknown := [node.op_type for node in nodes if not onnx.defs.has(node.op_type, _CONVERTER_OPSET, node.domain)]:
        raise Unsupported(*unknown)
    if any(each.is_text for each in serving.interface.inputs):
        model = onnx.version_converter.convert_version(model, _TRIMMING_OPSET)
        model.ir_version = max(model.ir_version, _TRIMMING_IR)
        if all(opset.domain != _ML for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid(_ML, _ML_OPSET))
    _connect(model.graph, serving.interface)
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def load(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def _converted(serving: Serving) -> Any:
    """The graph with its inputs and outputs in the interface's order, under names that no column can have."""
    inputs, outputs = serving.interface.inputs, serving.interface.outputs

    def serve(*tensors: Tensor) -> list[Tensor]:
        answers = serving({each.name: tensor for each, tensor in zip(inputs, tensors, strict=True)})
        return [answers[output.name] for output in outputs]

    signature = [tf.TensorSpec(each.batch_shape, "int64" if each.is_text else each.dtype) for each in inputs]
    function = tf.function(serve, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, signature, _CONVERTER_OPSET, custom_op_handlers=OPERATIONS)
    _add_prefix(model.graph)
    return model


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _nodes(graph: Any) -> Iterator[Any]:
    return (node for inner in _graphs(graph) for node in inner.node)


def _add_prefix(graph: Any) -> None:
    for inner in _graphs(graph):
        for named in (*inner.input, *inner.output, *inner.initializer, *inner.value_info):
            named.name = _OWN + named.name
        for node in inner.node:
            node.input[:] = [name and _OWN + name for name in node.input]
            node.output[:] = [name and _OWN + name for name in node.output]


def _connect(graph: Any, interface: Interface) -> None:
    """Put the interface's names, and its lookups, around the converted graph."""
    first, last = [], []
    for given, value in zip(interface.inputs, graph.input, strict=True):
        if given.is_text:
            first += _lookup(given, value.name)
            value.type.tensor_type.elem_type = TensorProto.STRING
        else:
            first.append(helper.make_node("Identity", [given.name], [value.name]))
        value.name = given.name
    for output, value in zip(interface.outputs, graph.output, strict=True):
        last.append(helper.make_node("Identity", [value.name], [output.name]))
        value.name = output.name
    for value in (*graph.input, *graph.output):
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_param = "rows"
    nodes = [*first, *graph.node, *last]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _lookup(given: Input, places: str) -> list[Any]:
    """Splitting at spaces no times trims a cell. It gives no column at all for a batch of blanks, so one is added."""
    table = spellings(given.labels, ODD_SPACES)
    one, zero, column, split, padded, trimmed, counts = (
        f"{places}/{step}" for step in ("one", "zero", "column", "split", "padded", "trimmed", "counts")
    )
    labels = {"keys_strings": list(table), "values_int64s": list(table.values()), "default_int64": 0}
    return [
        helper.make_node("Constant", [], [one], value_ints=[1]),
        helper.make_node("Constant", [], [zero], value_int=0),
        helper.make_node("Unsqueeze", [given.name, one], [column]),
        helper.make_node("StringSplit", [given.name], [split, counts], maxsplit=0),
        helper.make_node("Concat", [split, column], [padded], axis=1),
        helper.make_node("Gather", [padded, zero], [trimmed], axis=1),
        helper.make_node("LabelEncoder", [trimmed], [places], domain=_ML, **labels),
    ]
