"""`fit(model, ...)`: `model.fit(...)` on the engine."""

import random
from typing import Any

import numpy as np

from graphdsl.engine.hooks import Attention
from graphdsl.engine.libraries import keras, tf
from graphdsl.engine.meter import Logs
from graphdsl.engine.sources import Arrays, Source, Stream
from graphdsl.engine.steps import tensors_of
from graphdsl.engine.trainer import Trainer


def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Any = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: dict[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] = 1,
) -> Any:
    """Train a compiled Keras model as `model.fit` does, only quicker, and return its `History`.

    Where the engine cannot help, this calls `model.fit` itself.
    """
    arguments = {name: value for name, value in locals().items() if name != "model"}
    trainer = _trainer(model, arguments) if _suits_engine(model, arguments) else None
    return trainer.train(epochs) if trainer else model.fit(**arguments)


def _suits_engine(model: Any, arguments: dict[str, Any]) -> bool:
    return (
        keras.backend.backend() == "tensorflow"
        and model.compiled
        and not (model.run_eagerly or tf.config.functions_run_eagerly() or keras.config.max_epochs())
        and model.distribute_strategy.num_replicas_in_sync == 1
        and all(getattr(type(model), name) is getattr(keras.Model, name) for name in ("fit", "evaluate"))
        and arguments["steps_per_epoch"] is None
        and arguments["validation_steps"] is None
        and arguments["shuffle"] in (True, False)
        and not isinstance(arguments["callbacks"], keras.callbacks.CallbackList)
    )


def _trainer(model: Any, arguments: dict[str, Any]) -> Trainer | None:
    try:
        return _KerasFit(model, *_sources(arguments), arguments)
    except Exception:
        # Nothing has been trained yet. `model.fit` either copes, or gives the error that its user knows.
        return None


def _sources(arguments: dict[str, Any]) -> tuple[Source, Source | None]:
    from keras.src.trainers.data_adapters.array_slicing import train_validation_split

    training = arguments["x"], arguments["y"], arguments["sample_weight"]
    validation = arguments["validation_data"]
    if arguments["validation_split"] and validation is None:
        training, validation = train_validation_split(training, arguments["validation_split"])
    return (
        _source(training, arguments["class_weight"]),
        None if validation is None else _source(validation, class_weight=None),
    )


def _source(data: Any, class_weight: Any) -> Source:
    """Keras' own adapters check the arguments, turn class weights into sample weights, and settle the dtypes."""
    from keras.src.trainers import data_adapters

    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    adapter = data_adapters.get_data_adapter(x, y, sample_weight, class_weight=class_weight)
    if isinstance(adapter, data_adapters.ArrayDataAdapter):
        columns = data_adapters.array_slicing.convert_to_sliceable(adapter._inputs, target_backend="tensorflow")
        if all(isinstance(column, np.ndarray | tf.Tensor) for column in tensors_of(columns)):
            return Arrays(columns)
    if isinstance(x, tf.data.Dataset):
        dataset = adapter.get_tf_dataset()
        if all(isinstance(spec, tf.TensorSpec) for spec in keras.tree.flatten(dataset.element_spec)):
            return Stream(lambda epoch: dataset, rows=None)
    raise TypeError("The engine reads only dense arrays, and datasets of them")


class _KerasFit(Trainer):
    """Where `model.fit` differs from a run: it prints, may skip validation, and goes on after a NaN."""

    def __init__(self, model: Any, training: Source, validation: Source | None, arguments: dict[str, Any]) -> None:
        callbacks = keras.tree.flatten(arguments["callbacks"] or [])
        self._verbose, self._frequency = arguments["verbose"], arguments["validation_freq"]
        if self._verbose != 0 and not any(isinstance(each, keras.callbacks.ProgbarLogger) for each in callbacks):
            callbacks.append(keras.callbacks.ProgbarLogger())
        super().__init__(
            model,
            training,
            validation,
            batch_size=arguments["batch_size"] or 32,
            validation_batch_size=arguments["validation_batch_size"],
            # `keras.utils.set_random_seed` seeds this generator.
            seed=random.getrandbits(32) if arguments["shuffle"] else None,
            callbacks=callbacks,
        )
        self.epoch = arguments["initial_epoch"]
        if self._frequency != 1:
            self._attention = max(self._attention, Attention.PASSES)

    def _callback_params(self, epochs: int) -> dict[str, Any]:
        return super()._callback_params(epochs) | {"verbose": self._verbose}

    def _validates(self, epoch: int) -> bool:
        return super()._validates(epoch) and self.model._should_eval(epoch, self._frequency)

    def _on_non_finite_loss(self, logs: Logs) -> None:
        pass
