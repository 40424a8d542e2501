"""The search of `specs/wide-deep.yaml` with Optuna and plain `model.fit`: `search.py DATA TRIALS`."""

import sys
from pathlib import Path

import keras
import optuna
import pandas as pd
from keras import layers
from script import hidden, standardised

EPOCHS = 20
JUDGED_EPOCHS = (4, 8, 16)


class Pruning(keras.callbacks.Callback):
    def __init__(self, trial):
        super().__init__()
        self.trial = trial

    def on_epoch_end(self, epoch, logs):
        if epoch + 1 in JUDGED_EPOCHS:
            self.trial.report(logs["val_loss"], epoch + 1)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def trained(train, validation, width, depth, rate, callbacks=()):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    wide, deep = keras.Input([5]), keras.Input([6])
    model = keras.Model([wide, deep], layers.Dense(1)(layers.concatenate([wide, hidden(deep, *[width] * depth)])))
    model.compile(keras.optimizers.SGD(rate), "mse")
    callbacks = [keras.callbacks.TerminateOnNaN(), *callbacks]
    model.fit(*train, validation_data=validation, epochs=EPOCHS, callbacks=callbacks, verbose=0)
    return model


def search(data, trials):
    table = pd.read_csv(data / "california.csv").to_numpy()
    train, test, validation = (
        ([x[:, :5], x[:, 2:]], y) for x, y in standardised(table[:, :8], table[:, 8], 0.25, 0.25)
    )

    def objective(trial):
        width = trial.suggest_categorical("width", [15, 30, 60])
        depth = trial.suggest_int("depth", 1, 3)
        rate = trial.suggest_float("rate", 3e-4, 3e-2, log=True)
        return trained(train, validation, width, depth, rate, [Pruning(trial)]).history.history["val_loss"][-1]

    pruner = optuna.pruners.PercentilePruner(75.0, n_startup_trials=4, n_min_trials=3)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(objective, trials)
    winner = trained(train, validation, **study.best_params)
    print(winner.evaluate(*test, verbose=0))
    winner.save("plain.keras")


if __name__ == "__main__":
    search(Path(sys.argv[1]), int(sys.argv[2]))
