"""What every kind of feature must do, a plugin's too: check, train, save, reopen, predict and export."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import yaml
from PIL import Image

import graphdsl
from graphdsl.core.graph import UNKNOWN
from graphdsl.core.tensors import shapes_differ
from graphdsl.editor_schema import editor_schema
from graphdsl.features import kinds, register_feature
from graphdsl.features.kinds.number import Number, NumberEncoder
from tests.export import runtimes
from tests.features.samples import parse
from tests.runs.examples import cli

ROWS = 24
MANUAL = (Path(__file__).resolve().parents[2] / "docs/features.md").read_text()
PLUGIN = re.search(r'```python title="angle.py"\n(.*?)```', MANUAL, re.DOTALL)[1]

# How each kind is written. A new kind needs a line here, and a column in `project`.
EXAMPLES = {
    "number": ["size", "y"],
    "category": "town",
    "date": "day",
    "text": "note",
    "tags": {"column": "marks", "separator": "|"},
    "image": "photo",
    "audio": {"column": "sound", "rate": 1000},
    "array": "vector",
    "window": {"columns": "size", "length": 3},
    "sequence": {"columns": "trace", "length": 3},
    "input": "x",
    "angle": {"column": "size", "turn": 24},
}
ONLY = {"date": "input", "angle": "input", "input": "target"}
CASES = [(name, role) for name in EXAMPLES for role in ("input", "target") if ONLY.get(name, role) == role]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("contract"), np.random.default_rng(0)
    for row in range(ROWS):
        Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(folder / f"{row}.png")
        soundfile.write(folder / f"{row}.wav", random.uniform(-1, 1, 400 + 20 * row), 8000)
    table = {
        "day": pd.date_range("2024-01-01", periods=ROWS),
        "size": random.normal(50, 5, ROWS),
        "town": np.resize(["Delft", "Gouda", "Breda"], ROWS),
        "note": np.resize(["a quiet street", "a loud street", "quiet"], ROWS),
        "marks": np.resize(["a|b", "b", "c|a"], ROWS),
        "photo": [f"{row}.png" for row in range(ROWS)],
        "sound": [f"{row}.wav" for row in range(ROWS)],
        "vector": [f"{row} 1.5 2" for row in range(ROWS)],
        "trace": [" ".join(map(str, range(row % 4 + 1))) for row in range(ROWS)],
        "x": random.normal(size=ROWS),
        "y": random.normal(size=ROWS),
    }
    pd.DataFrame(table).to_csv(folder / "t.csv", index=False)
    (folder / "angle.py").write_text(PLUGIN)
    return folder


@pytest.fixture
def plugin(project):
    """Registers the manual's plugin when it is called, and leaves the list of kinds as it was."""
    tables = (kinds.FEATURES, kinds.FEATURE_SCHEMAS, kinds.ENCODERS)
    yield lambda: runpy.run_path(project / "angle.py")
    for table in tables:
        table.pop("angle", None)


def spec_for(name, role, folder):
    feature = {name: EXAMPLES[name]}
    read, target = (feature, {"number": "x"}) if role == "input" else ({"number": "x"}, feature)
    steps, loss = ["Flatten", {"Dense": "$target"}], "mse"
    if role == "input" and name == "text":
        steps = [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 2}}, *steps]
    if role == "target":
        shape = {"image": [4, 4, 3], "text": [3, "$target"], "window": [3, 1], "sequence": [3, 1]}.get(name)
        steps = [{"Dense": int(np.prod(shape[:-1]))}, {"Reshape": [*shape[:-1], 1]}] if shape else []
        activation = {"category": "softmax", "text": "softmax", "tags": "sigmoid"}.get(name)
        steps += [{"Dense": {"units": shape[-1] if shape else "$target", "activation": activation}}]
        loss = {"softmax": "sparse_categorical_crossentropy", "sigmoid": "binary_crossentropy"}.get(activation, "mse")
    return {
        "data": {"folder": str(folder), "table": "t.csv", "split": {"time": "day"}, "validation": 0, "test": 6},
        "inputs": {"x": {"read": read}},
        "outputs": {"out": {"from": "x", "apply": steps, "target": target, "loss": loss}},
        "train": {"epochs": 1},
    }


def test_every_kind_has_an_example_and_a_section_in_the_manual():
    assert set(EXAMPLES) == {*kinds.FEATURES, "angle"}
    for name, kind in kinds.FEATURES.items():
        section = MANUAL.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        assert [key for key in kind.options() if not re.search(rf"[`{{]{key}\b", section)] == [], name


@pytest.mark.filterwarnings("ignore:.* rows? (without a whole window|too long|with words)")
@pytest.mark.parametrize(("name", "role"), CASES)
def test_a_kind_lives_through_a_run(name, role, project, plugin, tmp_path):
    plugin()
    document = spec_for(name, role, project)
    spec = graphdsl.load(document)
    assert [str(found) for found in spec.check() if found.severity == "error"] == []

    trained = spec.train(output=tmp_path / "run", verbose=False)
    assert trained.record.plugins == ["angle"] * (name == "angle")
    run = graphdsl.open_run(tmp_path / "run")
    assert run.preprocessor == trained.preprocessor
    feature, fitted = spec.definition.graph.inputs[0].read[0], run.preprocessor.inputs["x"]
    assert feature.dtype in (None, fitted.dtype)
    assert feature.shape("input") is UNKNOWN or not shapes_differ(feature.shape("input"), fitted.shape)

    (parsed,) = parse(document, run, project / "t.csv")
    answers = run.predict(project / "t.csv")[parsed.answerable]
    assert len(answers) >= ROWS - 2

    path = run.export(tmp_path / "model.onnx")
    inputs, table = runtimes.described(path)["inputs"], pd.read_csv(project / "t.csv")
    given = {key: table[it["column"]] if "column" in it else parsed.arrays["x.0"] for key, it in inputs.items()}
    exported = runtimes.answers(path, given)
    if "out_probabilities" in exported and name != "text":
        np.testing.assert_allclose(exported["out_probabilities"], answers.filter(like="out."), atol=1e-5)
    else:
        expected = np.array(answers["out"].tolist()) if "out" in answers else answers.to_numpy()
        assert exported["out"] == pytest.approx(expected, abs=1 if name == "image" and role == "target" else 1e-3)


def test_a_run_names_the_plugin_that_it_needs(project, plugin, here):
    (here / "s.yaml").write_text(yaml.safe_dump(spec_for("angle", "input", project)))
    assert "has no key `angle`" in cli("check", "s.yaml", status=1).output
    cli("train", "s.yaml", "--plugin", project / "angle.py", "-o", "run")
    assert "One turn" in json.dumps(editor_schema())
    del kinds.FEATURES["angle"]
    assert "this run uses `angle` from a plugin" in cli("predict", "run", project / "t.csv", status=1).output
    cli("predict", "run", project / "t.csv", "--plugin", project / "angle.py")


def test_a_plugins_options_are_checked_like_any_others(project, plugin):
    plugin()
    document = spec_for("angle", "input", project)
    for options, message in [
        ({"turn": 7}, "`angle` needs `column`"),
        ({"column": "size", "turn": "full"}, "`turn` must be a number, not `full`"),
        ({"column": "size", "turns": 7}, "`angle` has no key `turns`"),
    ]:
        document["inputs"]["x"]["read"] = {"angle": options}
        with pytest.raises(graphdsl.SpecError, match=message):
            graphdsl.load(document)


def test_a_plugin_cannot_replace_a_built_in_kind():
    with pytest.raises(ValueError, match="`number` is a name of graphdsl's own"):
        register_feature(Number, NumberEncoder)
