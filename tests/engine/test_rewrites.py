"""Unrolled windows against Keras' own layers: the same outputs and the same gradients."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdsl.engine import Arrays
from graphdsl.engine.libraries import tf
from graphdsl.engine.rewrites import windows_unrolled
from graphdsl.engine.strategy import Workload
from graphdsl.engine.trainer import Trainer
from tests.engine.models import assert_same_weights, chain, layers, seeded, table


@st.composite
def windowed_layers(draw):
    rank = draw(st.integers(1, 2))
    sizes = st.tuples(*[st.integers(1, 3)] * rank)
    kind = draw(st.sampled_from(["Conv", "MaxPooling", "AveragePooling"]))
    padding = draw(st.sampled_from(["valid", "same", *["causal"] * (kind == "Conv" and rank == 1)]))
    options = {"padding": padding, "strides": draw(sizes)}
    if kind == "Conv":
        options |= draw(st.sampled_from([{}, {"strides": 1, "dilation_rate": options["strides"]}]))
        options |= {"filters": 3, "kernel_size": draw(sizes), "activation": draw(st.sampled_from([None, "tanh"]))}
        options |= {"use_bias": draw(st.booleans()), "bias_initializer": "ones"}
    else:
        options["pool_size"] = draw(sizes)
    return f"{kind}{rank}D", options, (2, *draw(st.tuples(*[st.integers(7, 10)] * rank)), 2)


def outputs_and_gradients(layer, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = layer(inputs)
    weights = np.random.default_rng(1).normal(size=outputs.shape).astype("float32")
    return [outputs, *tape.gradient(outputs, [inputs, *layer.trainable_weights], tf.constant(weights))]


@settings(max_examples=100)
@given(windowed_layers())
def test_any_window_gives_what_keras_gives(case):
    name, options, shape = case
    layer = getattr(layers, name)(**options)
    # Few values, so that many are equal, and all below the zeros of a padding.
    inputs = tf.constant(np.random.default_rng(0).integers(-3, 0, shape), tf.float32)
    expected = outputs_and_gradients(layer, inputs)
    with windows_unrolled(layer):
        assert "call" in vars(layer)
        found = outputs_and_gradients(layer, inputs)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_step_that_xla_refuses_goes_back_to_the_plain_kernels():
    def build():
        as_text_and_back = layers.Lambda(lambda x: x + tf.strings.to_number(tf.strings.as_string(x)) * 0)
        return chain(layers.Conv1D(2, 2), layers.Flatten(), layers.Dense(1), as_text_and_back, shape=(4, 1))

    x, y = table()
    ours, theirs = seeded(build), seeded(build)
    trainer = Trainer(ours, Arrays((x[..., None], y)), batch_size=16, seed=None)
    step = trainer._passes[0].step
    assert not Workload.of(step.function.graph, 16).has("Conv2D")
    trainer.train(2)
    assert Workload.of(step.function.graph, 16).has("Conv2D")
    theirs.fit(x[..., None], y, batch_size=16, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(ours, theirs)
