"""The package works away from the checkout. Its dependencies are borrowed from the environment of the tests."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, check=True, **options).stdout


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_iris_and_renders_houses(source, tmp_path):
    package = built_wheel(tmp_path / "dist") if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--target", tmp_path / "site", package)
    # -S leaves out the editable install, so that nothing can come from the checkout.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}

    def graphdsl(*arguments):
        command = (sys.executable, "-S", tmp_path / "site/bin/graphdsl", *arguments, "--json")
        return json.loads(run(*command, cwd=tmp_path, env=environment))

    assert graphdsl("train", "iris", "--set", "train.epochs=3")["epochs"] == 3
    assert "<svg" in (tmp_path / graphdsl("render", "houses")["path"]).read_text()
