import json
from pathlib import Path

import pytest

import graphdsl
from graphdsl.runs.saved_spec import differences, portable_document
from tests.runs.examples import flats_spec


def saved(data_section, data=None, **changes):
    definition = graphdsl.load(flats_spec(data=data_section, **changes)).definition
    return portable_document(definition, data, Path("runs/flats"))


@pytest.mark.parametrize(
    "url",
    [
        "https://ann:hunter2@example.org/a.zip",
        "https://hunter2@example.org/a.zip",
        "https://ann:p@hunter2@example.org/a.zip",
        "https://ann:a/b#hunter2@example.org/a.zip",
        "https://example.org/a.zip?token=hunter2#hunter2",
    ],
)
def test_secrets_in_urls_are_left_out(here, url):
    document = saved({"table": "a.csv", "download": [{"url": url}, "$link"]}, params={"link": url})
    assert "hunter2" not in str(document)
    assert document["data"]["download"][0] == {"url": "https://example.org/a.zip"}


def test_the_data_that_was_given_takes_the_place_of_the_specs(here):
    (here / "other").mkdir()
    section = {"table": {"path": "a.csv", "encoding": "cp1252"}, "download": "https://example.org/a.csv", "test": 5}
    assert saved(section, "other/b.csv")["data"] == {
        "table": {"path": "b.csv", "encoding": "cp1252"},
        "test": 5,
        "folder": "../../other",
    }
    assert saved(section, "other")["data"]["table"]["path"] == "a.csv"
    assert saved({"dataset": "sklearn/iris"}, "b.npz")["data"] == {"arrays": "b.npz", "folder": "../.."}


def test_odd_names_and_urls_in_formulas_are_read_back_as_they_were(here):
    (here / "$data").mkdir()
    spec = flats_spec(data={"where": "town != 'https://a.example/?q=1'"})
    del spec["name"]
    (here / "a: $b.yaml").write_text(json.dumps(spec))
    definition = graphdsl.load("a: $b.yaml").definition
    again = graphdsl.load(portable_document(definition, "$data/$x.csv", here)).definition
    assert (again.name, again.data.base.name, again.data.source.path) == ("a-b", "$data", "$x.csv")
    assert again.data.where.text == definition.data.where.text


def test_local_weights_are_still_found_beside_other_data(here):
    (here / "other").mkdir()
    (here / "net.weights.h5").touch()
    spec = {
        "inputs": {"photo": {"shape": [32, 32, 3]}},
        "outputs": {
            "y": {"from": "photo", "apply": {"applications.VGG16": {"weights": "net.weights.h5", "include_top": False}}}
        },
    }
    document = portable_document(graphdsl.load(spec).definition, "other", here)
    weights = graphdsl.load(document).definition.graph.calls[-1].layer.op.args["weights"]
    assert Path(weights).resolve() == here / "net.weights.h5"


def test_where_the_data_lies_is_no_difference_but_any_setting_is():
    before = {"data": {"table": {"path": "a.csv"}, "folder": "..", "test": 5}, "train": {"epochs": 3}}
    after = {"data": {"table": "b.csv", "test": 5}, "train": {"epochs": 4, "seed": 1}}
    assert differences(before, after) == ["train.epochs", "train.seed"]
