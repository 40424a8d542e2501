"""No command loses a user's file, or a run."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import graphdsl
from graphdsl.core.writing import WriteError, replacing, write_text
from graphdsl.runs import folder
from graphdsl_cli.main import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y\n0.5,a\n0.7,b\n0.2,a\n0.1,b\n")
    return tmp_path


def errors(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
    return [found["code"] for found in json.loads(result.stdout)["diagnostics"] if found["severity"] == "error"]


def names(path):
    return sorted(entry.name for entry in path.iterdir())


@pytest.mark.parametrize("call", ["init t.csv --target y -o m.yaml", "import m.keras -o m.yaml", "export iris -o m.py"])
def test_generated_text_replaces_only_itself(call):
    call, path = call.split(), Path(call.split()[-1])
    assert "import" not in call or errors("build", "iris", "-o", "m.keras") == []
    assert errors(*call) == errors(*call) == []
    written = path.read_bytes()
    path.write_bytes(written.replace(b"\n", b"\r\n"))  # as a checkout on Windows leaves it
    assert errors(*call) == []
    for own in (b"# mine\n" + written, written + b"# mine", written[:-1] + b" mine\n", b"mine", b"\n\xe9\n"):
        path.write_bytes(own)
        assert errors(*call) == ["file-exists"] and path.read_bytes() == own
    assert errors(*call, "--force") == [] and path.read_bytes() == written


def test_force_replaces_a_default_path_but_never_the_data():
    Path("t.yaml").write_text("mine")
    assert errors("init", "t.csv", "--target", "y") == ["file-exists"]
    assert errors("init", "t.csv", "--target", "y", "--force") == errors("check", "t.yaml") == []
    assert errors("init", "t.csv", "--target", "y", "--force", "-o", "t.csv") == ["wrong-call"]


def test_build_keeps_a_model_that_keras_saved():
    import keras

    assert errors("build", "iris", "-o", "m.keras") == errors("build", "iris", "-o", "m.keras") == []
    keras.saving.load_model("m.keras").save("m.keras")
    assert errors("build", "iris", "-o", "m.keras") == ["file-exists"]
    assert errors("build", "iris", "-o", "m.keras", "--force") == []


def test_render_keeps_an_edited_diagram_unless_it_is_named():
    assert errors("render", "iris") == errors("render", "iris") == []
    ElementTree.parse("iris.svg").write("iris.svg")
    assert errors("render", "iris") == ["file-exists"]
    with pytest.raises(graphdsl.SpecError):
        graphdsl.load("iris").render()
    assert errors("render", "iris", "-o", "iris.svg") == []


def test_two_writers_of_one_path_each_finish_their_own(here):
    with replacing(here / "t.csv") as slow:
        slow.write_text("slow")
        write_text(here / "t.csv", "quick")
        assert (here / "t.csv").read_text() == "quick"
    assert (here / "t.csv").read_text() == "slow" and names(here) == ["t.csv"]


def test_a_replaced_file_keeps_its_mode_and_a_pipe_is_not_replaced(here):
    (here / "t.csv").chmod(0o600)
    write_text(here / "t.csv", "new")
    assert stat.S_IMODE((here / "t.csv").stat().st_mode) == 0o600
    os.mkfifo(here / "pipe")
    with pytest.raises(WriteError, match="pipe"):
        write_text(here / "pipe", "new")


def test_a_run_is_locked_while_held_and_cleared_of_a_killed_writers_drafts(here):
    (here / "run/.draft-run.json-abc/new").mkdir(parents=True)
    with folder.claimed("x", here / "run", resuming=False):
        with pytest.raises(graphdsl.SpecError, match="another process"), folder.claimed("x", here / "run", False):
            pass
        write_text(here / "run/run.json", "{}")
    assert names(here / "run") == ["run.json"]


@pytest.mark.parametrize("call", [["train"], ["tune", "--set", "tune={trials: 1, space: {train.batch_size: [8, 16]}}"]])
def test_a_closed_pipe_does_not_cost_the_run(here, call):
    reader, writer = os.pipe()
    os.close(reader)
    printing = "train.callbacks=[{EarlyStopping: {verbose: 1, min_delta: 9, patience: 1}}]"
    program = [sys.executable, "-u", "-c", "from graphdsl_cli.main import main; main()"]
    arguments = [*call, "iris", "-o", "run", "--set", "train.epochs=3", "--set", printing]
    assert subprocess.run([*program, *arguments], stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert json.loads((here / "run/run.json").read_text())["status"] == "finished"
