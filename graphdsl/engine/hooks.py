"""How closely a run's callbacks need to follow it."""

import enum
from collections.abc import Iterable
from typing import Any

from graphdsl.engine.libraries import keras

_BATCH_HOOKS = [f"on_{phase}batch_{edge}" for phase in ("", "train_", "test_") for edge in ("begin", "end")]
_stock = keras.callbacks


class Attention(enum.IntEnum):
    LOGS = enum.auto()
    """Reads each epoch's logs, and may do so after later epochs have run."""
    VERDICTS = enum.auto()
    """The same, but may stop the run, change the learning rate or ask for the weights."""
    EPOCHS = enum.auto()
    """May do anything to the model between epochs."""
    PASSES = enum.auto()
    """Also acts between training and validation."""
    BATCHES = enum.auto()


def attention_needed(callbacks: Iterable[Any]) -> Attention:
    return max(map(_attention, callbacks), default=Attention.LOGS)


def _attention(callback: Any) -> Attention:
    # Exact types: a subclass may do anything.
    kind = type(callback)
    if kind in (_stock.History, _stock.CSVLogger, _stock.ProgbarLogger):
        return Attention.LOGS
    # TerminateOnNaN may look late, since the running mean of the loss stays NaN for the rest of its epoch.
    if kind in (_stock.EarlyStopping, _stock.ReduceLROnPlateau, _stock.TerminateOnNaN):
        return Attention.VERDICTS
    if kind in (_stock.ModelCheckpoint, _stock.BackupAndRestore) and callback.save_freq == "epoch":
        return Attention.EPOCHS
    if kind is _stock.TensorBoard and callback.update_freq == "epoch" and not callback._should_trace:
        return Attention.PASSES
    if _overrides(callback, _BATCH_HOOKS):
        return Attention.BATCHES
    return Attention.PASSES if _overrides(callback, ["on_test_begin", "on_test_end"]) else Attention.EPOCHS


def _overrides(callback: Any, hooks: list[str]) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(_stock.Callback, hook) for hook in hooks
    )
