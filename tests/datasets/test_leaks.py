"""Specs that would train and report scores that mean nothing."""

import pytest

from tests.features.samples import UNSPLIT, prepare, regressor, spec_of
from tests.runs.examples import cli_json, one_output, write_project

PRICE = {"apply": {"Dense": 1}, "target": {"number": "PRICE"}, "loss": "mse"}


def warnings_of(folder, spec):
    found = cli_json("check", write_project(folder, spec), "--with-data")["diagnostics"]
    return [f"{each['code']}: {each['message']}" for each in found]


@pytest.mark.parametrize("read", [{"category": "town..size"}, {"number": ["area", "price"]}])
def test_an_input_that_reads_the_target_is_warned_of(tmp_path, read):
    (found,) = warnings_of(tmp_path, one_output(PRICE, inputs={"facts": {"read": read}}))
    assert found.startswith("leaking-column: `facts` reads `price`, from which the target follows")


@pytest.mark.parametrize(
    ("read", "target", "leaks"),
    [
        ({"number": ["area", "price"]}, {"number": "log_price"}, True),
        ({"number": ["area", "each"]}, {"number": "price"}, True),
        ({"window": {"columns": "price", "length": 3}}, {"number": "price"}, True),
        ({"window": {"columns": "price", "length": 3}}, {"window": "price"}, False),
        ({"number": "area"}, {"number": "each"}, False),
    ],
)
def test_a_target_that_follows_from_the_inputs_is_warned_of(read, target, leaks):
    data = {**UNSPLIT, "derive": {"log_price": "log(price)", "each": "price / area"}, "split": {"time": "day"}}
    columns = {"day": range(9), "area": range(10, 19), "price": range(20, 29)}
    found = prepare(spec_of(read, regressor(target), data), columns).diagnostics
    assert [each.code for each in found] == ["leaking-column"] * leaks


def test_a_model_that_gives_back_its_columns_is_not(tmp_path):
    both = {"number": ["area", "noise"]}
    node = {"apply": {"Dense": 2}, "target": both, "loss": "mse"}
    assert warnings_of(tmp_path, one_output(node, inputs={"facts": {"read": both}})) == []


def test_a_glob_leaves_out_the_test_file_and_a_group_in_both_is_warned_of(tmp_path):
    (tmp_path / "train.csv").write_text("a,patient\n1,Ann\n2,Bo\n")
    (tmp_path / "test.csv").write_text("a,patient\n3,Cy\n4,Bo\n")
    data = {"folder": str(tmp_path), "table": "*.csv", "test": {"table": "test.csv"}, "split": {"group": "patient"}}
    prepared = prepare(spec_of({"number": "a"}, data=UNSPLIT | data))
    assert prepared.train.arrays()["x.0"].tolist() == [[1], [2]]
    assert [(found.code, found.span.line) for found in prepared.diagnostics] == [("shared-groups", 3)]
