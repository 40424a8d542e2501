"""Keras' own `train_step` or `test_step`, traced once for every batch size."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Literal

from graphdsl.engine import Encode, Nest, keras_internals, tensorflow_internals
from graphdsl.engine.libraries import keras, replaced, tf
from graphdsl.engine.parallel import Cluster
from graphdsl.engine.rewrites import fused_kernels, has_small_windows, portable_operations, windows_unrolled
from graphdsl.engine.strategy import Strategy, Workload, choose_strategy
from graphdsl.engine.tensorflow_internals import ConcreteFunction, trace

Method = Literal["train_step", "test_step"]
Rewrite = Callable[[keras.Model], contextlib.AbstractContextManager[object]]


class UntraceableStep(Exception):
    """The model's step cannot run in a compiled loop."""


class Step:
    """One step on a batch, given as the flat list of its tensors. `spec` is the batch's nest of `TensorSpec`s."""

    def __init__(
        self, model: keras.Model, method: Method, spec: Nest, encode: Encode | None, batch_size: int, cluster: Cluster
    ) -> None:
        self.model, self._method, self._spec, self._encode, self._cluster = model, method, spec, encode, cluster
        self.signature = tensors_of(spec)
        self._steps_planned = 0.0
        if not self._is_custom():
            with cluster.scope():  # TensorFlow would trace a step twice if it made variables
                keras_internals.build_for_training(model, self._symbolic_batch)
        self._unrolled = None
        if cluster.replicas == 1 and has_small_windows(model, batch_size):
            self._unrolled = self._trace(windows_unrolled)
            self._choose(self._unrolled, batch_size)
        if self._unrolled is None or self.strategy is not Strategy.XLA_LOOP:
            self._unrolled = None
            self._choose(self._plain, batch_size)

    @property
    def function(self) -> ConcreteFunction:
        """The trace for the present strategy. Only XLA gains by unrolled windows; a graph is much slower with them."""
        return self._plain if self._unrolled is None or self.strategy is Strategy.GRAPH else self._unrolled

    def planning(self, steps: float) -> contextlib.AbstractContextManager[None]:
        """A context to run `steps` in. It avoids XLA unless they and all earlier steps together repay compiling."""
        self._steps_planned += steps
        return contextlib.nullcontext() if self.workload.repays_compiling(self._steps_planned) else in_graph(self)

    @cached_property
    def _plain(self) -> ConcreteFunction:
        return self._trace()

    def _trace(self, *more: Rewrite) -> ConcreteFunction:
        rewrites = [self._cluster.tracing] if self._cluster.replicas > 1 else [fused_kernels, portable_operations]
        with contextlib.ExitStack() as stack:
            for rewrite in [*rewrites, *more]:
                stack.enter_context(rewrite(self.model))
            return trace(self._run, self.signature)

    def _choose(self, function: ConcreteFunction, batch_size: int) -> None:
        self.workload = Workload.of(function.graph, batch_size)
        self.strategy = Strategy.GRAPH if self._cluster.replicas > 1 else choose_strategy(self.model, self.workload)

    def _symbolic_batch(self) -> Nest:
        with tensorflow_internals.symbolic_graph():
            return self._keras_data([tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in self.signature])

    def _is_custom(self) -> bool:
        return getattr(getattr(self.model, self._method), "__func__", None) is not getattr(keras.Model, self._method)

    def _run(self, *batch: tf.Tensor) -> None:
        self._cluster.run(self._run_share, self.model, batch)

    def _run_share(self, batch: Sequence[tf.Tensor]) -> None:
        with _losses_weighted_by_rows(self.model, tf.shape(batch[0])[0]):
            logs = getattr(self.model, self._method)(self._keras_data(batch))
        if not all(tf.TensorShape(value.shape).is_fully_defined() for value in keras.tree.flatten(logs)):
            raise UntraceableStep("The results of the model's metrics must have fixed shapes")
        if self._is_custom() and not (isinstance(logs, dict) and logs.keys() == self.model.get_metrics_result().keys()):
            raise UntraceableStep(f"`{self._method}` must return the results of the model's metrics")

    def _keras_data(self, batch: Sequence[tf.Tensor]) -> Nest:
        tensors = iter(batch)
        data = keras.tree.map_structure(lambda spec: None if spec is None else next(tensors), self._spec)
        if self._encode:
            data = self._encode(data)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return keras.utils.pack_x_y_sample_weight(x, self._for_every_output(y), self._for_every_output(sample_weight))

    def _for_every_output(self, values: Nest) -> Nest:
        if isinstance(values, dict) and (outputs := keras_internals.output_keys(self.model)):
            return dict.fromkeys(outputs) | values if values else None
        return values


def in_graph(step: Step) -> contextlib.AbstractContextManager[None]:
    """Keep XLA away from a step for a while."""
    return replaced(step, "strategy", Strategy.GRAPH)


def tensors_of(nest: Nest) -> list[tf.Tensor]:
    return [leaf for leaf in keras.tree.flatten(nest) if leaf is not None]


@contextlib.contextmanager
def _losses_weighted_by_rows(model: keras.Model, rows: tf.Tensor) -> Iterator[None]:
    """Keras weights each output's logged loss by the static batch size, which a trace for every size lacks."""

    def update(tracker: keras.metrics.Mean, value: tf.Tensor, sample_weight: object = None) -> None:
        type(tracker).update_state(tracker, value, sample_weight=rows)

    with contextlib.ExitStack() as swaps:
        for tracker in keras_internals.loss_trackers(model):
            swaps.enter_context(replaced(tracker, "update_state", partial(update, tracker)))
        yield
