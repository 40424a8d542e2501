import numpy as np
import pytest
from sklearn.inspection import permutation_importance as reference_importance
from sklearn.linear_model import LinearRegression

from graphdsl.report.content import Probe
from graphdsl.report.importance import permutation_importance
from tests.report.samples import Numbers


def measure(arrays, columns, model, rows_trained=10**6, positions=None):
    """The importance for a model that is exactly right, and the size of each call that it took."""
    calls = []

    def predict(given):
        calls.append(len(next(iter(given.values()))))
        return {"y": model(given)[:, None]}

    truth = model(arrays)[:, None]
    positions = np.arange(len(truth)) if positions is None else positions
    probe = Probe(
        {name: array[positions] for name, array in arrays.items()},
        {"y": Numbers(["y"], truth, truth).take(positions)},
        columns,
        predict,
        rows_trained,
    )
    return permutation_importance(probe).get("y"), calls


def table(rows, width):
    columns = {f"c{at}": [("x", at)] for at in range(width)}
    return {"x": np.random.default_rng(1).normal(size=(rows, width)).astype("float32")}, columns


def first_column(arrays):
    return arrays["x"][:, 0]


def test_it_agrees_with_scikit_learn_in_one_call_and_leaves_the_rows_alone():
    arrays, columns = table(1500, 3)
    before = arrays["x"].copy()
    truth = before @ [1, 0, 4]
    model = LinearRegression().fit(before, truth)
    found, calls = measure(arrays, columns, lambda given: model.predict(given["x"]))
    expected = reference_importance(model, before, truth, scoring="neg_mean_absolute_error", random_state=0)
    assert [effect.column for effect in found.effects] == ["c2", "c0", "c1"]
    assert [effect.rise for effect in found.effects] == pytest.approx(expected.importances_mean[[2, 0, 1]], 0.05, 1e-4)
    assert len(calls) == 1
    np.testing.assert_array_equal(arrays["x"], before)


def test_the_same_run_gives_the_same_figures():
    assert measure(*table(50, 3), first_column) == measure(*table(50, 3), first_column)


@pytest.mark.parametrize(("rows_trained", "most"), [(100, 250), (50_000, 5500), (10**9, 110_000)])
def test_the_work_is_a_small_share_of_the_training(rows_trained, most):
    found, calls = measure(*table(30_000, 10), first_column, rows_trained)
    assert found.effects[0].column == "c0"
    assert sum(calls) <= most


def test_a_column_that_is_read_twice_is_shuffled_in_both_places_alike():
    x = np.arange(40.0)
    arrays = {"wide": np.c_[x, x**2], "deep": x}
    columns = {"a": [("wide", 0), ("deep", None)], "b": [("wide", 1)]}
    found, _ = measure(arrays, columns, lambda given: given["wide"][:, 0] - given["deep"] + given["wide"][:, 1])
    assert [(effect.column, effect.rise > 0) for effect in found.effects] == [("b", True), ("a", False)]


def test_large_pictures_go_in_several_calls():
    arrays = {"photo": np.zeros((40, 256, 256, 3), np.uint8), "x": np.arange(40.0)[:, None]}
    found, calls = measure(arrays, {"photo": [("photo", None)], "size": [("x", None)]}, first_column)
    assert [(effect.column, effect.rise > 0) for effect in found.effects] == [("size", True), ("photo", False)]
    assert len(calls) > 1
    assert max(calls) * arrays["photo"][0].nbytes <= 32 << 20


def test_a_sample_of_the_rows_is_held_to_its_own_truths():
    found, _ = measure(*table(500, 2), first_column, positions=np.arange(3, 500, 7))
    assert (found.error, found.rows) == (0, 71)


@pytest.mark.parametrize(("rows", "width"), [(100, 1), (1, 5), (100, 784)])
def test_nothing_is_predicted_where_there_is_nothing_to_compare(rows, width):
    assert measure(*table(rows, width), first_column) == (None, [])
