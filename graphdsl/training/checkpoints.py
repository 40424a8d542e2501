"""Where an unfinished run stands, saved by the clock so that short epochs pay nothing for it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from graphdsl.core.writing import replacing
from graphdsl.runs.folder import CHECKPOINT, reading
from graphdsl.scoring.summary import Scores
from graphdsl.training.history import StageLogs

_LEAST_SECONDS_APART = 5.0
_MOST_SHARE_OF_TIME = 0.02
_POSITION = "position"


class Trained(TypedDict):
    """How a finished model was trained."""

    stages: list[StageLogs]
    kept_epoch: int | None


@dataclass
class Checkpoint:
    """A run trains its model and then each fold's, every one of them stage by stage."""

    model: Trained | None = None  # the run's own, once it is finished and saved
    folds: list[Scores] = field(default_factory=list)  # of the finished folds
    fold_baselines: dict[str, list[Scores]] = field(default_factory=dict)  # of the naive forecasts on those, by name
    stages: list[StageLogs] = field(default_factory=list)  # the finished stages of the model in training
    seconds: float = 0.0  # spent so far
    snapshot: Mapping[str, np.ndarray] = field(default_factory=dict)  # the trainer's, in the stage after those


def read_checkpoint(run: Path) -> Checkpoint:
    """A run that stopped before its first checkpoint starts from the beginning."""
    if not (run / CHECKPOINT).exists():
        return Checkpoint()
    with reading(run / CHECKPOINT) as file, np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
        return Checkpoint(**json.loads(arrays.pop(_POSITION).tobytes()), snapshot=arrays)


class CheckpointWriter:
    def __init__(self, run: Path) -> None:
        self._path = run / CHECKPOINT
        self._due = time.monotonic() + _LEAST_SECONDS_APART

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, checkpoint: Checkpoint) -> None:
        started = time.monotonic()
        position = json.dumps({name: value for name, value in vars(checkpoint).items() if name != "snapshot"})
        arrays: dict[str, Any] = {_POSITION: np.frombuffer(position.encode(), np.uint8), **checkpoint.snapshot}
        with replacing(self._path) as draft:
            np.savez(draft, allow_pickle=False, **arrays)
        ended = time.monotonic()
        self._due = ended + max(_LEAST_SECONDS_APART, (ended - started) / _MOST_SHARE_OF_TIME)
