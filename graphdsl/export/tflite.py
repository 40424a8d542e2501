"""TFLite, for LiteRT. It uses the built-in operations alone, so that any build of the runtime can load it."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import numpy as np

from graphdsl.engine.libraries import keras, tf
from graphdsl.export import doubles, saved_model
from graphdsl.export.formats import Unsupported
from graphdsl.export.serving import ODD_SPACES, Runner, Serving
from graphdsl.features.base import Tensor

# TFLite has no operation that trims text, so its tables list each label with these around it.
STRAY_SPACES = (*((" " * before, " " * after) for before in range(3) for after in range(3)), *ODD_SPACES)
# Fields of a fixed width are padded further, on one side. That takes some kilobytes for each label.
_PADDING = [pair for width in range(3, 41) for pair in ((" " * width, ""), ("", " " * width))]
_PADDING += [(" " * before, " " * after) for before in range(1, 5) for after in range(1, 5)]
_MOST_PADDED_LABELS = 1000

_REFUSED = re.compile(r"'tf\.(\w+)' op is neither a custom op nor a flex op")


class _Batched(Serving):
    moved = staticmethod(doubles.moved)


class _RowByRow(_Batched):
    """Loops, and a few other operations, convert only where every size is known. For a single row they all are."""

    def predict(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        def one_row(row: dict[str, Tensor]) -> dict[str, Tensor]:
            answers = self.model({node: cells[None] for node, cells in row.items()}, training=False)
            return {node: tf.reshape(answers[node], spec.shape) for node, spec in specs.items()}

        # Traced apart for its shapes alone: the converter would refuse its loops even though nothing reads them.
        batched = tf.function(super().predict, autograph=False).get_concrete_function(x)
        specs = {node: tf.TensorSpec(y.shape[1:], y.dtype) for node, y in batched.structured_outputs.items()}
        return tf.map_fn(one_row, x, fn_output_signature=specs)


def write(serving: Serving, path: Path) -> None:
    from tensorflow.lite.python.convert_phase import ConverterError

    parts = serving.model, doubles.without_double_arithmetic(serving.preprocessor), serving.interface
    recurrent = any(isinstance(layer, keras.layers.RNN) for layer in serving.model._flatten_layers())
    for form in (_RowByRow,) if recurrent else (_Batched, _RowByRow):
        try:
            path.write_bytes(_converted(form(*parts)))
            return
        except ConverterError as fault:
            failure = fault
    raise Unsupported(*operations) if (operations := _REFUSED.findall(str(failure))) else failure


def load(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(model_content=path.read_bytes()).get_signature_runner(saved_model.SIGNATURE)
    return lambda inputs: signature(**{name: _bytes_for_text(cells) for name, cells in inputs.items()})


def _converted(serving: Serving) -> bytes:
    spaces = [*STRAY_SPACES, *(_PADDING if len(serving.interface.words) <= _MOST_PADDED_LABELS else ())]
    with tempfile.TemporaryDirectory() as folder:
        # TFLite cannot stack text, so each column is looked up first.
        saved_model.save(serving, Path(folder), spaces, lambda lookup, text: tf.stack(list(map(lookup, text)), 1))
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def _bytes_for_text(cells: np.ndarray) -> np.ndarray:
    return np.char.encode(cells.astype(str), "utf-8") if cells.dtype == object else cells
