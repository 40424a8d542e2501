"""Prediction. It is often done only once, so it runs in a graph and does not wait for XLA to compile."""

from collections.abc import Hashable

import numpy as np

from graphdsl.engine import Encode, Nest
from graphdsl.engine.libraries import keras, tf
from graphdsl.engine.strategy import Workload
from graphdsl.engine.tensorflow_internals import ConcreteFunction, call_with, trace

# A batch whose largest tensor has about this many numbers stays in the processor's cache.
_NUMBERS_PER_BATCH = 2**19
_FEW_ROWS = 32


class Predictor:
    """Calls `decode(model(encode(batch)))` on any nest of arrays. Keep it between calls: it holds the traced graph."""

    def __init__(self, model: keras.Model, encode: Encode | None = None, decode: Encode | None = None) -> None:
        self._model, self._encode, self._decode = model, encode, decode
        self._traces: dict[Hashable, tuple[ConcreteFunction, int]] = {}
        self._has_run = False

    def __call__(self, columns: Nest) -> Nest:
        arrays = [np.asarray(column) for column in keras.tree.flatten(columns)]
        rows = len(arrays[0])
        is_first, self._has_run = not self._has_run, True
        if is_first and rows <= _FEW_ROWS:
            # Tracing takes longer than running a few rows eagerly.
            answer = self._answer(keras.tree.map_structure(tf.convert_to_tensor, columns))
            return keras.tree.map_structure(np.asarray, answer)
        function, size = self._traced(columns, arrays)
        answers = [
            call_with(
                function, [tf.constant(array[start : start + size]) for array in arrays], function.captured_inputs
            )
            for start in range(0, max(rows, 1), size)
        ]
        return keras.tree.map_structure(lambda *parts: np.concatenate([part.numpy() for part in parts]), *answers)

    def _answer(self, batch: Nest) -> Nest:
        x = self._encode(batch) if self._encode else batch
        y = self._model(x, training=False)
        return self._decode(y) if self._decode else y

    def _traced(self, columns: Nest, arrays: list[np.ndarray]) -> tuple[ConcreteFunction, int]:
        """The graph for columns of this form, and how many rows to give it at once."""
        dtypes = [tf.string if array.dtype.kind in "OSU" else array.dtype for array in arrays]
        shapes = [array.shape[1:] for array in arrays]
        key = repr(keras.tree.map_structure(lambda _: None, columns)), *dtypes, *shapes
        if key not in self._traces:
            signature = [tf.TensorSpec([None, *shape], dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
            traced = trace(lambda *batch: self._answer(keras.tree.pack_sequence_as(columns, batch)), signature)
            largest = Workload.of(traced.graph, batch_size=1).largest_per_row
            self._traces[key] = traced, max(_FEW_ROWS, _NUMBERS_PER_BATCH // largest)
        return self._traces[key]
