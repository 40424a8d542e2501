"""Scoring and predicting. Both are usually done once, so neither waits for XLA to compile."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphdsl.engine.libraries import keras, tf
from graphdsl.engine.meter import Logs, Meter
from graphdsl.engine.pacing import Pace
from graphdsl.engine.parallel import Cluster
from graphdsl.engine.passes import make_pass
from graphdsl.engine.programs import trace
from graphdsl.engine.sources import Encode, Source
from graphdsl.engine.steps import in_graph
from graphdsl.engine.strategy import Workload

# A batch whose largest tensor has about this many numbers stays in the processor's cache.
_NUMBERS_PER_BATCH = 2**19
_FEW_ROWS = 32


def evaluate(model: Any, source: Source, batch_size: int = 32, cluster: Cluster | None = None) -> Logs:
    """What `model.evaluate(..., return_dict=True)` gives."""
    cluster = cluster or Cluster()
    batches = make_pass(model, "test_step", source, batch_size, cluster)
    meter, pace = Meter.of(model), Pace(batches, cluster)
    with cluster.watched(), in_graph(batches.step):
        meter.reset()
        batches.begin(epoch=0)
        while pace.advance():
            pass
        return meter.read()[0]


class Predictor:
    """Calls `decode(model(encode(batch)))` on any nest of arrays. Keep it between calls: it holds the traced graph."""

    def __init__(self, model: Any, encode: Encode | None = None, decode: Callable[[Any], Any] | None = None) -> None:
        self._model, self._encode, self._decode = model, encode, decode
        self._traces: dict[Any, tuple[Any, int]] = {}
        self._has_run = False

    def __call__(self, columns: Any) -> Any:
        arrays = [np.asarray(column) for column in keras.tree.flatten(columns)]
        rows = len(arrays[0])
        is_first, self._has_run = not self._has_run, True
        if is_first and rows <= _FEW_ROWS:
            # Tracing takes longer than running a few rows eagerly.
            answer = self._answer(keras.tree.map_structure(tf.convert_to_tensor, columns))
            return keras.tree.map_structure(np.asarray, answer)
        function, size = self._traced(columns, arrays)
        answers = [
            function._call_flat(
                [tf.constant(array[start : start + size]) for array in arrays], function.captured_inputs
            )
            for start in range(0, max(rows, 1), size)
        ]
        return keras.tree.map_structure(lambda *parts: np.concatenate([part.numpy() for part in parts]), *answers)

    def _answer(self, batch: Any) -> Any:
        x = self._encode(batch) if self._encode else batch
        y = self._model(x, training=False)
        return self._decode(y) if self._decode else y

    def _traced(self, columns: Any, arrays: list[np.ndarray]) -> tuple[Any, int]:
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
