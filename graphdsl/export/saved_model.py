"""SavedModel, for TensorFlow and TensorFlow Serving."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from graphdsl.engine.keras_internals import all_layers
from graphdsl.engine.libraries import tf
from graphdsl.engine.tensorflow_internals import SavedModel
from graphdsl.export.interface import Input, Interface, Spaces
from graphdsl.export.serving import ODD_SPACES, Runner, Serving
from graphdsl.features.base import Tensor

Lookup = Callable[[Tensor], Tensor]

SIGNATURE = "serving_default"
STRAY_SPACES = ((" ", ""), ("", "   "), ("\t ", " \r\n"), *ODD_SPACES)

_AROUND = r"^[\s\p{Z}]+|[\s\p{Z}]+$"


def write(serving: Serving, path: Path) -> None:
    save(serving, path, (), lambda lookup, text: lookup(tf.strings.regex_replace(tf.stack(text, 1), _AROUND, "")))


def load(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))
    return lambda inputs: {name: answer.numpy() for name, answer in loaded.serve(dict(inputs)).items()}


def save(serving: Serving, path: Path, listed: Spaces, words: Callable[[Lookup, list[Tensor]], Tensor]) -> None:
    """`words` makes a matrix of ids of the text columns, by a table of labels with the `listed` spaces around them."""
    interface = serving.interface
    inputs, keywords = interface.inputs, _keywords(interface)
    tables = [_table(interface.spellings(listed))] if "string" in interface.matrices else []

    def matrix(columns: list[Tensor]) -> Tensor:
        if columns[0].dtype == tf.string:
            return words(tables[0].lookup, columns)
        return serving.moved(lambda *cells: tf.stack(cells, 1), *columns)

    def serve(given: dict[str, Tensor]) -> dict[str, Tensor]:
        matrices = {dtype: matrix([given[each.name] for each in group]) for dtype, group in interface.matrices.items()}
        return serving(matrices, [given[each.name] for each in interface.tensors])

    root = tf.Module()
    signature = {each.name: _spec(each, keywords[each.name]) for each in inputs}
    root.serve = tf.function(serve, input_signature=[signature], autograph=False)
    traced = root.serve.get_concrete_function()
    root.weights = list(traced.variables)
    layers = all_layers(serving.model)
    root.tables = [*tables, *(layer.lookup_table for layer in layers if hasattr(layer, "lookup_table"))]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(path), signatures={SIGNATURE: traced}, options=options)
    _rename_served_inputs(path / "saved_model.pb", keywords)


def _spec(given: Input, name: str) -> tf.TensorSpec:
    return tf.TensorSpec(given.batch_shape, given.dtype, name)


def _table(places: Mapping[str, int]) -> tf.lookup.StaticHashTable:
    initializer = tf.lookup.KeyValueTensorInitializer(list(places), np.array(list(places.values()), np.int64))
    return tf.lookup.StaticHashTable(initializer, default_value=0)


def _keywords(interface: Interface) -> dict[str, str]:
    """While it is saved, a signature's arguments must be ASCII Python names that differ in more than case."""
    keywords: dict[str, str] = {}
    taken = set()
    for name in sorted((each.name for each in interface.inputs), key=lambda name: not name.isidentifier()):
        word = re.sub("[^A-Za-z0-9]", "_", name)
        word = word if word[:1].isalpha() else f"arg_{word}"
        while keyword.iskeyword(word) or word == "self" or word.lower() in taken:
            word += "_"
        keywords[name] = word
        taken.add(word.lower())
    return keywords


def _rename_served_inputs(file: Path, keywords: Mapping[str, str]) -> None:
    """Give the inputs their own names, for TensorFlow Serving, the TFLite converter and calls from Python."""
    saved = SavedModel.FromString(file.read_bytes())
    inputs = saved.meta_graphs[0].signature_def[SIGNATURE].inputs
    described = {name: inputs[word].SerializeToString() for name, word in keywords.items()}
    inputs.clear()
    for name, description in described.items():
        inputs[name].ParseFromString(description)
    names = {word: name for name, word in keywords.items()}
    for node in saved.meta_graphs[0].object_graph_def.nodes:
        if set(arguments := node.bare_concrete_function.argument_keywords) == set(names):
            arguments[:] = [names[word] for word in arguments]
    file.write_bytes(saved.SerializeToString())
