"""Keras' own `train_step` or `test_step`, traced once for every batch size."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Literal

from graphdsl.engine.libraries import keras, replaced, tf
from graphdsl.engine.parallel import Cluster
from graphdsl.engine.portable import portable_operations
from graphdsl.engine.programs import trace
from graphdsl.engine.shortcuts import fused_kernels
from graphdsl.engine.sources import Encode
from graphdsl.engine.strategy import Strategy, Workload, choose_strategy
from graphdsl.engine.unrolling import has_small_windows, windows_unrolled

Method = Literal["train_step", "test_step"]
Swap = Callable[[Any], contextlib.AbstractContextManager[None]]


class UntraceableStep(Exception):
    """The model's step cannot run in a compiled loop."""


class Step:
    """One step on a batch, given as the flat list of its tensors. `spec` is the batch's nest of `TensorSpec`s."""

    def __init__(
        self, model: Any, method: Method, spec: Any, encode: Encode | None, batch_size: int, cluster: Cluster
    ) -> None:
        self.model, self._method, self._spec, self._encode, self._cluster = model, method, spec, encode, cluster
        self.signature = tensors_of(spec)
        self._steps_asked = 0.0
        with cluster.scope():
            self._build_variables()
        self._unrolled = None
        if cluster.replicas == 1 and has_small_windows(model, batch_size):
            self._unrolled = self._trace(windows_unrolled)
            self._choose(self._unrolled, batch_size)
        if self._unrolled is None or self.strategy is not Strategy.XLA_LOOP:
            self._unrolled = None
            self._choose(self._plain, batch_size)

    @property
    def function(self) -> Any:
        """The trace for the present strategy. Only XLA gains by unrolled windows; a graph is much slower with them."""
        return self._plain if self._unrolled is None or self.strategy is Strategy.GRAPH else self._unrolled

    def asked_for(self, steps: float) -> contextlib.AbstractContextManager[None]:
        """Stay in a graph for a job of so many steps, unless it and the earlier jobs together repay compiling."""
        self._steps_asked += steps
        return contextlib.nullcontext() if self.workload.repays_compiling(self._steps_asked) else in_graph(self)

    @cached_property
    def _plain(self) -> Any:
        return self._trace()

    def _trace(self, *more_swaps: Swap) -> Any:
        swaps = [self._cluster.tracing] if self._cluster.replicas > 1 else [fused_kernels, portable_operations]
        with contextlib.ExitStack() as stack:
            for swap in [*swaps, *more_swaps]:
                stack.enter_context(swap(self.model))
            return trace(self._run, self.signature)

    def _choose(self, function: Any, batch_size: int) -> None:
        self.workload = Workload.of(function.graph, batch_size)
        self.strategy = Strategy.GRAPH if self._cluster.replicas > 1 else choose_strategy(self.model, self.workload)

    def _build_variables(self) -> None:
        """TensorFlow traces a function twice if it makes variables."""
        if not any(self.model._get_unbuilt_components()) or self._is_custom():
            return
        with tf.__internal__.FuncGraph("shapes").as_default():
            batch = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in self.signature]
            data = self._keras_data(batch)
        self.model._symbolic_build(data_batch=data)

    def _is_custom(self) -> bool:
        return getattr(getattr(self.model, self._method), "__func__", None) is not getattr(keras.Model, self._method)

    def _run(self, *batch: Any) -> None:
        self._cluster.run(self._run_share, self.model, batch)

    def _run_share(self, batch: list[Any]) -> None:
        with _losses_weighted_by_rows(self.model, tf.shape(batch[0])[0]):
            logs = getattr(self.model, self._method)(self._keras_data(batch))
        if not all(tf.TensorShape(value.shape).is_fully_defined() for value in keras.tree.flatten(logs)):
            raise UntraceableStep("The results of the model's metrics must have fixed shapes")
        if self._is_custom() and not (isinstance(logs, dict) and logs.keys() == self.model.get_metrics_result().keys()):
            raise UntraceableStep(f"`{self._method}` must return the results of the model's metrics")

    def _keras_data(self, batch: list[Any]) -> Any:
        tensors = iter(batch)
        data = keras.tree.map_structure(lambda spec: None if spec is None else next(tensors), self._spec)
        if self._encode:
            data = self._encode(data)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return keras.utils.pack_x_y_sample_weight(x, self._for_every_output(y), self._for_every_output(sample_weight))

    def _for_every_output(self, values: Any) -> Any:
        outputs = getattr(self.model, "_outputs_struct", None)
        if isinstance(values, dict) and isinstance(outputs, dict):
            return dict.fromkeys(outputs) | values if values else None
        return values


def in_graph(step: Step) -> contextlib.AbstractContextManager[None]:
    """Keep XLA away from a step for a while."""
    return replaced(step, "strategy", Strategy.GRAPH)


def tensors_of(nest: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(nest) if leaf is not None]


@contextlib.contextmanager
def _losses_weighted_by_rows(model: Any, rows: Any) -> Iterator[None]:
    """Keras weights each output's logged loss by the static batch size, which a trace for every size lacks."""

    def update(tracker: Any, value: Any, sample_weight: Any = None) -> None:
        type(tracker).update_state(tracker, value, sample_weight=rows)

    with contextlib.ExitStack() as swaps:
        for tracker in model._compile_loss.metrics if model._compile_loss else []:
            swaps.enter_context(replaced(tracker, "update_state", partial(update, tracker)))
        yield
