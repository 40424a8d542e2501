"""The larger bundled specs build with no data, and do what their comments say."""

import numpy as np
import pytest

import graphdsl
from graphdsl.engine.libraries import load_keras


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("unet", {"mask": (128, 128, 3)}),
        ("transformer", {"label": (1,)}),
        ("twin-towers", {"same": (1,)}),
        ("autoencoder", {"code": (8,), "redrawn": (64,)}),
    ],
)
def test_it_builds_to_the_count_that_its_diagram_gives(name, outputs):
    spec = graphdsl.load(name)
    model = spec.build()
    assert spec.diagnostics == ()
    assert {key: tensor.shape[1:] for key, tensor in model.output.items()} == outputs
    assert f"{model.count_params():,} parameters" in spec._repr_svg_()


def test_resnet50_has_the_weights_of_the_one_in_keras():
    ours, theirs = graphdsl.load("resnet50").build(), load_keras().applications.ResNet50(weights=None)
    assert sorted(tuple(weight.shape) for weight in ours.weights) == sorted(tuple(w.shape) for w in theirs.weights)


def test_twin_towers_do_not_care_which_picture_is_left():
    model = graphdsl.load("twin-towers").build()
    a, b = np.random.default_rng(0).uniform(size=(2, 3, 28, 28, 1)).astype("float32")
    one_way, other_way, alike = (model({"left": x, "right": y})["same"] for x, y in ((a, b), (b, a), (a, a)))
    np.testing.assert_array_equal(one_way, other_way)
    assert not np.allclose(one_way, alike)
