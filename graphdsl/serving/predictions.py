"""A model's answers as named columns, a row out for each row in."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from graphdsl.core.diagnostics import Diagnostic
    from graphdsl.datasets.counts import Count


@dataclass(frozen=True)
class Predictions:
    columns: Mapping[str, np.ndarray]  # a column's cells may be arrays
    # Outputs that have no column of their own name, only `output.part` for each of these parts.
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pictures: Sequence[str] = ()  # the columns whose cells are pixels
    probabilities: Container[str] = ()  # the columns that hold them
    counts: Sequence[Count] = ()  # what was filled or unseen in these rows
    diagnostics: Sequence[Diagnostic] = ()  # warnings of the lines of a file that were not taken as rows

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = {name: list(cells) if cells.ndim > 1 else cells for name, cells in self.columns.items()}
        return pd.DataFrame(columns, copy=False)
