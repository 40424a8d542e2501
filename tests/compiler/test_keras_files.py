import json
import zipfile

import numpy as np
import pytest

from graphdsl.compiler.model_files import open_model
from graphdsl.core.diagnostics import SpecError
from graphdsl.engine.libraries import keras

pytestmark = pytest.mark.filterwarnings("ignore")


def model_with(layer, dtype="float32"):
    return keras.Sequential([keras.Input((2,), dtype=dtype), layer])


def edited(tmp_path, model, change):
    """A `.keras` file whose last layer's entry has been changed."""
    model.save(tmp_path / "plain.keras")
    with zipfile.ZipFile(tmp_path / "plain.keras") as plain, zipfile.ZipFile(tmp_path / "edited.keras", "w") as archive:
        config = json.loads(plain.read("config.json"))
        change(config["config"]["layers"][-1])
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("model.weights.h5", plain.read("model.weights.h5"))
    return tmp_path / "edited.keras"


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_plain_model_opens(suffix, tmp_path):
    model = model_with(keras.layers.Dense(3, "relu", kernel_regularizer="l2", kernel_constraint="non_neg"))
    model.compile("adam", "mse", metrics=[keras.metrics.AUC(), keras.metrics.mean_absolute_error])
    model.save(tmp_path / f"model{suffix}")
    np.testing.assert_array_equal(open_model(tmp_path / f"model{suffix}").get_weights()[0], model.get_weights()[0])


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".json"])
def test_a_lambda_is_refused_before_its_code_runs(suffix, tmp_path, capsys):
    inner = keras.layers.Lambda(lambda x: print("ran") or x, name="noisy")
    model, path = model_with(model_with(inner)), tmp_path / f"model{suffix}"
    path.write_text(model.to_json()) if suffix == ".json" else model.save(path)
    capsys.readouterr()
    with pytest.raises(SpecError, match=r"holds `Lambda` \(named `noisy`\), which can run code"):
        open_model(path)
    assert "ran" not in capsys.readouterr().out


def function(module, name):
    return {"module": module, "class_name": "function", "config": name}


@pytest.mark.parametrize(
    ("entry", "config", "said"),
    [
        ({"class_name": "TFSMLayer"}, {}, "`TFSMLayer`.*can run code"),
        ({"class_name": "TorchModuleWrapper"}, {}, "`TorchModuleWrapper`.*can run code"),
        ({"module": "keras", "class_name": "layers.Lambda"}, {}, "not part of Keras"),
        ({"module": "keras_hub.layers"}, {}, "not part of Keras"),
        ({"module": None, "class_name": "Mine"}, {}, "(?s)`Mine`.*not part of Keras.*--plugin"),
        ({}, {"activation": function("keras.utils", "set_random_seed")}, "`set_random_seed`.*not part of Keras"),
        ({}, {"activation": function("builtins", "print")}, "`print`.*not part of Keras"),
        ({"class_name": "StringLookup"}, {"vocabulary": "words.txt"}, "vocabulary is a file"),
        (
            {"class_name": "StringLookup"},
            {"vocabulary": {"class_name": "__bytes__", "config": {"value": "words.txt"}}},
            "vocabulary is a file",
        ),
    ],
)
def test_what_a_spec_cannot_name_is_refused(entry, config, said, tmp_path):
    def change(layer):
        layer.update(entry)
        layer["config"].update(config)

    with pytest.raises(SpecError, match=said):
        open_model(edited(tmp_path, model_with(keras.layers.Dense(1)), change))


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("absent.keras", None, "there is no file"),
        ("notes.txt", b"", "ends in .keras, .h5 or .json"),
        ("cut.keras", b"PK\x03\x04", "cannot read this model: File is not a zip file"),
        ("cut.h5", b"nothing", "cannot read this model"),
        ("broken.json", b"{", "cannot read this model: Expecting property name"),
        ("other.json", b'{"a": 1}', "cannot read this model"),
    ],
)
def test_a_file_that_is_no_model_is_explained(name, content, said, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SpecError, match=said):
        open_model(tmp_path / name)
