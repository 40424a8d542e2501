"""Inputs that give the target away are refused."""

import numpy as np
import pytest
from PIL import Image

import graphdsl
from tests.features.samples import UNSPLIT, classifier, fault, prepare, regressor, spec_of
from tests.runs.examples import cli, one_output, write_project

PRICE = {"apply": {"Dense": 1}, "target": {"number": "PRICE"}, "loss": "mse"}
DERIVED = {
    "log_price": "log(price)",
    "each": "price / area",
    "noted": 'note + " " + kind',
    "start": '"go " + note',
    "end": 'note + " stop"',
}
DATA = {**UNSPLIT, "derive": DERIVED, "split": {"time": "day"}}
COLUMNS = {
    "day": range(9),
    "area": range(10, 19),
    "price": range(20, 29),
    "kind": list("abcabcabc"),
    "note": ["some words"] * 9,
    "due": ["2024-01-31"] * 4 + ["2024-02-29"] * 5,
}


@pytest.mark.parametrize("read", [{"category": "town..size"}, {"number": ["area", "price"]}])
def test_an_input_that_reads_the_target_stops_training(here, read):
    spec = write_project(here, one_output(PRICE, inputs={"facts": {"read": read}}))
    told = cli("train", spec, status=1).stderr
    assert "error[leaking-column]: `facts` reads `price`, from which the target of `y` follows" in told
    assert not (here / "runs").exists()


@pytest.mark.parametrize(
    ("read", "target"),
    [
        ({"number": ["area", "price"]}, {"number": "log_price"}),
        ({"number": ["area", "each"]}, {"number": "price"}),
        ({"window": {"columns": "price", "length": 3}}, {"number": "price"}),
        ({"array": "price"}, {"number": "price"}),
        ([{"array": "area"}, {"array": "price"}], {"array": "price"}),
        ({"text": "kind"}, "kind"),
        ({"tags": "kind"}, "kind"),
        ({"text": "noted"}, "kind"),
        ({"date": "due"}, "due"),
        ([{"number": "area"}, {"tags": "kind"}], {"tags": "kind"}),
    ],
)
def test_a_target_that_follows_from_the_inputs_is_refused(read, target):
    output = classifier(target) if isinstance(target, str) else regressor(target, "$target")
    assert fault(spec_of(read, output, DATA), COLUMNS).code == "leaking-column"


@pytest.mark.parametrize(
    ("read", "target"),
    [
        ({"window": {"columns": "price", "length": 3}}, {"window": "price"}),
        ({"number": "area"}, {"number": "each"}),
        ({"number": ["area", "price"]}, {"number": ["area", "price"]}),
        ({"number": ["area", "price"]}, {"input": "x"}),
    ],
)
def test_a_forecast_or_an_autoencoder_is_not(read, target):
    assert prepare(spec_of(read, regressor(target, "$target"), DATA), COLUMNS).diagnostics == ()


def test_a_decoder_may_read_the_words_so_far():
    steps = [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 2}}, {"Dense": "$target"}, "Softmax"]
    output = classifier({"text": {"column": "end", "length": 2}}) | {"apply": steps}
    assert len(prepare(spec_of({"text": {"column": "start", "length": 2}}, output, DATA), COLUMNS).train) == 9


def test_a_label_may_be_given_to_another_output_than_its_own():
    spec = spec_of({"number": "area"}, classifier("kind"), DATA)
    spec["inputs"]["known"] = {"read": {"category": "kind"}}
    spec["outputs"]["price"] = regressor({"number": "price"}) | {"from": "known"}
    assert graphdsl.load(spec).check(COLUMNS) == ()


def test_a_label_may_name_a_picture_s_folder_but_a_mask_is_no_input(here):
    for number, label in enumerate("ab"):
        (here / label).mkdir()
        Image.fromarray(np.full((2, 2), number, np.uint8)).save(here / label / "1.png")
    rows = {"label": ["a", "b"], "photo": ["b/1.png", "a/1.png"], "mask": ["a/1.png", "b/1.png"]}
    named = classifier("label") | {"apply": ["Flatten", {"Dense": 2}, "Softmax"]}
    assert len(prepare(spec_of({"image": {"path": "{label}/1.png"}}, named), rows).train) == 2
    masked = classifier({"image": "mask"}, units=2)
    assert fault(spec_of([{"image": "photo"}, {"image": "mask"}], masked), rows).code == "leaking-column"
