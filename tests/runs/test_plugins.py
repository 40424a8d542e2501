"""A plugin's layers, losses and callbacks, through the life of a run."""

import json

import pandas as pd
import pytest

from graphdsl.engine.libraries import load_keras
from tests.runs.examples import cli, cli_json, flats, one_output, write_project

LAYERS = """
import keras

@keras.saving.register_keras_serializable()
class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

@keras.saving.register_keras_serializable()
class Forgetful(keras.layers.Layer):
    def __init__(self, factor=1, **rest):
        super().__init__(**rest)
        self.factor = factor

    def call(self, x):
        return self.factor * x

    def get_config(self):
        return super().get_config()

@keras.saving.register_keras_serializable()
class Tilted(keras.losses.Loss):
    def __init__(self, tilt):
        super().__init__()
        self.tilt = tilt

    def call(self, y_true, y_pred):
        return self.tilt * keras.ops.abs(y_true - y_pred)
"""

CALLBACKS = """
import keras

@keras.saving.register_keras_serializable()
class Chatty(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        print("one more")
        if epoch % 2:
            logs["even"] = [epoch, epoch + 2]
            logs["word"] = "text"

    def get_config(self):
        return {}

@keras.saving.register_keras_serializable()
class Broken(Chatty):
    def on_epoch_end(self, epoch, logs):
        logs["lost"]
"""


@pytest.fixture
def registered(here):
    (here / "layers.py").write_text(LAYERS)
    (here / "callbacks.py").write_text(CALLBACKS)
    objects = load_keras().saving.get_custom_objects()
    before = dict(objects)
    yield objects
    objects.clear()
    objects.update(before)


def train(here, step, loss, callback, status=0):
    node = {
        "apply": [{"Dense": 1}, step],
        "target": {"number": {"columns": "price", "scale": "standard"}},
        "loss": loss,
    }
    spec = write_project(here, one_output(node, train={"epochs": 5, "callbacks": [callback]}))
    return cli("train", spec, "--plugin", "layers.py", "--plugin", "callbacks.py", "--json", status=status)


def test_a_layer_and_a_loss_must_be_passed_again_but_a_callback_need_not(here, registered):
    result = train(here, "Doubled", {"Tilted": 3}, "Chatty")
    assert "one more" in result.stderr and json.loads(result.stdout)["epochs"] == 5
    history = pd.read_csv("runs/flats/history.csv")
    assert history["even"].fillna(0).tolist() == [0, 2, 0, 4, 0] and "word" not in history
    del registered["Custom>Doubled"], registered["Custom>Tilted"], registered["Custom>Chatty"]
    refusal = cli("predict", "runs/flats", "flats.csv", status=1).stderr
    assert "uses `Doubled`, `Tilted` from a plugin" in refusal and "--plugin" in refusal
    # Keras cannot make this loss again from the model's file.
    answers, scores = (
        cli_json(it, "runs/flats", "flats.csv", "--plugin", "layers.py") for it in ("predict", "evaluate")
    )
    errors = pd.DataFrame(answers["predictions"])["y"] - flats()["price"]
    assert scores["test"]["y"]["loss"] == pytest.approx(3 * errors.abs().mean(), rel=1e-4)


def test_a_layer_that_would_be_saved_without_its_argument_is_refused_before_training(here, registered):
    (fault,) = json.loads(train(here, {"Forgetful": 2}, "mse", "Chatty", status=1).stdout)["diagnostics"]
    assert "Forgetful's `get_config` leaves out `factor`" in fault["message"] and not (here / "runs").exists()


def test_a_fault_in_training_is_placed_at_the_plugins_line(here, registered):
    (fault,) = json.loads(train(here, {"Forgetful": 1}, "mse", "Broken", status=1).stdout)["diagnostics"]
    assert (fault["code"], fault["message"], fault["file"]) == ("plugin-failed", "KeyError: 'lost'", "callbacks.py")
    assert CALLBACKS.splitlines()[fault["line"] - 1].strip() == 'logs["lost"]'
