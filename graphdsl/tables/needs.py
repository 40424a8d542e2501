"""Which columns a spec asks for. They settle a file's header and separator, and only they are kept."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from graphdsl.core.diagnostics import DataError, Diagnostic, Place, tidied
from graphdsl.core.feature import Feature
from graphdsl.tables.names import Names

TEMPLATE_FIELD = re.compile(r"\{([^{}]+)\}")
ROW_FIELD = "row"


@dataclass(frozen=True)
class Need:
    column: str  # or a range, `a..b`
    place: Place = None
    optional: bool = False  # such as a target, in rows to predict


EVERY_COLUMN = Need("\0every column", optional=True)


def template_columns(*templates: str) -> tuple[str, ...]:
    fields = (field for template in templates for field in TEMPLATE_FIELD.findall(template))
    return tuple(field for field in dict.fromkeys(fields) if field != ROW_FIELD)


def needs_of(feature: Feature) -> list[Need]:
    named = {
        "columns": getattr(feature, "columns", ()),
        "column": filter(None, [getattr(feature, "column", None)]),
        "path": template_columns(getattr(feature, "path", None) or ""),
        "grid": template_columns(*chain(*getattr(feature, "grid", None) or ())),
    }
    return [Need(column, feature.origin.at(argument)) for argument, columns in named.items() for column in columns]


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
