"""The values that a search may try, and the spec as each choice of them makes it."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphdsl.core.config import Definition, Range, TuneConfig
from graphdsl.core.diagnostics import SpecError
from graphdsl.language import read_spec

# A number from each range, and a choice as its JSON text: a study can hold neither lists nor mappings.
Point = Mapping[str, Any]
Values = dict[str, object]  # by path, as `--set` would give them


class Space:
    """A path that was also given to `--set` keeps that value in every trial."""

    def __init__(self, base: Definition, settings: TuneConfig) -> None:
        self.base, self.settings = base, settings
        given = {path: (base.overrides[path],) for path in settings.space if path in base.overrides}
        self.axes: dict[str, Range | dict[str, object]] = {
            path: axis
            if isinstance(axis, Range)
            else {json.dumps(choice, ensure_ascii=False): choice for choice in axis}
            for path, axis in {**settings.space, **given}.items()
        }

    @property
    def grid(self) -> dict[str, Sequence[object]] | None:
        """The values of each axis, or None if any is continuous."""
        grid: dict[str, Sequence[object]] = {}
        for path, axis in self.axes.items():
            if not isinstance(axis, Range):
                grid[path] = list(axis)
            elif axis.integer:
                grid[path] = range(int(axis.low), int(axis.high) + 1)
            elif axis.low == axis.high:
                grid[path] = [axis.low]
            else:
                return None
        return grid

    def at_most(self, trials: int) -> int:
        """No point is tried twice, so a small grid needs fewer trials than were asked for."""
        return trials if (grid := self.grid) is None else min(trials, math.prod(map(len, grid.values())))

    def values_at(self, point: Point) -> Values:
        return {path: point[path] if isinstance(axis, Range) else axis[point[path]] for path, axis in self.axes.items()}

    def extremes(self) -> Iterator[tuple[str, object]]:
        """Each choice, and both ends of each range, with its path."""
        for path, axis in self.axes.items():
            for value in (axis.low, axis.high) if isinstance(axis, Range) else axis.values():
                yield path, value

    def spec_with(self, values: Values) -> Definition:
        source, overrides = self._source()
        return read_spec(source, {path: value for path, value in overrides.items() if path not in values} | values)

    def _source(self) -> tuple[Path | Mapping[str, object], Mapping[str, object]]:
        """The file, so that messages have places; or, once it is edited or gone, the spec as it was first read."""
        base = self.base
        with contextlib.suppress(SpecError, OSError):
            if read_spec(base.source, base.overrides).document == base.document:
                return base.source, base.overrides
        data = {**(base.document.get("data") or {}), "folder": str(base.data.base)}
        return {"name": base.name, **base.document, "data": data}, {}


def shown(value: object) -> str:
    """A value on one line, in a form that `--set` takes."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shown_briefly(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else shown(value)


def described(values: Mapping[str, object]) -> str:
    return "  ".join(f"{path}={shown_briefly(value)}" for path, value in values.items())
