import numpy as np
import pytest

from graphdsl.engine import Arrays, inference
from graphdsl.engine.inference import Predictor
from graphdsl.engine.libraries import keras
from graphdsl.engine.trainer import Trainer
from tests.engine.models import layers, regression, table

X, Y = table(rows=70)


@pytest.fixture(scope="module")
def model():
    return regression(layers.BatchNormalization(), layers.Dropout(0.5), metrics=["mae"])


def test_rows_of_unequal_number_are_refused(model):
    with pytest.raises(ValueError, match=r"same number of rows.*\[3, 70\]"):
        Trainer(model, Arrays((X, Y[:3])))


def test_predictions_are_keras_for_any_number_of_rows(model, monkeypatch):
    monkeypatch.setattr(inference, "_NUMBERS_PER_BATCH", 1)
    predict, expected = Predictor(model), model.predict(X, verbose=0)
    for rows in 1, 1, 70, 0:
        np.testing.assert_allclose(predict(X[:rows]), expected[:rows], atol=1e-6)


def test_a_predictor_encodes_and_decodes(model):
    predict = Predictor(model, lambda batch: keras.ops.one_hot(batch["id"], 4), lambda y: {"cents": y * 100})
    ids = np.arange(70) % 4
    expected = model.predict(np.eye(4)[ids], verbose=0) * 100
    np.testing.assert_allclose(predict({"id": ids})["cents"], expected, atol=1e-4)
