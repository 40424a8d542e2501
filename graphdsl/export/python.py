"""A spec, or a run's, as a module of plain Keras."""

from __future__ import annotations

from pathlib import Path

from graphdsl.check import check
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.language import read_spec


def fitted_source(spec: Path, preprocessor: Preprocessor) -> str:
    """With the sizes that the features found, so that no data is read."""
    from graphdsl.codegen import python_source

    checked = check(read_spec(spec), preprocessor.sizes()).raise_on_error()
    return python_source(checked.definition, checked.analysis.sizes)
