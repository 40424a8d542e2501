import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from graphdsl.features.moments import Moments
from tests.features.samples import (
    counts,
    dataset_of,
    fault,
    inputs,
    new_inputs,
    parse,
    prepare,
    regressor,
    spec_of,
    targets,
)

VALUES = np.random.default_rng(0).normal([5, -300, 0], [2, 40, 0.01], (200, 3))
TABLE = dict(zip("abc", VALUES.T, strict=True))


@pytest.mark.parametrize(
    ("scale", "scaler"), {"standard": StandardScaler, "minmax": MinMaxScaler, "max": MaxAbsScaler}.items()
)
def test_scales_as_scikit_learn_does_on_the_training_rows(scale, scaler):
    prepared = prepare(spec_of({"number": {"columns": "a..c", "scale": scale}}, data={}), TABLE)
    expected = scaler().fit(VALUES[prepared.train.rows]).transform(VALUES[prepared.test.rows])
    np.testing.assert_allclose(inputs(prepared.test), expected, atol=1e-5)


def test_each_fold_is_fitted_to_its_own_rows_without_reading_again(tmp_path):
    np.savetxt(tmp_path / "t.csv", VALUES, delimiter=",", header="a,b,c", comments="")
    dataset = dataset_of(spec_of({"number": "a"}, data={}), tmp_path / "t.csv")
    (tmp_path / "t.csv").unlink()
    for fold in dataset.partitioner.folds(dataset.split, 3):
        (encoder,) = dataset.prepare(fold).preprocessor.inputs["x"].encoders
        assert encoder.centre == pytest.approx((VALUES[fold.train, 0].mean(),))


@pytest.mark.parametrize(("missing", "filled"), [("median", 2), ("mean", 4), (-1, -1)])
def test_a_missing_cell_is_filled_and_counted(missing, filled):
    prepared = prepare(
        spec_of({"number": {"columns": "a", "scale": "none", "missing": missing}}), {"a": [1, 2, None, 9]}
    )
    assert inputs(prepared.train).ravel().tolist() == [1, 2, filled, 9]
    assert counts(prepared) == {("filled", "a"): 1}


def test_dropping_leaves_a_row_out_of_training_and_unanswered_in_prediction():
    spec, table = spec_of({"number": {"columns": "a", "missing": "drop"}}), {"a": [1, None, 3]}
    prepared = prepare(spec, table)
    assert (len(prepared.train), counts(prepared)) == (2, {("dropped", "a"): 1})
    (parsed,) = parse(spec, prepared, table)
    assert parsed.answerable.tolist() == [True, False, True]
    assert parsed.arrays["x.0"].tolist() == [[1], [3]]
    (nothing,) = parse(spec, prepared, {"a": [None]})
    assert nothing.arrays["x.0"].shape == (0, 1)


def test_missing_error_names_the_row_and_column(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,\n")
    found = fault(spec_of({"number": {"columns": ["a", "b"], "missing": "error"}}), tmp_path / "t.csv")
    assert (found.code, found.span.line) == ("missing-value", 3)
    assert "row 2, column `b`" in found.message


@pytest.mark.parametrize("scale", ["standard", "minmax", "max"])
def test_constant_and_empty_columns_give_no_nan(scale):
    spec = spec_of({"number": {"columns": ["same", "zero", "empty"], "scale": scale}})
    prepared = prepare(spec, {"same": [0.1] * 7, "zero": [0] * 7, "empty": [None] * 7})
    assert np.abs(inputs(prepared.train)).max() <= 1
    assert np.abs(new_inputs(spec, prepared, {"same": [0.2], "zero": [1], "empty": [2]})).max() <= 2


def test_adjacent_epoch_seconds_stay_apart_in_and_out():
    seconds = 1_700_000_000 + np.arange(10)
    spec = spec_of({"number": "t"}, regressor({"number": {"columns": "t", "scale": "standard"}}))
    train = prepare(spec, {"t": seconds}).train
    np.testing.assert_allclose(inputs(train), StandardScaler().fit_transform(seconds[:, None]), atol=1e-6)
    decoded = train.preprocessor.decode({"y": targets(train)})["y"]
    np.testing.assert_allclose(np.ravel(decoded) - seconds, 0, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-50, 1e38])
def test_numbers_at_the_edges_of_float32_are_scaled_first(unit):
    train = prepare(spec_of({"number": {"columns": "a", "scale": "minmax"}}), {"a": [-3 * unit, 0, 3 * unit]}).train
    assert inputs(train).ravel().tolist() == [0, 0.5, 1]


def test_a_number_that_would_become_infinite_is_placed():
    found = fault(spec_of({"number": ["a", "b"]}), {"a": [1, 2], "b": [1, -1.8e300]})
    assert found.message.endswith("is too large for a 32-bit float (row 2, column `b`)")


def test_rows_without_a_target_are_left_out_before_the_split():
    table = {"a": np.arange(12.0), "y": [None, None, *range(10)]}
    prepared = prepare(spec_of({"number": "a"}, regressor({"number": "y"}), {"validation": 0, "test": 0.5}), table)
    assert (len(prepared.train), len(prepared.test), counts(prepared)) == (5, 5, {("no target", "y"): 2})
    assert sorted([*prepared.train.truth("y").ravel(), *prepared.test.truth("y").ravel()]) == list(range(10))


def test_the_rows_that_where_leaves_out_are_counted():
    prepared = prepare(spec_of({"number": "a"}, data={"where": "a < 7"}), {"a": np.arange(10)})
    assert [str(count) for count in prepared.counts] == ["where: 3 rows left out"]


def test_no_target_at_all_is_an_error():
    found = fault(spec_of({"number": "a"}, regressor({"number": "y"})), {"a": [1, 2], "y": [None, None]})
    assert found.message == "every row lacks a value in `y`"


@given(st.lists(st.one_of(st.floats(-1e6, 1e6), st.just(np.nan)), min_size=1, max_size=60), st.integers(1, 9))
def test_moments_do_not_depend_on_the_pieces(cells, step):
    values = np.array([*cells, 1.0])[:, None]
    moments = Moments(1)
    for start in range(0, len(values), step):
        moments.add(values[start : start + step])
    found = [moments.mean, moments.deviation, moments.median, moments.low, moments.high]
    expected = [measure(values) for measure in (np.nanmean, np.nanstd, np.nanmedian, np.nanmin, np.nanmax)]
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-6)


def test_a_sampled_median_is_close_and_the_same_however_the_rows_come():
    values = np.sort(np.random.default_rng(0).exponential(size=(40_000, 250)), axis=0)
    whole, pieces = Moments(250), Moments(250)
    whole.add(values)
    for piece in np.array_split(values, 7):
        pieces.add(piece)
    np.testing.assert_array_equal(whole.median, pieces.median)
    np.testing.assert_allclose(whole.median, np.median(values, axis=0), atol=0.01)
