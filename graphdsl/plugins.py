"""Run the Python files that a user names with `--plugin`: the only way that their code is loaded."""

from __future__ import annotations

import runpy
import traceback
from collections.abc import Iterable
from pathlib import Path

from graphdsl.diagnostics import Span, SpecError, error
from graphdsl.engine.startup import load_keras


def load_plugins(paths: Iterable[Path]) -> None:
    load_keras()
    for path in paths:
        try:
            runpy.run_path(str(path), run_name=path.stem)
        except Exception as fault:
            lines = [frame.lineno for frame in traceback.extract_tb(fault.__traceback__) if frame.filename == str(path)]
            place = Span(str(path), lines[-1] if lines else getattr(fault, "lineno", None))
            raise SpecError(error("plugin-failed", f"{type(fault).__name__}: {fault}", place)) from fault
