import os
import subprocess
import sys

SCRIPT = """
import gc, sys
from graphdsl.engine.startup import load_keras, preload_keras

preload_keras()
print("the user's own", file=sys.stderr)
import scipy.sparse
assert scipy.sparse.issparse(scipy.sparse.eye(2))
keras = load_keras()
assert gc.isenabled()
assert not {"pandas", "sklearn", "scipy.signal", "matplotlib", "requests"} & set(sys.modules)

import tensorflow as tf
from tensorflow.keras.layers import Dense
assert Dense is keras.layers.Dense is tf.keras.layers.Dense
tf.function(lambda x: x * 2, jit_compile=True)(tf.ones(2))

import pandas, sklearn.base
model = keras.Sequential([keras.Input((1,)), Dense(1)])
assert model.predict(pandas.DataFrame({"a": [1.0, 2.0]}), verbose=0).shape == (2, 1)
assert issubclass(keras.wrappers.SKLearnClassifier, sklearn.base.BaseEstimator)
model.summary()
"""


def test_keras_loads_in_silence_without_extras_that_still_work_later():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=environment)
    assert process.stderr == "the user's own\n"
    assert "Total params: 2" in process.stdout
