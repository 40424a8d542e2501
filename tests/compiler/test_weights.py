import numpy as np
import pytest

from graphdsl.compiler.model import build_model
from graphdsl.compiler.weights import load_weights
from graphdsl.core.diagnostics import SpecError
from graphdsl.engine.libraries import keras
from graphdsl.language import read_spec

L = keras.layers
A, B = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def towers():
    """Every Dense has a twin of the same shape, so only the wiring tells them apart."""
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    joined = L.Concatenate()([L.Dense(4)(b), L.Dense(4)(a)])
    return keras.Model([a, b], [L.Dense(1, name="z")(joined), L.Dense(1, name="y")(joined)])


def spec(joined=("second", "first"), outputs=("y", "z"), first=({"Dense": 4},), head=1):
    layers = {
        "first": {"from": "a", "apply": list(first)},
        "second": {"from": "b", "apply": {"Dense": 4}},
        "joined": {"from": list(joined), "apply": "Concatenate"},
    }
    ends = {name: {"from": "joined", "apply": {"Dense": head}} for name in outputs}
    inputs = {name: {"shape": [4]} for name in "ab"}
    return build_model(read_spec({"inputs": inputs, "layers": layers, "outputs": ends}).graph)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = towers(), tmp_path_factory.mktemp("weights")
    model.save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
    return folder, dict(zip("zy", model([A, B]), strict=True))


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({}, {"y": "y", "z": "z"}),
        ({"first": [{"Dropout": 0.5}, {"Dense": 4}]}, {"y": "y", "z": "z"}),
        ({"outputs": ["z", "renamed"]}, {"z": "z", "renamed": "y"}),
        ({"outputs": ["y"]}, {"y": "y"}),
    ],
)
def test_weights_go_by_place_in_the_wiring(changes, names, saved):
    folder, expected = saved
    built = spec(**changes)
    load_weights(built, folder / "model.keras")
    found = built.model({"a": A, "b": B})
    for ours, theirs in names.items():
        np.testing.assert_allclose(found[ours], expected[theirs], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "file", "said"),
    [
        ({"joined": ["first", "second"]}, "model.keras", "`joined` takes its tensors in another order"),
        ({"outputs": ["p", "q"]}, "model.keras", "several outputs like `p`"),
        ({"head": 2}, "model.keras", r"`y` is Dense with weights \(8, 2\), \(2,\), where the file has `y`, Dense"),
        ({"first": [{"Dense": 4}] * 2}, "model.keras", "where the file has `a`, an input"),
        ({"outputs": ["y", "z", "extra"]}, "model.keras", "nothing in the file stands where `extra` does"),
        ({}, "model.weights.h5", "a file of weights alone cannot tell `second`, `first` apart"),
        ({"first": []}, "model.weights.h5", "the spec has 1 and the file 2 of the layers like `second`"),
    ],
)
def test_a_doubtful_fit_is_refused_and_changes_nothing(changes, file, said, saved):
    built = spec(**changes)
    before = built.model.get_weights()
    with pytest.raises(SpecError, match=said):
        load_weights(built, saved[0] / file)
    for old, new in zip(before, built.model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
