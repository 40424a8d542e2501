"""`sample_weight`, rows that lack some targets, and classes that training did not see."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import graphdsl
from graphdsl.core.diagnostics import DataError
from tests.features.samples import UNSPLIT, classifier, counts, fault, prepare, regressor, spec_of, targets

PLAIN = regressor({"number": "y"})
ROWS = {"a": [1, 2, 3, 4], "y": [10, 20, 30, 40]}


def weighted(data=UNSPLIT):
    return spec_of({"number": "a"}, PLAIN | {"sample_weight": "w"}, data)


def with_second(output, data=UNSPLIT, first=PLAIN):
    return spec_of({"number": "a"}, data=data) | {"outputs": {"y": first, "z": output}}


def test_rows_that_all_weigh_the_same_have_no_weights():
    train = prepare(spec_of({"number": "a"}, PLAIN), ROWS | {"y": [1, None, 3, 4]}).train
    assert (train.weights("y"), list(train.arrays())) == (None, ["x.0", "y.0"])


def test_a_weight_may_be_derived_and_a_row_without_a_target_needs_none():
    data = UNSPLIT | {"derive": {"w": "n / 2"}}
    train = prepare(weighted(data), ROWS | {"y": [1, None, 3, 4], "n": [1, None, 0, 5]}).train
    assert train.weights("y").tolist() == train.arrays()["y.weight"].tolist() == [0.5, 0, 2.5]
    assert train.arrays()["y.weight"].dtype == np.float32


@pytest.mark.parametrize(
    ("cells", "line", "told"),
    [
        ("1,-2,1", 3, "-2 cannot be a weight (row 2, column `w`)"),
        ("1,1,", 4, "this row has no weight (row 3, column `w`)"),
        ("1,1e39,1", 3, "1e+39 cannot be a weight"),
        ("inf,1,1", 2, "`inf` is not a finite number"),
        ("0,0,0", 2, "all 3 training rows have the weight 0 in `w`"),
    ],
)
def test_a_bad_weight_is_an_error_at_its_cell(tmp_path, cells, line, told):
    (tmp_path / "t.csv").write_text(
        "a,y,w\n" + "".join(f"{at},{at + 5},{w}\n" for at, w in enumerate(cells.split(",")))
    )
    found = fault(weighted(), tmp_path / "t.csv")
    assert (found.span.line, found.span.column) == (line, 3)
    assert told in found.message


def test_predict_does_without_the_weights_and_evaluate_needs_them(tmp_path):
    spec = graphdsl.load(weighted() | {"train": {"epochs": 1}})
    run = spec.train(ROWS | {"w": [1, 2, 3, 4]}, output=tmp_path / "run", verbose=False)
    assert len(run.predict({"a": [1, 2]})) == 2
    with pytest.raises(DataError, match="`w`"):
        run.evaluate(ROWS)


@pytest.mark.parametrize(
    ("output", "cells", "truth"),
    [
        (regressor({"number": {"columns": "z", "scale": "minmax"}}), [5, None, 7, None], [[5], [7]]),
        (classifier("z"), ["no", "", "yes", None], [0, 1]),
        (classifier({"array": "z"}), [1, None, 2, None], [1, 2]),
        (regressor({"array": "z"}, 2), [[1, 2], None, [3, 4], None], [[1, 2], [3, 4]]),
        (regressor({"array": "z"}, 2), ["1 2", "", "3 4", ""], [[1, 2], [3, 4]]),
        (regressor({"text": "z"}, 1), ["b", "", "a", ""], [[3], [2]]),
    ],
)
def test_a_row_is_kept_for_the_targets_that_it_has(output, cells, truth):
    if "text" in output["target"]:
        output = output | {"apply": [{"RepeatVector": 1}, {"Dense": "$target"}, "Softmax"]}
        output["loss"] = "sparse_categorical_crossentropy"
    prepared = prepare(with_second(output), pd.DataFrame(ROWS | {"y": [10, 20, None, None], "z": cells}))
    train = prepared.train
    assert (train.weights("y").tolist(), train.weights("z").tolist()) == ([1, 1, 0], [1, 0, 1])
    assert counts(prepared) == {("no target", "y"): 1, ("one target", "y"): 1, ("one target", "z"): 1}
    assert train.truth("z")[[0, 2]].tolist() == truth
    assert all(np.isfinite(array).all() for array in (*train.arrays().values(), targets(train, "z")))


def test_a_missing_target_is_not_fitted():
    output = regressor({"number": {"columns": "z", "scale": "minmax"}})
    train = prepare(with_second(output), ROWS | {"z": [5, None, 7, 6]}).train
    assert targets(train, "z")[[0, 2, 3], 0].tolist() == [0, 1, 0.5]


@pytest.mark.parametrize("as_files", [True, False])
def test_few_rows_may_have_a_picture_to_predict(tmp_path, as_files):
    picture = np.full((2, 2, 1), 9, np.uint8)
    Image.fromarray(picture[..., 0]).save(tmp_path / "z.png")
    cells = [None] * 100
    cells[1] = str(tmp_path / "z.png") if as_files else picture
    output = regressor({"image": "z"}) | {"apply": [{"Dense": 4}, {"Reshape": [2, 2, 1]}]}
    train = prepare(with_second(output), pd.DataFrame({"a": range(100), "y": range(5, 105), "z": cells})).train
    assert np.flatnonzero(train.weights("z")).tolist() == [1]
    np.testing.assert_array_equal(train.truth("z")[1], picture)


def test_a_window_that_is_not_whole_costs_only_its_own_target():
    spec = with_second(regressor({"window": "z"}), UNSPLIT | {"split": {"time": "a"}})
    prepared = prepare(spec, {"a": range(5), "y": [1, 2, None, 4, None], "z": [5, 6, None, 8, 9]})
    assert (prepared.train.weights("y").tolist(), prepared.train.weights("z").tolist()) == ([1, 1, 0, 1], [1, 0, 1, 1])
    assert prepared.train.truth("z")[[0, 2, 3], 0].tolist() == [6, 8, 9]
    assert counts(prepared)["no window", "a"] == 1


def test_classes_are_spread_over_the_splits_among_the_rows_that_have_one():
    labels = ["p"] * 10 + ["q"] * 30 + [None] * 160
    spec = with_second(classifier("z"), {"validation": 0, "test": 0.2})
    test = prepare(spec, {"a": range(200), "y": range(9, 209), "z": labels}).test
    assert np.bincount(test.truth("z"), test.weights("z")).tolist() == [2, 6]


def test_a_target_that_no_training_row_has_is_an_error():
    found = fault(with_second(classifier("z")), ROWS | {"z": [""] * 4})
    assert found.message == "no training row has a target for `z`"


def test_a_stream_has_the_weights_too(monkeypatch):
    train = prepare(with_second(regressor({"number": "z"})), ROWS | {"z": [5, None, 7, 6]}).train
    monkeypatch.setattr("graphdsl.datasets.split.memory_budget", lambda: 1)
    (batch,) = train.source(None, 4).batches(0).as_numpy_iterator()
    assert batch["z.weight"].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("trained", "options", "ids"),
    [
        ("aabb", {}, [0, 1, -1]),
        ("aabbc", {"min_count": 2}, [0, 1, -1]),
        ("aabb", {"positive": "a"}, [1, 0, -1]),
        ("aabd", {"positive": "a"}, [1, 0, 0]),
    ],
)
def test_a_test_row_of_a_class_that_the_model_cannot_give_has_no_class_id(tmp_path, trained, options, ids):
    for name, labels, start in (("train", trained, 0), ("test", "abc", 10)):
        pd.DataFrame({"a": range(start, start + len(labels)), "y": list(labels)}).to_csv(tmp_path / f"{name}.csv")
    data = UNSPLIT | {"folder": str(tmp_path), "table": "train.csv", "test": {"table": "test.csv"}}
    prepared = prepare(spec_of({"number": "a"}, classifier({"category": {"columns": "y", **options}}), data))
    assert prepared.test.truth("y").tolist() == ids
    assert len(prepared.train) == 4
