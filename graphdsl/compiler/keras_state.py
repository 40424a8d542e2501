"""Keras itself, and the process-wide state of it that a build must neither depend on nor disturb."""

import collections
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from graphdsl.engine.libraries import load_keras

keras: Any = load_keras()

_LONGEST_COMPLAINT = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREAMBLE = re.compile(
    r"Exception encountered when calling .*?\.\n|Could not automatically infer .*?Error encountered:"
    r"|\{\{function_node .*?\}\}|\{\{node .*?\}\}|.*Exception encountered:",
    re.DOTALL,
)
_POSTSCRIPT = re.compile(r"Arguments received by|Full (object )?config:|\[Op:| for '\s*= ")
_TENSOR = re.compile(r"<KerasTensor shape=(\(.*?\)).*?>")


@contextlib.contextmanager
def fresh_names() -> Iterator[None]:
    """Keras numbers unnamed objects across the process (`auc_3`). In here it counts from nothing."""
    state = keras.src.backend.common.global_state
    counts = state.get_global_attribute("object_name_uids")
    state.set_global_attribute("object_name_uids", collections.defaultdict(int))
    try:
        yield
    finally:
        state.set_global_attribute("object_name_uids", counts)


def snake_case(name: str) -> str:
    return keras.src.utils.naming.to_snake_case(name)


def class_word(operation: Any) -> str:
    """The word from which Keras numbers the names of this class: `dense` for `dense_2`."""
    return snake_case(type(operation).__name__)


def name_stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def complaint(fault: BaseException) -> str:
    """The gist of an exception from Keras or TensorFlow, on one line."""
    text = _PREAMBLE.sub("", _COLOUR.sub("", str(fault)))
    text = _TENSOR.sub(r"a tensor of shape \1", _POSTSCRIPT.split(text)[0])
    text = " ".join(text.split()) or type(fault).__name__
    return text if len(text) <= _LONGEST_COMPLAINT else f"{text[:_LONGEST_COMPLAINT]}..."
