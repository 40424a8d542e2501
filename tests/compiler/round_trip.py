"""Take a Keras model to a spec, back to a model and on to Python, holding each to the original."""

import contextlib
import subprocess
import sys
from unittest import mock

import numpy as np

from graphdsl.codegen import python_source
from graphdsl.compiler.applications import weights_skipped
from graphdsl.compiler.freezing import freeze
from graphdsl.compiler.model import build_model
from graphdsl.compiler.naming import end_names
from graphdsl.compiler.objects import compile_model
from graphdsl.compiler.pairing import copy_weights
from graphdsl.compiler.uses import functional
from graphdsl.engine.libraries import keras
from graphdsl.importer import import_model
from graphdsl.language import read_spec


@contextlib.contextmanager
def registered(*things):
    """As a plugin would register them, but for one test only."""
    with mock.patch.dict(keras.saving.get_custom_objects()):
        for thing in things:
            keras.saving.register_keras_serializable("mine")(thing)
        yield


def sample(tensor, rng, rows=2):
    shape = (rows, *(size or 5 for size in tensor.shape[1:]))
    if tensor.dtype == "string":
        return keras.ops.convert_to_tensor(rng.choice(["a", "b", "$c"], shape))
    values = (
        rng.integers(1, 3, shape) if tensor.dtype.startswith(("int", "uint", "bool")) else rng.uniform(0.1, 0.9, shape)
    )
    return keras.ops.convert_to_tensor(values.astype(tensor.dtype))


def shake(model):
    """Fresh biases and norms are all alike, and would hide weights that were paired wrongly."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and "float" in weight.dtype:
            weight.assign(weight.numpy() + rng.uniform(0.01, 0.1, weight.shape))
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def built_from(text, folder):
    path = folder / "imported.yaml"
    path.write_text(text, encoding="utf-8")
    definition = read_spec(path)
    assert not [str(found) for found in definition.diagnostics if found.severity == "error"], text
    built = build_model(definition.graph, pretrained=False)
    freeze(built, definition.train.stages[0].freeze)
    model = built.model
    compile_model(model, definition.graph, definition.train.stages[0])
    return definition, model


def run_python(source):
    namespace = {}
    exec(compile(source, "model.py", "exec"), namespace)
    with weights_skipped():
        return namespace["build_model"]()


def ruff(folder, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "ruff", *arguments, "--isolated", "--no-cache", folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def assert_same_outputs(original, copy):
    assert copy.count_params() == original.count_params()
    copy_weights(copy, original)
    assert_same_answers(original, copy)


def assert_same_answers(original, copy):
    graph = functional(original)
    inputs, outputs = end_names(graph)
    rng = np.random.default_rng(0)
    values = [sample(tensor, rng) for tensor in graph.inputs]
    expected = keras.tree.flatten(original(keras.tree.pack_sequence_as(graph.input, values), training=False))
    actual = copy(dict(zip(inputs, values, strict=True)), training=False)
    for name, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(actual[name], wanted, rtol=1e-4, atol=1e-6, err_msg=name)


def round_trip(model, folder, prepare=shake):
    """The spec's text."""
    prepare(model)
    text = import_model(model).text
    definition, rebuilt = built_from(text, folder)
    assert_same_outputs(model, rebuilt)
    assert len(rebuilt.trainable_weights) == len(model.trainable_weights)
    source = python_source(definition)
    (folder / "model.py").write_text(source, encoding="utf-8")
    exported = run_python(source)
    assert_same_outputs(model, exported)
    assert len(exported.trainable_weights) == len(model.trainable_weights)
    return text
