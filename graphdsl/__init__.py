"""Describe a neural network in YAML; check, draw, train and ship it with Keras."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphdsl.core.diagnostics import DataError, Diagnostic, GraphdslError, SpecError
    from graphdsl.core.losses import Loss
    from graphdsl.engine.fit import fit
    from graphdsl.runs.run import Run, open_run
    from graphdsl.scoring.summary import Metrics
    from graphdsl.spec import Spec, from_keras, load

__all__ = [
    "DataError",
    "Diagnostic",
    "GraphdslError",
    "Loss",
    "Metrics",
    "Run",
    "Spec",
    "SpecError",
    "fit",
    "from_keras",
    "load",
    "open_run",
]

# Each name is imported when it is first used, since Keras takes seconds and most commands do without it.
_MODULES = {
    **dict.fromkeys(("DataError", "Diagnostic", "GraphdslError", "SpecError"), "core.diagnostics"),
    **dict.fromkeys(("Spec", "from_keras", "load"), "spec"),
    **dict.fromkeys(("Run", "open_run"), "runs.run"),
    "Loss": "core.losses",
    "Metrics": "scoring.summary",
    "fit": "engine.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'graphdsl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphdsl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
