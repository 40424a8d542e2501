"""Which of a Keras model's names somebody chose, and what a spec calls its inputs and outputs."""

import re
from typing import Any

from graphdsl.compiler.keras_state import keras
from graphdsl.compiler.syntax import unique
from graphdsl.importer.names import node_identifier


def chosen_name(operation: Any) -> str | None:
    """A layer's or model's name, unless it was numbered off from its class."""
    kinds = ["functional", "model"] if isinstance(operation, keras.Model) else ["input", "kerastensor"]
    kinds.append(type(operation).__name__.lower())
    generated = re.fullmatch(rf"({'|'.join(map(re.escape, kinds))})\d*(CLONE)?", re.sub(r"[_-]", "", operation.name))
    return None if generated else operation.name


def name_pattern(name: str) -> str:
    """What `block2a_conv1` has in common with the others of its series."""
    return re.sub(r"\d+[a-z]?(?![a-z])", "", name).strip("_")


def names_its_class(label: str, kind: str) -> bool:
    return re.search(rf"{kind.lower()}\d*$", label.replace("_", "")) is not None


def end_names(graph: Any) -> tuple[list[str], list[str]]:
    """What the spec calls a functional model's inputs and outputs, in their order."""
    names: list[str] = []
    for ends, lone in ((graph.input, "x"), (graph.output, "output")):
        flat = keras.tree.flatten_with_path(ends)
        for path, tensor in flat:
            operation = tensor._keras_history.operation
            is_keyed = path and isinstance(path[-1], str)
            # Where there are several, even a numbered name is one that the owner's code knows them by.
            wish = path[-1] if is_keyed else operation.name if len(flat) > 1 else chosen_name(operation) or lone
            index = 0 if is_keyed else tensor._keras_history.tensor_index
            names.append(unique(node_identifier(f"{wish}_{index}" if index else wish), names))
    return names[: len(graph.inputs)], names[len(graph.inputs) :]
