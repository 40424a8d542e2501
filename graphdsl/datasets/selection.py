"""Which rows of each split a model can use, which targets each of them has, and how much it weighs."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from graphdsl.core.diagnostics import DataError, error
from graphdsl.datasets.column_store import ColumnStore
from graphdsl.datasets.counts import Tally, What
from graphdsl.features.inputs import key_of
from graphdsl.features.kinds.window import WindowEncoder

_HEAVIEST = float(np.finfo(np.float32).max)


class Selection:
    """The usable rows of some splits. A row is usable if its inputs are whole and it has at least one target."""

    def __init__(self, store: ColumnStore, tally: Tally) -> None:
        self.store = store
        self.rows: dict[str, np.ndarray] = {}  # by the split's name
        self._tally = tally
        self._lacking = {key: mask.copy() for key, mask in store.lacking.items()}

    def add(self, name: str, indices: np.ndarray) -> None:
        """Take the usable rows of one split. A target's window must lie wholly within the split."""
        store = self.store
        self.rows[name] = indices[store.complete[indices]] if store.keeps_all else indices
        if not (windows := store.windows):
            return
        inside = np.zeros(len(store.rows), bool)
        inside[indices] = True
        time = store.config.time or ""
        for key, encoder in store.encoders.items():
            if not encoder.offsets:
                continue
            if key not in store.targets:  # an input holds only the past, or what is known in advance
                whole = windows.complete(encoder.offsets)[self.rows[name]]
                self._tally.add("no window", "", {time: ~whole})
                self.rows[name] = self.rows[name][whole]
                if encoder.on_gap("input") == "drop":
                    whole = windows.complete(encoder.offsets, store.known(key))[self.rows[name]]
                    self._tally.add("dropped", key, {self._columns(key): ~whole})
                    self.rows[name] = self.rows[name][whole]
                continue
            self.withhold(name, key, ~windows.complete(encoder.offsets, inside), "no window", time)
            needed = 1 if isinstance(encoder, WindowEncoder) and encoder.is_partial else len(encoder.offsets)
            self.withhold(name, key, windows.sums(store.known(key).astype(int), encoder.offsets) < needed, "no target")

    def withhold(self, name: str, key: str, lacking: np.ndarray, reason: What, column: str = "") -> None:
        """Take a target from the rows of one split that `lacking` marks, and leave out those that then have none."""
        rows = self.rows[name]
        self._lacking[key][rows] |= lacking[rows]
        untaught = self.store.without_targets([mask[rows] for mask in self._lacking.values()], len(rows))
        self._tally.add(reason, "" if column else key, {column or self._columns(key): untaught})
        self.rows[name] = rows[~untaught]

    def having(self, key: str, indices: np.ndarray) -> np.ndarray:
        """Those of these rows that have a value for this feature."""
        return indices[~self._lacking[key][indices]] if key in self._lacking else indices

    @property
    def all_rows(self) -> np.ndarray:
        return np.sort(np.concatenate(list(self.rows.values())))

    def missing_targets(self) -> dict[str, np.ndarray]:
        """For each target that some usable row lacks, a mask over all the store's rows. Counts them too."""
        used = np.concatenate(list(self.rows.values()))
        missing = {key: mask for key, mask in self._lacking.items() if mask[used].any()}
        for key, mask in missing.items():
            self._tally.add("one target", key, {self._columns(key): mask[used]})
        return missing

    def weights(self, missing: Container[str]) -> dict[str, np.ndarray]:
        """For each output that needs them, a weight for all the store's rows: 0 where the target is missing."""
        found = {}
        for node, column in self.store.outputs.items():
            key = key_of(node, 0)
            if column or key in missing:
                given = self.store.sample_weights[node] if column else np.ones(len(self.store.rows))
                found[node] = weights = np.zeros(len(given), np.float32)
                for name, indices in self.rows.items():
                    rows = self.having(key, indices)
                    weights[rows] = self._checked(given, rows, name, column) if column else 1
        return found

    def _checked(self, given: np.ndarray, indices: np.ndarray, split: str, column: str) -> np.ndarray:
        rows, weights = self.store.rows, given[indices]
        if (wrong := ~((weights >= 0) & (weights <= _HEAVIEST))).any():
            index = int(indices[np.argmax(wrong)])
            what = "this row has no weight" if np.isnan(given[index]) else f"{given[index]:g} cannot be a weight"
            hint = "a `sample_weight` is a number from 0 up; mend it with `derive`, or leave the row out with `where`"
            raise DataError(rows.fault("bad-weight", what, index, column, hint))
        if len(indices) and not weights.astype(np.float32).any():
            message = f"all {len(indices):,} {split} rows have the weight 0 in `{column}`, so none of them counts"
            hint = "leave such rows out with `where`, so that each split gets rows that count"
            raise DataError(error("bad-weight", message, rows.span(int(indices[0]), column), hint))
        return weights

    def _columns(self, key: str) -> str:
        return ", ".join(self.store.encoders[key].columns)
