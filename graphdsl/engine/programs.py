"""Traced loops. They are kept with their model, and what XLA compiled is shared between models of the same form."""

import gc
import hashlib
import importlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from graphdsl.engine.libraries import replaced, tf

T = TypeVar("T")

_MOST_SHARED = 16
_NAMING_ATTRIBUTES = {"_user_specified_name", "_class", "_XlaScope", "_gradient_op_type"}
# TensorFlow holds XLA's executables in a resource that has no Python name. The number is the hash of its C++ type.
_XLA_CACHE = {"container": "localhost", "name": "xla_device_compiler", "hash_code": 7728295535150465279}
_compiled: dict[bytes, Any] = {}


def trace(function: Callable[..., Any], signature: Sequence[Any], *, xla: bool = False) -> Any:
    """The concrete function. Its operations carry no Python stacks: TensorFlow would never free them."""
    operations = importlib.import_module("tensorflow.python.framework.ops")
    with replaced(operations, "_create_c_op", partial(operations._create_c_op, extract_traceback=False)):
        return tf.function(function, autograph=False, jit_compile=xla or None).get_concrete_function(*signature)


class Program:
    """A function of tensors. A model's variables reach it as arguments, so a twin's compiled code serves as well."""

    def __init__(self, function: Callable[..., Any], signature: list[Any], *, xla: bool = False) -> None:
        traced = trace(function, signature, xla=xla)
        self._traced, self._captured = traced, traced.captured_inputs
        self._code = _first_of_its_form(traced) if xla else traced

    def __call__(self, *arguments: Any) -> Any:
        return self._code._call_flat(list(arguments), self._captured)


def release_compiled_code() -> None:
    """Free what TensorFlow compiled for earlier models, which it otherwise keeps for ever.

    Call this between models, while no thread runs TensorFlow. It acts only once there is much to free, since
    whatever is still needed has to be compiled again.
    """
    if len(_compiled) < _MOST_SHARED:
        return
    _compiled.clear()
    gc.collect()
    importlib.import_module("tensorflow.python.eager.context").context().clear_kernel_cache()
    protos = importlib.import_module("tensorflow.core.framework.tensor_pb2")
    handle = protos.TensorProto(dtype=tf.resource.as_datatype_enum)
    with tf.device("CPU:0"):
        handle.resource_handle_val.add(device=tf.constant(0).device, **_XLA_CACHE)
        tf.raw_ops.DestroyResourceOp(resource=tf.io.parse_tensor(handle.SerializeToString(), tf.resource))


def _first_of_its_form(traced: Any) -> Any:
    form = _fingerprint(traced.graph, {})
    code = _compiled[form] = _compiled.pop(form, traced)
    if len(_compiled) > _MOST_SHARED:
        del _compiled[next(iter(_compiled))]
    return code


def _fingerprint(graph: Any, functions: dict[str, bytes]) -> bytes:
    """A hash of what a graph computes, whatever its layers and functions are called."""
    operations = graph.get_operations()
    places = {operation.name: place for place, operation in enumerate(operations)}

    def wires(tensors: Any) -> list[tuple[int, int]]:
        return [(places[tensor.op.name], tensor.value_index) for tensor in tensors]

    def contents(attribute: Any) -> bytes:
        if not attribute.HasField("func"):
            return attribute.SerializeToString(deterministic=True)
        name = attribute.func.name
        if name not in functions:
            functions[name] = _fingerprint(graph._get_function(name).graph, functions)
        return functions[name]

    digest = hashlib.sha256(repr((wires(graph.inputs), wires(graph.outputs))).encode())
    for operation in operations:
        attributes = operation.node_def.attr
        values = [(name, contents(attributes[name])) for name in sorted(attributes) if name not in _NAMING_ATTRIBUTES]
        after = sorted(places[other.name] for other in operation.control_inputs)
        shapes = [output._shape_tuple() for output in operation.outputs]
        digest.update(repr((operation.type, wires(operation.inputs), after, values, shapes)).encode())
    return digest.digest()


class _Shelf:
    def __init__(self, compilation: Hashable) -> None:
        self.compilation = compilation
        self.items: dict[Hashable, Any] = {}


def kept(model: Any, key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for this key before, unless the model has since been compiled, frozen or unfrozen."""
    compilation = (model._loss_tracker, model.optimizer, tuple(layer.trainable for layer in model._flatten_layers()))
    shelf = vars(model).get("_graphdsl_programs")
    if shelf is None or shelf.compilation != compilation:
        shelf = vars(model)["_graphdsl_programs"] = _Shelf(compilation)
    if key not in shelf.items:
        shelf.items[key] = make()
    return shelf.items[key]
