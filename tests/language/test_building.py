"""What `check` accepts, Keras takes; and what it refuses on Keras' account, Keras really cannot do."""

import numpy as np
import pytest

import graphdsl
from graphdsl import catalog
from tests.language.specs import sound, steps, with_steps, written


@pytest.fixture
def keras():
    from graphdsl.engine.startup import load_keras

    return load_keras()


@pytest.mark.parametrize("kind", ["initializer", "regularizer", "constraint"])
def test_every_object_that_is_passed_by_name_is_known_to_keras(kind, keras):
    layers = [{"Dense": {"units": 1, f"kernel_{kind}": name}} for name in catalog.names(kind)]
    for _, args in steps(sound(with_steps(layers))):
        assert callable(getattr(keras, f"{kind}s").get(args[f"kernel_{kind}"]))


def test_a_whole_number_serves_where_keras_insists_on_a_float():
    text = with_steps(
        "{Dense: {units: 2, activation: sigmoid}}", "train: {optimizer: {SGD: {learning_rate: 1, momentum: 0}}}"
    )
    model = graphdsl.load(written(text + "    loss: {Huber: 2}\n    metrics: [FBetaScore: {beta: 2}]")).build()
    assert (float(model.optimizer.learning_rate), model.optimizer.momentum) == (1, 0)
    assert model.loss["y"].get_config()["delta"] == 2


def test_keras_misjudges_the_shapes_that_are_refused(keras):
    images = np.zeros((1, 8, 8, 4), "float32")
    for layer in (keras.layers.RandomCrop(4, 4), keras.layers.Activation("glu")):
        assert layer(images, training=False).shape != layer.compute_output_shape(images.shape)


def test_weights_beyond_memory_are_counted_but_not_built():
    huge = "[Dense: 1000000, Dense: 100000000, EinsumDense: {equation: 'ab,bc->ac', output_shape: 1}]"
    spec = graphdsl.load(written(with_steps(huge)))
    assert spec.check() == ()
    with pytest.raises(graphdsl.SpecError, match=r"the weights alone need 372,529\.4 GiB") as raised:
        spec.build()
    assert raised.value.diagnostics[0].hint == "this Dense is the largest layer, with 100,000,100,000,000 parameters"
