import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from graphdsl.language import bundled_specs
from graphdsl_cli.main import main

PARAMETERS = {
    "houses": 89_881,
    "residual": 1_239,
    "wide-deep": 1_176,
    "wide-deep-aux": 1_207,
    "iris": 51,
    "iris-add": 39,
    "mnist": 623_290,
    "diabetes": 153,
    "boston": 1_537,
    "boston-folds": 993,
    "two-branch": 10_789,
    "mlp": 129,
}
PLUGIN = """
import keras

@keras.saving.register_keras_serializable()
class Shift(keras.layers.Layer):
    def __init__(self, by, **kwargs):
        super().__init__(**kwargs)
        self.by = by

    def call(self, inputs):
        return inputs + self.by

@keras.saving.register_keras_serializable()
def quartic(truth, guess):
    return (truth - guess) ** 4
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def graphdsl(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def answer(*arguments):
    return json.loads(graphdsl(*arguments, "--json").stdout)


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("name", PARAMETERS)
def test_reference_models_check_and_build_to_their_counts(name):
    assert answer("check", name) == {"parameters": PARAMETERS[name], "diagnostics": []}
    assert answer("build", name)["parameters"] == PARAMETERS[name]


def test_the_shared_models_check_and_build_to_their_counts(shared):
    paths = sorted((shared / "cases/models").glob("*.yaml"))
    assert paths
    for path in paths:
        count = int(re.match(r"# parameters: (\d+)", path.read_text())[1])
        assert answer("check", path)["parameters"] == answer("build", path)["parameters"] == count


def test_check_and_render_import_nothing_heavy():
    code = """
import sys
from graphdsl_cli.main import main
for name in sys.argv[1:]:
    for command in ("check", "render"):
        try:
            main([command, name])
        except SystemExit as stop:
            assert not stop.code, name
print([name for name in ("keras", "tensorflow", "pandas", "numpy", "pyarrow") if name in sys.modules])
"""
    finished = python(code, *bundled_specs())
    assert (finished.stdout.splitlines()[-1], finished.stderr) == ("[]", "")


def test_build_summarises_and_writes_a_model_for_plain_keras(snapshot):
    assert graphdsl("build", "houses", "-o", "out/houses.keras").stdout == snapshot
    code = "import keras; m = keras.saving.load_model('out/houses.keras'); print(m.count_params(), *m.input, *m.output)"
    assert python(code).stdout == "89881 attributes photos price\n"


def test_plugins_are_loaded_only_when_named_and_keras_starts_quietly(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    spec = "inputs: {x: {shape: [3]}}\noutputs: {y: {from: x, apply: [Shift: 2, Dense: 1], loss: quartic}}"
    (tmp_path / "spec.yaml").write_text(spec)
    assert "--plugin" in answer("check", "spec.yaml")["diagnostics"][0]["hint"]
    finished = python(
        "from graphdsl_cli.main import main; main()", "build", "spec.yaml", "--plugin", "mine.py", "--json"
    )
    assert (json.loads(finished.stdout)["outputs"], finished.stderr) == ({"y": [1]}, "")


def test_a_broken_plugin_is_placed(tmp_path):
    (tmp_path / "mine.py").write_text("\n1 / 0")
    (found,) = answer("check", "iris", "--plugin", "mine.py")["diagnostics"]
    assert (found["message"], found["line"]) == ("ZeroDivisionError: division by zero", 2)


def test_check_asks_keras_where_no_rule_answers(tmp_path):
    spec = "inputs: {x: {shape: [3]}}\noutputs:\n  y: {from: x, apply: ops.cholesky}"
    (tmp_path / "spec.yaml").write_text(spec)
    (found,) = answer("check", "spec.yaml")["diagnostics"]
    assert (found["code"], found["line"]) == ("keras-refused", 3)


def test_a_missing_file_or_column_is_placed(tmp_path):
    spec = "data: {table: t.csv}\ninputs:\n  x: {read: {number: hieght}}\noutputs: {y: {from: x}}"
    (tmp_path / "spec.yaml").write_text(spec)
    (found,) = answer("check", "spec.yaml", "--with-data")["diagnostics"]
    assert ("t.csv" in found["message"], found["line"]) == (True, 1)
    (tmp_path / "t.csv").write_text("height,age\n" + "1,2\n" * 20)
    (found,) = answer("check", "spec.yaml", "--with-data")["diagnostics"]
    assert ("height" in found["hint"], found["line"]) == (True, 3)


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["check", "iris", "mlp"], 0, "mlp: ok, 129 parameters"),
        (["check", "iris-add", "--set", "params.width=8"], 0, "75 parameters"),
        (["check", "irs"], 1, "did you mean `iris`?"),
        (["check", "iris", "--set", "train.epoch=1"], 1, "did you mean `epochs`?"),
        (["check", "iris", "--set", "epochs"], 2, "is not PATH=VALUE"),
        (["build", "iris", "-o", "model.h5"], 2, "must end in .keras"),
        (["schema", "-o", "spec.yaml"], 2, "must end in .json"),
        (["chekc"], 2, "check"),
    ],
)
def test_exit_status(arguments, status, told):
    result = graphdsl(*arguments)
    assert result.exit_code == status
    assert told in result.output


def test_the_shared_mistakes_are_flagged_as_marked(shared):
    paths = sorted((shared / "cases/mistakes").glob("*.yaml"))
    assert paths
    for path in paths:
        marks = [re.search(r"# (error|warning):? ?(.*)", line) for line in path.read_text().splitlines()]
        (found,) = answer("check", path)["diagnostics"]
        severity, word = marks[found["line"] - 1].groups()
        assert found["severity"] == severity, path.name
        assert word in f"{found['message']} {found['hint']}", path.name
