"""One process of a data-parallel run: `python -m tests.engine.worker FOLDER INDEX DEVICES [EPOCH_TO_DIE_IN]`."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from graphdsl.engine import Arrays
from graphdsl.engine.libraries import keras
from graphdsl.engine.parallel import Cluster, WorkerLost
from graphdsl.engine.trainer import Trainer
from tests.engine.models import layers, regression, seeded, table

EPOCHS = 4
# Batches of 7 rows split unevenly between two, and the last batch, of one row, leaves one of them nothing.
TRAINING, VALIDATION = Arrays(table(rows=22)), Arrays(table(rows=8, seed=1))


def make_trainer(cluster):
    def build():
        hidden = layers.BatchNormalization(), layers.Dense(3, "tanh", kernel_regularizer="l2")
        return regression(*hidden, optimizer=keras.optimizers.SGD(0.05, momentum=0.9), metrics=["mae"])

    with cluster.scope():
        model = seeded(build)
    return Trainer(model, TRAINING, VALIDATION, batch_size=7, cluster=cluster)


def outcome(trainer):
    return {
        "history": trainer.model.history.history,
        "weights": np.concatenate([weight.ravel() for weight in trainer.model.get_weights()]).tolist(),
    }


def main(folder, index, devices, dying_epoch=None):
    cluster = Cluster.find(int(devices))
    trainer, checkpoint = make_trainer(cluster), Path(folder, "checkpoint.npz")
    if checkpoint.exists():
        trainer.restore(np.load(checkpoint))

    def on_progress(progress):
        if cluster.is_chief and dying_epoch and progress.step:
            np.savez(checkpoint, **trainer.snapshot())
        if not cluster.is_chief and str(progress.epoch) == dying_epoch:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        trainer.train(EPOCHS, on_progress)
    except WorkerLost as error:
        sys.exit(str(error))
    Path(folder, f"{index}.json").write_text(json.dumps(outcome(trainer) | {"chief": cluster.is_chief}))


if __name__ == "__main__":
    main(*sys.argv[1:])
