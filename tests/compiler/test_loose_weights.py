"""A file of weights alone gives the original's outputs, or is refused."""

import h5py
import numpy as np
import pytest

import graphdsl
from graphdsl.engine.keras_internals import fresh_names
from graphdsl.engine.libraries import keras
from tests.compiler.round_trip import assert_same_answers, shake

L = keras.layers


@pytest.fixture(autouse=True)
def names_from_nothing():
    with fresh_names():
        yield


def chain(x, *names):
    for name in names:
        x = L.Dense(4, "tanh", name=name)(x)
    return x


def towers(first=("left",), second=("right",)):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    return keras.Model([a, b], L.Dense(1)(L.Concatenate()([chain(a, *first), chain(b, *second)])))


def unnamed_towers(merge=L.Concatenate):
    a, b = keras.Input((4,)), keras.Input((4,))
    made = [chain(x, None, None) for x in (b, a, a)]
    return keras.Model([a, b], L.Dense(1)(merge()([made[2], made[0], made[1]])))


def heads_out_of_alphabetical_order():
    x = keras.Input((4,))
    return keras.Model(x, [chain(x, "second head"), chain(x, "first head"), L.Dense(2)(x)])


def a_row_counted_from_one():
    x = keras.Input((4,))
    return keras.Model(x, chain(x, "output_dense_1", "output_dense_2", None))


def nested_models():
    halves = [keras.Sequential([L.Dense(4), L.BatchNormalization(), L.Dense(4)]) for _ in range(2)]
    return keras.Sequential([keras.Input((4,)), *halves, L.Dense(1)])


def residual():
    x = keras.Input((4,))
    return keras.Model(x, L.Add()([chain(x, None), L.Dropout(0.1)(chain(x, None))]))


def wrappers():
    scale = L.Normalization()
    scale.adapt(np.arange(24.0).reshape(2, 3, 4))
    steps = L.TimeDistributed(keras.Sequential([keras.Input((4,)), L.Dense(4), L.Dense(4)]))
    last = L.SpectralNormalization(L.Dense(1))
    return keras.Sequential([keras.Input((3, 4)), scale, steps, L.Bidirectional(L.LSTM(2)), last])


def attention():
    """Keras orders these three by how the call was written, which a spec does not keep."""
    x = keras.Input((3, 4))
    return keras.Model(x, L.MultiHeadAttention(1, 2)(chain(x, None), chain(x, None), chain(x, None)))


def towers_counted_from_one():
    return towers(["a_dense_dense_1", None, None], ["p", "q", "r"])


def beside_a_nested_model():
    return keras.Sequential([keras.Input((4,)), keras.Sequential([L.Dense(4)]), L.Dense(4)])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.weights.h5"


@pytest.mark.parametrize(
    "make",
    [
        towers,
        unnamed_towers,
        heads_out_of_alphabetical_order,
        a_row_counted_from_one,
        nested_models,
        residual,
        wrappers,
    ],
)
def test_each_layer_gets_its_own_weights(make, file):
    original = make()
    shake(original)
    original.save_weights(file)
    assert_same_answers(original, graphdsl.from_keras(original).build(weights=file))


@pytest.mark.parametrize(
    "make", [lambda: unnamed_towers(L.Add), attention, towers_counted_from_one, beside_a_nested_model]
)
def test_layers_that_could_change_places_are_named(make, file):
    original = make()
    original.save_weights(file)
    with pytest.raises(graphdsl.SpecError, match=r"(?s)cannot tell `\w+`, `\w+`.* apart.*save that as `.keras`"):
        graphdsl.from_keras(original).build(weights=file)


def test_named_layers_keep_their_weights_when_their_branches_change_places(file):
    original = towers()
    original.save_weights(file)
    document = graphdsl.from_keras(original).definition.document
    built = graphdsl.load(document, {"outputs.output.from": ["right", "left"]}).build(weights=file)
    for name in ("left", "right"):
        np.testing.assert_array_equal(built.get_layer(name).kernel, original.get_layer(name).kernel)


def test_a_layer_more_puts_the_order_of_branches_in_doubt(file):
    original = residual()
    original.save_weights(file)
    document = graphdsl.from_keras(original).definition.document
    longer = graphdsl.load(document, {"layers.skip.apply": [{"Dense": 4}, "ReLU", "ReLU"]})
    with pytest.raises(graphdsl.SpecError, match="cannot tell"):
        longer.build(weights=file)


def test_the_format_of_keras_2_loads_too(tmp_path):
    original = towers(["first", None], ["second", "third"])
    shake(original)
    with h5py.File(tmp_path / "old.h5", "w") as old:
        keras.src.legacy.saving.legacy_h5_format.save_weights_to_hdf5_group(old, original)
    assert_same_answers(original, graphdsl.from_keras(original).build(weights=tmp_path / "old.h5"))


def test_a_file_cut_short_is_named(file):
    towers().save_weights(file)
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(graphdsl.SpecError, match=r"(?s)truncated file.*model\.weights\.h5"):
        graphdsl.from_keras(towers()).build(weights=file)


def test_another_kind_of_hdf5_file_is_explained(file):
    with h5py.File(file, "w") as table:
        table["rows"] = [1, 2]
    with pytest.raises(graphdsl.SpecError, match="it holds no layers"):
        graphdsl.from_keras(towers()).build(weights=file)
