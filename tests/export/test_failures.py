"""A wrong export is never kept, and never costs an earlier one."""

import sys

import pytest

import graphdsl
from graphdsl.export import onnx, saved_model, serving
from graphdsl.export.exporting import export
from tests.export import samples


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def spoil(monkeypatch, name, change):
    """Make the function that is exported differ from the one that `predict` runs."""
    right = serving.Serving.__call__

    def wrong(self, *given):
        answers = right(self, *given)
        return answers | {name: change(answers[name])}

    monkeypatch.setattr(serving.Serving, "__call__", wrong)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "model"])
def test_a_wrong_number_fails_and_leaves_the_earlier_export(small_run, tmp_path, monkeypatch, name):
    small_run.export(tmp_path / name)
    before = contents(tmp_path)
    spoil(monkeypatch, "price", lambda price: price * 1.002)
    with pytest.raises(graphdsl.SpecError, match=r"export-differs.*`price` is [\d.]+ where `predict` gives [\d.]+, so"):
        small_run.export(tmp_path / name)
    assert contents(tmp_path) == before


def test_wrong_labels_fail(small_run, tmp_path, monkeypatch):
    labels = serving._labels
    monkeypatch.setattr(serving, "_labels", lambda target, chances, blanked: labels(target, -chances, blanked))
    with pytest.raises(graphdsl.SpecError, match=r"in onnxruntime, `grade` is `.+` where `predict` gives `.+`"):
        small_run.export(tmp_path / "model.onnx")
    assert not contents(tmp_path)


def test_a_lookup_that_does_not_trim_fails(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_model, "_AROUND", "^$")
    with pytest.raises(graphdsl.SpecError, match="export-differs"):
        small_run.export(tmp_path / "model")


def test_a_file_that_the_runtime_refuses_fails(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx, "write", lambda serving, path: path.write_bytes(b"not a model"))
    with pytest.raises(graphdsl.SpecError, match="onnxruntime cannot run this model as ONNX"):
        small_run.export(tmp_path / "model.onnx")
    assert not contents(tmp_path)


def through(step):
    return samples.untrained(f"""
inputs: {{x: {{read: {{number: {{columns: area, scale: max}}}}}}}}
outputs: {{price: {{from: x, apply: [Dense: 4, ops.tanh, {step}, Dense: 1], target: {{number: price}}, loss: mse}}}}
""")


@pytest.mark.parametrize(("name", "title"), [("model.onnx", "ONNX"), ("model.tflite", "TFLite")])
def test_an_operation_that_the_format_lacks_is_named(tmp_path, capfd, name, title):
    with pytest.raises(graphdsl.SpecError) as caught:
        export(*through("ops.erfinv"), tmp_path / name)
    (found,) = caught.value.diagnostics
    assert found.message == f"this model cannot be converted to {title}, which has nothing for TensorFlow's `Erfinv`"
    assert "SavedModel" in found.hint
    assert capfd.readouterr() == ("", "")
    assert not contents(tmp_path)


def test_a_model_that_stays_random_is_told_so(tmp_path):
    with pytest.raises(graphdsl.SpecError, match="the model itself answers differently each time"):
        export(*through("{Dropout: 0.5, call: {training: true}}"), tmp_path / "model")


@pytest.mark.parametrize(("suffix", "package"), [("onnx", "tf2onnx"), ("tflite", "ai_edge_litert")])
def test_a_missing_extra_gives_the_install_command(small_run, tmp_path, monkeypatch, suffix, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(graphdsl.SpecError, match=rf'(?s)needs `{package}`.*pip install "\.\[{suffix}\]"'):
        small_run.export(tmp_path / f"model.{suffix}")


def test_only_an_earlier_saved_model_is_replaced(small_run, tmp_path):
    small_run.export(tmp_path / "model")
    small_run.export(tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder.onnx").mkdir()
    before = contents(tmp_path)
    for name, message in {"model": "holds `notes.txt`", "file": "is a file", "folder.onnx": "is a folder"}.items():
        with pytest.raises(graphdsl.DataError, match=message):
            small_run.export(tmp_path / name)
    assert contents(tmp_path) == before
