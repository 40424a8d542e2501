"""Run the Python files that a user names with `--plugin`: the only way that their code is loaded."""

from __future__ import annotations

import runpy
import traceback
from collections.abc import Iterable
from pathlib import Path

from graphdsl.core.diagnostics import Diagnostic, Span, SpecError, error
from graphdsl.engine.libraries import load_keras


def load_plugins(paths: Iterable[Path]) -> None:
    load_keras()
    for path in paths:
        try:
            runpy.run_path(str(path), run_name=path.stem)
        except Exception as fault:
            unparsed = Span(str(path), getattr(fault, "lineno", None))
            raise SpecError(blame(fault, [path]) or _failure(fault, unparsed)) from fault


def blame(fault: BaseException, paths: Iterable[Path]) -> Diagnostic | None:
    """The fault at the last line of these plugins that it passed through, if it passed through any."""
    files = set(map(str, paths))
    frames = [frame for frame in traceback.extract_tb(fault.__traceback__) if frame.filename in files]
    return _failure(fault, Span(frames[-1].filename, frames[-1].lineno)) if frames else None


def _failure(fault: BaseException, place: Span) -> Diagnostic:
    return error("plugin-failed", f"{type(fault).__name__}: {fault}", place)
