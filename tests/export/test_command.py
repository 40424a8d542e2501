import json
import runpy
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from graphdsl_cli.main import main
from tests.export.runtimes import answers


def command(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


def test_a_moved_run_exports_with_nothing_but_its_summary(small_run, tmp_path):
    shutil.copytree(small_run.path, tmp_path / "moved")
    program = [sys.executable, "-c", "from graphdsl_cli.main import main; main()"]
    done = subprocess.run([*program, "export", "moved", "-o", "app/m.tflite"], cwd=tmp_path, capture_output=True)
    assert done.stderr == b""
    assert done.stdout.decode().splitlines() == [
        "inputs",
        "  area  float32  (rows)",
        "  city  string   (rows)",
        "outputs",
        "  grade                string   (rows)",
        "  grade_probabilities  float32  (rows, 3)",
        "  price                float32  (rows)",
        "LiteRT answers as `predict` does on 64 made-up rows",
        "wrote app/m.tflite and app/m.tflite.json",
    ]


def test_json_names_the_path(small_run, tmp_path):
    path, rows = tmp_path / "m.onnx", {"area": [80.0], "city": ["Oslo"]}
    assert json.loads(command(small_run.path, "-o", path, "--json").stdout)["path"] == str(path)
    assert answers(path, rows)["price"] == pytest.approx(small_run.predict(rows)["price"], rel=1e-5)


def test_a_spec_as_python(tmp_path):
    assert command("iris", "-o", tmp_path / "model.py").exit_code == 0
    assert runpy.run_path(tmp_path / "model.py")["build_model"]().count_params() == 51


def test_a_run_as_python_has_its_fitted_sizes_and_its_optimizer(small_run, tmp_path):
    assert command(small_run.path, "-o", tmp_path / "model.py").exit_code == 0
    model = runpy.run_path(tmp_path / "model.py")["build_model"]()
    assert model.count_params() == (4 + 1) * 3 + (4 + 1)
    assert type(model.optimizer).__name__ == "SGD"


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("iris", "m.onnx", "run `graphdsl train iris`"),
        ("iris", "folder", "`iris` is a spec, which has no trained weights"),
        ("nowhere", "m.onnx", "`nowhere` is not a run: it does not exist"),
        (None, "m.onxx", "did you mean `.onnx`?"),
        (None, "m.keras", "cannot export as `.keras`"),
    ],
)
def test_wrong_calls_write_nothing(small_run, tmp_path, source, name, message):
    result = command(source or small_run.path, "-o", tmp_path / name)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_run_takes_no_overrides(small_run, tmp_path):
    result = command(small_run.path, "-o", tmp_path / "m.onnx", "--set", "train.epochs=2")
    assert result.exit_code == 2
    assert "a run is exported as it was trained" in result.stderr
