"""Whole specs: each mistake beside what is said of it, and sound specs of which nothing is said."""

from pathlib import Path

import pytest

from graphdsl.analysis import analyse
from graphdsl.check import check_statically
from graphdsl.core.diagnostics import has_errors
from graphdsl.language import read_spec

HERE = Path(__file__).parent
BUNDLED = sorted((HERE.parents[1] / "specs").glob("*.yaml"))


def specs_in(name):
    texts = (HERE / name).read_text().split("---\n")
    return [pytest.param(text, id=text.splitlines()[0].removeprefix("# ")) for text in texts]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        Path("spec.yaml").write_text(text)
        definition = read_spec("spec.yaml")
        assert not has_errors(definition.diagnostics)
        return definition

    return read


@pytest.mark.parametrize("text", specs_in("mistakes.yaml"))
def test_mistake(text, read, snapshot):
    found = check_statically(read(text)).diagnostics
    assert found
    assert "\n\n".join([text.strip(), *map(str, found)]) == snapshot


@pytest.mark.parametrize("text", specs_in("sound.yaml"))
def test_sound_spec_is_decided_without_a_word_and_as_keras_builds_it(text, read):
    from graphdsl.compiler.model import build_model

    definition = read(text)
    analysis = analyse(definition)
    assert (*definition.diagnostics, *analysis.diagnostics) == ()
    assert (analysis.needs_keras, analysis.needs_data) == (False, False)
    built = build_model(definition.graph, analysis.sizes, pretrained=False)
    assert analysis.total_parameters == built.model.count_params()
    for ref, tensor in built.tensors.items():
        assert analysis.shape(ref) == tensor.shape[1:]


@pytest.mark.parametrize("path", BUNDLED, ids=lambda path: path.stem)
def test_bundled_spec_is_decided_without_keras(path):
    analysis = analyse(read_spec(path))
    assert (analysis.diagnostics, analysis.needs_keras) == ((), False)


def test_reference_models_have_their_counts_without_keras(shared):
    paths = sorted((shared / "cases" / "models").glob("*.yaml"))
    assert paths
    for path in paths:
        analysis = analyse(read_spec(path))
        assert (analysis.diagnostics, analysis.needs_keras) == ((), False)
        assert path.read_text().startswith(f"# parameters: {analysis.total_parameters}\n")
