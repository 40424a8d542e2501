"""One rival of the `epochs` benchmark. It reads a request per line, and answers with the seconds of a steady epoch.

It runs under plain Keras on any backend, and imports graphdsl only when it is graphdsl's turn.
"""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np

IS_GRAPHDSL = sys.argv[1] == "graphdsl"
SECONDS_PER_MEASUREMENT = 0.25

if IS_GRAPHDSL:
    from graphdsl.engine.fit import fit
    from graphdsl.engine.libraries import keras
else:
    import keras

    fit = keras.Model.fit


@functools.lru_cache(maxsize=8)
def prepare(folder, steps_per_execution, jit_compile):
    """The model and `fit`'s arguments."""
    job = json.loads(Path(folder, "job.json").read_text())
    model = keras.saving.load_model(Path(folder, "model.keras"))
    if steps_per_execution:
        model.steps_per_execution, model.jit_compile = steps_per_execution, jit_compile
    columns = dict(np.load(Path(folder, "rows.npz")))

    def rows(part):
        return tuple({name: columns[name][part] for name in job[side]} for side in ("inputs", "outputs"))

    x, y = rows(slice(job["rows"]))
    arguments = {"x": x, "y": y, "batch_size": job["batch_size"], "verbose": 0, "callbacks": []}
    if job["validation"]:
        arguments["validation_data"] = rows(slice(job["rows"], None))
    if job["early_stopping"]:
        arguments["callbacks"] = [keras.callbacks.EarlyStopping(patience=10**9, restore_best_weights=True)]
    return model, arguments


def whole_call(model, arguments, epochs):
    start = time.perf_counter()
    fit(model, **arguments, epochs=epochs)
    return time.perf_counter() - start


def steady_epoch(model, arguments, epochs):
    """graphdsl is charged for its whole call, and Keras only for its epochs."""
    if IS_GRAPHDSL:
        return whole_call(model, arguments, epochs) / epochs
    times = []

    def note(*_, **__):
        times.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_epoch_begin=note, on_epoch_end=note)
    whole_call(model, arguments | {"callbacks": [*arguments["callbacks"], clock]}, epochs)
    return (times[-1] - times[0]) / epochs


def main():
    latest = {}
    for line in sys.stdin:
        *options, from_cold = json.loads(line)
        setting = tuple(options)
        if from_cold:
            seconds = whole_call(*prepare(*setting), epochs=from_cold)
        else:
            if setting not in latest:
                whole_call(*prepare(*setting), epochs=1)
            epochs = max(1, int(SECONDS_PER_MEASUREMENT / latest.get(setting, 1)))
            seconds = latest[setting] = steady_epoch(*prepare(*setting), epochs)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
