"""Raw columns in, and the answers of `predict` out, in each real runtime."""

import json
import unicodedata

import numpy as np
import onnx
import pandas as pd
import pytest

import graphdsl
from graphdsl.engine.libraries import tf
from graphdsl.export.exporting import export
from tests.benchmarks.exports import wide_table
from tests.export import samples
from tests.export.runtimes import SUFFIXES, answers, described

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def run(trained):
    return trained(samples.TABLE)


@pytest.fixture(scope="module", params=SUFFIXES)
def path(request, run, tmp_path_factory):
    return run.export(tmp_path_factory.mktemp("export") / f"model{request.param}")


def assert_answers_as_predict(path, run, rows):
    found, expected = answers(path, rows), run.predict(rows)
    np.testing.assert_allclose(found["price"], expected["price"], rtol=1e-5)
    np.testing.assert_allclose(found["due"], expected["due"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(found["code"], np.stack(expected["code"]), atol=1e-5)
    for name in ("grade", "sold"):
        assert found[name].tolist() == expected[name].tolist()
        columns = [f"{name}.{label}" for label in described(path)["outputs"][f"{name}_probabilities"]["labels"]]
        np.testing.assert_allclose(found[f"{name}_probabilities"], expected[columns], atol=1e-5)


@pytest.mark.parametrize("count", [1, 60])
def test_any_number_of_rows(path, run, count):
    assert_answers_as_predict(path, run, samples.table().head(count))


def test_each_column_is_one_input_under_its_own_name(path):
    types = {name: tensor["dtype"] for name, tensor in described(path)["inputs"].items()}
    assert types == {
        **dict.fromkeys(["sepal length (cm)", "rooms", "area"], "float32"),
        **dict.fromkeys(["seen", "größe"], "float64"),
        **dict.fromkeys(["city", "owner", "class"], "string"),
    }


def test_missing_and_unseen_cells(path, run):
    rows = samples.table().head(4)
    rows["sepal length (cm)"] = [np.nan, 5, np.nan, 4]
    rows["seen"] = [np.nan, 0, samples.EPOCH + 3.25, samples.EPOCH - 50]
    rows["rooms"] = [np.nan, 1, 9, 2.5]
    rows["city"] = ["", "?", "Paris", "oslo"]
    rows["class"] = ["", "", "", ""]
    assert_answers_as_predict(path, run, rows)


def test_labels_as_people_write_them(path, run):
    rows = samples.table().head(4)
    rows["city"] = [" New York", "Oslo\t", unicodedata.normalize("NFD", "  Zürich  "), "Oslo\N{NO-BREAK SPACE}"]
    rows["class"] = ["1234.0", "01234 ", "7.00", "07"]
    rows["owner"] = ["TRUE", "False", " true ", "false\r\n"]
    assert_answers_as_predict(path, run, rows)


def test_labels_padded_to_a_fixed_width(path, run):
    rows = samples.table().head(3)
    rows["city"] = ["Oslo".ljust(40), "New York".rjust(20), "   Zürich    "]
    assert_answers_as_predict(path, run, rows)


UNFILLED = """
inputs:
  needed: {read: [number: {columns: [area, seen], missing: drop}, number: rooms]}
outputs:
  due: {from: needed, apply: {Dense: 1}, target: {number: {columns: due, scale: standard}}, loss: mse}
  sold:
    {from: needed, apply: {Dense: {units: 1, activation: sigmoid}}, target: {category: sold}, loss: binary_crossentropy}
  class:
    from: needed
    apply: {Dense: {units: $target, activation: softmax}}
    target: {category: floors}
    loss: categorical_crossentropy
  largest: {compute: "argmax(needed, axis=-1)"}
  positive: {compute: "needed[:, 0] > 0"}
train: {epochs: 1, optimizer: sgd}
"""


def test_a_row_that_predict_leaves_empty_gets_no_answer(trained, tmp_path):
    run, rows = trained(UNFILLED), samples.table().head(4)
    rows.loc[0, "area"] = rows.loc[1, "seen"] = rows.loc[2, "rooms"] = np.nan
    expected = run.predict(rows)
    assert expected["due"].isna().tolist() == [True, True, False, False]
    for suffix in SUFFIXES:
        found = answers(run.export(tmp_path / f"model{suffix}"), rows)
        np.testing.assert_allclose(found["due"], expected["due"], rtol=0, atol=1e-3)
        np.testing.assert_allclose(found["sold_probabilities"], expected[["sold.no", "sold.yes"]], atol=1e-5)
        assert found["sold"].tolist() == ["", "", *expected["sold"][2:]]
        assert found["largest"].tolist() == [0, 0, *expected["largest"][2:]]
        assert found["positive"].tolist() == [False, False, *expected["positive"][2:]]
        assert found["class"].tolist() == [-1, -1, *expected["class"][2:]]


def test_adjacent_epoch_seconds_are_told_apart(path, run):
    rows = samples.table().iloc[[0, 0, 0]].assign(seen=samples.EPOCH + np.array([10, 10.5, 11]))
    assert len(set(answers(path, rows)["due"])) == 3
    assert_answers_as_predict(path, run, rows)


ODD_NAMES = """
data: {derive: {dear: price > 300000, Area: area * 2}}
inputs:
  facts: {read: [number: [sepal length (cm), größe, price, dear], category: class]}
outputs:
  price: {from: facts, apply: {Dense: 2}, target: {number: [area, rooms]}, loss: mse}
  rooms:
    from: facts
    apply: {Dense: {units: $target, activation: softmax}}
    target: {category: rooms}
    loss: categorical_crossentropy
"""


def test_a_signature_is_called_from_python_with_the_columns_names(tmp_path):
    export(*samples.untrained(ODD_NAMES), tmp_path / "model")
    rows = samples.table().head(3).assign(dear=1)
    feed = {
        name: tf.constant(rows[name].tolist(), "float32") for name in ("sepal length (cm)", "größe", "price", "dear")
    }
    feed["class"] = tf.constant(rows["class"].tolist())
    loaded = tf.saved_model.load(tmp_path / "model")
    expected = answers(tmp_path / "model", rows)
    np.testing.assert_allclose(loaded.signatures["serving_default"](**feed)["price"], expected["price"], rtol=1e-5)
    np.testing.assert_allclose(loaded.serve(feed)["price"], expected["price"], rtol=1e-5)
    assert set(expected["rooms"].tolist()) <= {1, 2, 3, 4}


def test_what_the_caller_must_do_differently_is_told(tmp_path):
    written = export(*samples.untrained(ODD_NAMES), tmp_path / "model.onnx")
    assert [found.message for found in written.diagnostics] == [
        "the export takes `dear` ready-made, and does not derive it",
        "the column `price` is the input `price_input`, since an output has its name",
    ]
    description = described(written.path)
    assert description["inputs"]["price_input"]["column"] == "price"
    assert description["derive"] == {"dear": "price > 300000"}
    assert description["outputs"]["price"]["columns"] == ["area", "rooms"]


FORMULAS = """
data:
  derive:
    wait: due - seen
    age: 2024 - rooms
    area: sqrt(area)
    least: "min(area, rooms * 3) ** 2 / -abs(age)"
inputs:
  facts: {read: {number: [wait, age, area, least]}}
  clock: {read: {number: seen}}
outputs:
  price: {from: [facts, clock], apply: [Concatenate, Dense: 1], target: {number: price}, loss: mse}
train: {epochs: 1, optimizer: {SGD: 0.0}}
"""


@pytest.mark.parametrize(("suffix", "taken"), [(".onnx", "due"), (".tflite", "wait")])
def test_arithmetic_is_derived_inside_where_the_format_has_the_precision(trained, tmp_path, suffix, taken):
    run = trained(FORMULAS)
    path = run.export(tmp_path / f"model{suffix}")
    assert set(described(path)["inputs"]) == {taken, "seen", "rooms", "area"}
    rows = samples.table().head(4).assign(area=[-1, np.nan, 4, 100])
    found = answers(path, rows.assign(wait=rows["due"] - rows["seen"]))
    np.testing.assert_allclose(found["price"], run.predict(rows)["price"], atol=1e-3)


def test_columns_that_differ_only_in_case_stay_two(tmp_path):
    rows = dict(zip(("T", "t", "y"), np.random.default_rng(0).normal(size=(3, 30)), strict=True))
    spec = {
        "inputs": {"x": {"read": {"number": ["T", "t"]}}},
        "outputs": {"y": {"from": "x", "apply": {"Dense": 1}, "target": {"number": "y"}, "loss": "mse"}},
        "train": {"epochs": 1},
    }
    run = graphdsl.load(spec).train(rows, output=tmp_path / "run", verbose=False)
    np.testing.assert_allclose(answers(run.export(tmp_path / "m.onnx"), rows)["y"], run.predict(rows)["y"], atol=1e-5)


def wide(kind, count):
    spec, table = wide_table(kind, count)
    return samples.untrained(json.dumps(spec), table.to_dict("list"))


@pytest.mark.parametrize("kind", ["number", "category"])
def test_the_graph_that_converters_get_does_not_grow_with_the_columns(tmp_path, kind):
    def operations(count):
        graph = onnx.load(export(*wide(kind, count), tmp_path / f"{count}.onnx").path).graph
        return len(graph.node) - len(graph.input)  # one operation stacks each input

    assert operations(20) == operations(200)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_many_columns_that_share_some_labels_each_know_only_their_own(tmp_path, suffix):
    spec, _ = wide_table("category", 20)
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"x{at}": [f"w{at + n % (at + 1)}" for n in range(60)] for at in range(20)})
    run = graphdsl.load(spec).train(table.assign(y=random.normal(size=60)), output=tmp_path / "run", verbose=False)
    rows = table.map(lambda _: f"w{random.integers(42)}")
    found = answers(run.export(tmp_path / f"model{suffix}"), rows)
    np.testing.assert_allclose(found["y"], run.predict(rows)["y"], atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_labels_as_other_programs_write_them(tmp_path, suffix):
    training = {"flag": ["0", "1"], "size": ["7", "1.5"], "town": ["Den Haag", "Zürich"], "yes": ["true", "false"]}
    spec = {
        "data": {"validation": 0, "test": 0},
        "inputs": {"x": {"read": [{"category": list(training)}, {"number": "yes"}]}},
        "outputs": {"y": {"from": "x", "apply": {"Dense": 1}, "loss": "minimize"}, "z": {"from": "x"}},
        "train": {"epochs": 1},
    }
    run = graphdsl.load(spec).train(training, output=tmp_path / "run", verbose=False)
    rows = {
        "flag": ["True", "FALSE", "1.0", "0,00", "true"],
        "size": ["7.000000", "1,5", "7,0", "7.00", " 1.5"],
        "town": ["DEN HAAG", "zürich", "Den\N{NO-BREAK SPACE}Haag", unicodedata.normalize("NFD", "ZÜRICH"), "DenHaag"],
        "yes": [1, 0, 1, 0, 1],
    }
    path, expected = run.export(tmp_path / f"model{suffix}"), np.stack(run.predict(rows)["z"])
    assert (expected[:, :8].sum(axis=1) == 4).all()
    np.testing.assert_allclose(answers(path, rows)["z"], expected, atol=1e-6)
    assert "7.000000" in described(path)["inputs"]["size"]["other_spellings"]
