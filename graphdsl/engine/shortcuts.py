"""Quicker forms of Keras' own arithmetic, swapped in only while a step is traced. The model itself stays as it is."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from graphdsl.engine.libraries import keras, replaced, tf


@contextlib.contextmanager
def fused_kernels(model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as swaps:
        for layer in model._flatten_layers():
            if _is_fusable_batch_norm(layer):
                swaps.enter_context(replaced(layer, "call", partial(_batch_norm, layer)))
        optimizer = model.optimizer
        # On one device the sum over replicas does nothing, but TensorFlow keeps each trace of it for ever.
        swaps.enter_context(replaced(optimizer, "_all_reduce_sum_gradients", list))
        if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
            swaps.enter_context(replaced(optimizer, "update_step", partial(_adam_update, optimizer, {})))
        yield


def _is_fusable_batch_norm(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and layer.trainable
        and layer.compute_dtype == "float32"
        and not (layer.renorm or layer.synchronized)
    )


def _batch_norm(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    is_image = len(inputs.shape) == 4 and layer.axis in (-1, 3) and inputs.dtype == tf.float32
    if not (training and is_image and mask is None):
        return type(layer).call(layer, inputs, training=training, mask=mask)
    outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
        inputs,
        scale=layer.gamma.value if layer.scale else tf.ones(inputs.shape[-1]),
        offset=layer.beta.value if layer.center else tf.zeros(inputs.shape[-1]),
        epsilon=layer.epsilon,
    )
    count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:-1]), tf.float32)
    variance = unbiased_variance * (count - 1) / count
    for moving, value in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _adam_update(optimizer: Any, shared: dict[Any, Any], gradient: Any, variable: Any, learning_rate: Any) -> None:
    """One kernel for a variable's update, where Keras has some twenty."""
    if isinstance(gradient, tf.IndexedSlices) or variable.dtype != tf.float32:
        type(optimizer).update_step(optimizer, gradient, variable, learning_rate)
        return
    graph = tf.compat.v1.get_default_graph()
    if graph not in shared:
        step = keras.ops.cast(optimizer.iterations + 1, "float32")
        beta1, beta2, rate, epsilon = (
            keras.ops.cast(value, "float32")
            for value in (optimizer.beta_1, optimizer.beta_2, learning_rate, optimizer.epsilon)
        )
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        shared[graph] = {"beta1": beta1, "beta2": beta2, "lr": rate, "epsilon": epsilon, **powers}
    index = optimizer._get_variable_index(variable)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=optimizer._momentums[index].value.handle,
        v=optimizer._velocities[index].value.handle,
        grad=tf.cast(gradient, tf.float32),
        **shared[graph],
    )
