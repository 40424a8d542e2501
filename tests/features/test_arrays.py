import numpy as np
import pandas as pd
import pytest

from graphdsl.core.diagnostics import DataError, SpecError
from graphdsl.features.preprocessor import Preprocessor
from tests.features.samples import (
    UNSPLIT,
    classifier,
    counts,
    fault,
    inputs,
    new_inputs,
    parse,
    prepare,
    regressor,
    spec_of,
    targets,
)

EMBEDDED = {"from": "x", "apply": [{"Embedding": {"input_dim": 5, "output_dim": 2}}, "Flatten"], "loss": "minimize"}


def test_nodes_without_features_take_the_arrays_of_their_names():
    spec = {
        "data": UNSPLIT,
        "inputs": {"x": {"shape": [2, 3, 1]}},
        "outputs": {"y": {"from": "x", "apply": ["Flatten", {"Dense": 1}], "loss": "mse"}},
    }
    x = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    prepared = prepare(spec, {"x": x, "y": np.array([1, np.nan, 3, 4])})
    assert prepared.train.arrays()["x.0"].dtype == np.uint8
    np.testing.assert_array_equal(inputs(prepared.train), x[[0, 2, 3], ..., None])
    assert targets(prepared.train).tolist() == [[1], [3], [4]]
    assert counts(prepared) == {("no target", "y"): 1}


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        (np.array([[1, 2], [3, np.nan]]), "this cell holds nan (row 2, column `a`)"),
        ([[1, 2], [3]], "this cell has shape (1,), where (2,) is needed (row 2, column `a`)"),
    ],
)
def test_bad_cells_are_placed(cells, told):
    assert fault(spec_of({"array": "a"}), pd.DataFrame({"a": list(cells)})).message == told


@pytest.mark.parametrize(("bad", "told"), [(5, "5 is out of range"), (-1, "-1 is out of range"), (1.5, "not a whole")])
def test_an_id_that_the_embedding_cannot_take_is_an_error_before_training(bad, told):
    found = fault(spec_of({"array": "a"}, EMBEDDED), {"a": np.array([[0, 4], [1, bad]])})
    assert told in found.message
    assert "row 2" in found.message


def test_new_ids_are_held_to_the_vocabulary_that_training_gave():
    output = {**EMBEDDED, "apply": [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 2}}, "Flatten"]}
    spec = spec_of({"array": "a"}, output)
    prepared = prepare(spec, {"a": np.array([[0, 7], [1, 2]])})
    assert prepared.preprocessor.sizes().vocabularies == {"x": 8}
    with pytest.raises(DataError, match="8 is out of range: the Embedding after `x` takes whole ids from 0 to 7"):
        parse(spec, prepared, {"a": np.array([[8, 0]])})


@pytest.mark.parametrize("feature", ["array", "number"])
@pytest.mark.parametrize(("loss", "units"), [("sparse_categorical_crossentropy", 3), ("binary_crossentropy", 1)])
def test_a_label_outside_the_outputs_range_is_an_error(feature, loss, units):
    found = fault(spec_of({"number": "a"}, classifier({feature: "y"}, loss, units)), {"a": [1, 2, 3], "y": [0, 1, 3]})
    assert found.code == "out-of-range"
    assert "3 is out of range" in found.message
    assert "row 3, column `y`" in found.message


def test_class_ids_become_one_hot_where_the_loss_wants_that():
    output = classifier({"array": "y"}, "categorical_crossentropy")
    train = prepare(spec_of({"number": "a"}, output), {"a": [1, 2], "y": np.array([[2], [0]])}).train
    assert targets(train).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert (train.preprocessor.targets["y"].kind, train.truth("y").tolist()) == ("classes", [2, 0])


def test_an_input_target_is_what_the_input_holds_and_comes_back_in_its_units():
    values = np.array([[10.0, 1], [30, 2], [50, 6]])
    train = prepare(
        spec_of({"number": ["a", "b"]}, regressor({"input": "x"}, 2)), {"a": values[:, 0], "b": values[:, 1]}
    ).train
    assert list(train.arrays()) == ["x.0"]
    np.testing.assert_array_equal(targets(train), inputs(train))
    np.testing.assert_allclose(train.preprocessor.decode({"y": targets(train)})["y"], values, rtol=1e-5)
    np.testing.assert_allclose(train.truth("y"), values, rtol=1e-5)


def test_a_count_in_derive_comes_from_the_training_rows_and_stays_with_the_features():
    spec = spec_of({"number": {"columns": "n", "scale": "none"}}, data={"derive": {"n": "count(a)"}})
    prepared = prepare(spec, {"a": ["same"] * 20})
    assert set(inputs(prepared.test).ravel()) == {len(prepared.train)}
    (parsed,) = parse(spec, prepared, {"a": ["same"]})
    assert parsed.arrays["x.0"].tolist() == [[len(prepared.train)]]


@pytest.mark.parametrize(("change", "told"), [({"version": 99}, "a later release"), ({"inputs": {"x": {}}}, "damaged")])
def test_saved_features_that_cannot_be_opened_say_why(change, told):
    state = prepare(spec_of({"number": "a"}), {"a": [1, 2]}).preprocessor.to_json()
    with pytest.raises(SpecError, match=told):
        Preprocessor.from_json(state | change)


def test_one_row_without_its_batch_axis_is_told_so():
    spec = spec_of({"array": "a"})
    with pytest.raises(DataError, match=r"for a single row, give x\[None\]"):
        new_inputs(spec, prepare(spec, {"a": np.eye(4)}), np.ones(4))
