import shutil

import pytest

import graphdsl
from tests.runs.examples import flats_spec, write_project


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def flats_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flats")
    return graphdsl.load(write_project(folder, flats_spec())).train(output=folder / "run", verbose=False)


@pytest.fixture
def moved_run(flats_run, here):
    """A copy of the run, with no spec or data beside it."""
    return shutil.copytree(flats_run.path, here / "elsewhere" / "moved")
