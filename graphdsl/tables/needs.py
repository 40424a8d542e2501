"""Which columns a spec asks for. They determine a file's header and separator, and only they are kept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from graphdsl.core.diagnostics import DataError, Diagnostic, Place, tidied
from graphdsl.core.feature import Feature
from graphdsl.tables.names import Names


@dataclass(frozen=True)
class Need:
    column: str  # or a range, `a..b`
    place: Place = None
    optional: bool = False  # such as a target, in rows to predict


EVERY_COLUMN = Need("\0every column", optional=True)


def needs_of(feature: Feature) -> list[Need]:
    return [Need(column, feature.origin.at(option)) for option, column in feature.needs()]


def needed_indices(names: Names, needs: Iterable[Need]) -> list[int]:
    """Where the needed columns are, in the source's order. Every missing one is reported at once."""
    indices: set[int] = set()
    faults: list[Diagnostic] = []
    for need in needs:
        if need == EVERY_COLUMN:
            indices.update(index for index, name in enumerate(names.all) if name)
        elif not need.optional or names.covers(need.column):
            try:
                indices.update(names.indices(need.column, need.place))
            except DataError as fault:
                faults += fault.diagnostics
    if faults:
        raise DataError(*tidied(faults))
    return sorted(indices)
