"""Use the whole library, and print the state of the process before and after: `python -m tests.host_state`."""

import builtins
import csv
import gc
import json
import logging
import os
import random
import signal
import sys
import threading
import warnings


def interpreter():
    return {
        "import": repr(builtins.__import__),
        "collector": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "warnings": [repr(each) for each in warnings.filters],
        "recursion": sys.getrecursionlimit(),
        "environment": dict(os.environ),
        "signals": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
        "threads": [thread.name for thread in threading.enumerate()],
        "csv": csv.field_size_limit(),
        "path": [os.getcwd(), *sys.path],  # noqa: PTH109
    }


def everything():
    import keras
    import numpy as np
    import psutil
    import tensorflow as tf

    loggers = [logging.root, *(each for each in logging.root.manager.loggerDict.values() if hasattr(each, "level"))]
    return interpreter() | {
        "logging": {it.name: [it.level, it.disabled, len(it.handlers)] for it in loggers if it.level or it.disabled},
        "logging disabled": logging.root.manager.disable,
        "streams": [id(sys.stdout), id(sys.stderr), *(os.fstat(number).st_ino for number in range(3))],
        "files": [file.path for file in psutil.Process().open_files()],
        "keras": [keras.config.floatx(), keras.config.dtype_policy().name, tf.config.functions_run_eagerly()],
        "python draw": random.random(),
        "draws": [np.random.random(), float(keras.random.normal([])), float(tf.random.normal([]))],
        "names": [keras.layers.Dense(1).name, keras.metrics.R2Score(name=None).name],
    }


def use_the_library():
    from pathlib import Path

    import keras
    import pandas as pd
    from PIL import Image

    import graphdsl
    from tests.runs.examples import write_project
    from tests.tune.searches import RATES, search_of

    spec = graphdsl.load(write_project(Path(), search_of(RATES, trials=2)))
    spec.check(with_data=True)
    spec.to_python()
    graphdsl.from_keras(spec.build())
    spec.tune()
    run = graphdsl.open_run(spec.train().path)
    run.evaluate(), run.predict("flats.csv"), graphdsl.from_keras(run.path / "model.keras")
    run.export("model.onnx"), run.export("served")

    Image.new("RGB", (4, 4)).save("picture.png")
    steps = [{"Reshape": [4, 12]}, "Masking", {"LSTM": 1}]
    pictures = {
        "inputs": {"x": {"shape": [4, 4, 3], "read": {"image": "file"}}},
        "outputs": {"y": {"from": "x", "apply": steps, "target": {"number": "y"}, "loss": "mse"}},
    }
    table = pd.DataFrame({"file": "picture.png", "y": range(20)})
    graphdsl.load(pictures).check(table)
    graphdsl.load(pictures).build(table)
    assert isinstance(run.model, keras.Model)


def main(uses_library):
    """Other libraries change the process as they load, so that comes first."""
    import keras
    import onnxruntime  # noqa: F401
    import optuna  # noqa: F401
    import sklearn.metrics  # noqa: F401
    import sqlalchemy  # noqa: F401
    import tf2onnx  # noqa: F401

    keras.utils.set_random_seed(7)
    before = everything()
    if uses_library:
        use_the_library()
    print(json.dumps([before, everything()]))


if __name__ == "__main__":
    main(uses_library=sys.argv[1] == "use")
