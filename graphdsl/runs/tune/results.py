"""What a search leaves in its run: `search.json`, by which it is known again, and `trials.csv` for people."""

from __future__ import annotations

import csv
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphdsl.diagnostics import DataError, Span, SpecError, error, listing
from graphdsl.language.schema import SOURCES
from graphdsl.runs import folder
from graphdsl.runs.plan import Plan
from graphdsl.runs.prediction_files import as_inert_text
from graphdsl.runs.report.content import Trial
from graphdsl.runs.saved_spec import differences, portable_document
from graphdsl.runs.tune.space import shown
from graphdsl.runs.writing import write_text

_DIGITS_IN_NAME = 10
_WHERE_DATA_LIES = (*SOURCES, "folder", "download")  # the fingerprint speaks for these


@dataclass(frozen=True)
class Identity:
    """All that decides a search but its length. It holds no path, so workers on different machines agree on it."""

    spec: dict[str, Any]
    fingerprint: str
    folds: int | None
    pinned: list[str]  # paths of the space that `--set` fixed

    @classmethod
    def of(cls, base: Plan, folds: int | None) -> Identity:
        definition = base.definition
        assert definition.tune is not None
        spec = json.loads(json.dumps(portable_document(definition, None, Path())))
        spec["tune"] = {key: value for key, value in spec["tune"].items() if key not in ("trials", "folds")}
        spec["data"] = {key: value for key, value in spec["data"].items() if key not in _WHERE_DATA_LIES}
        spec.pop("description", None)
        pinned = [path for path in definition.tune.space if path in definition.overrides]
        return cls(spec, base.record.fingerprint, folds, pinned)

    @property
    def study_name(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{self.spec['name']}-{digest[:_DIGITS_IN_NAME]}"

    def refuse_changes(self, run: Path) -> None:
        earlier, place = read_identity(run), Span(str(run))
        if changed := differences(earlier.spec, self.spec) or sorted({*earlier.pinned} ^ {*self.pinned}):
            message = f"`{run}` was started from a spec that differs from this one in {listing(changed)}"
            hint = "give the same spec and --set values, or start a new search in another folder"
            raise SpecError(error("cannot-resume", message, place, hint))
        if earlier.fingerprint != self.fingerprint:
            hint = "give the same data, or start a new search in another folder"
            raise DataError(error("data-changed", f"the data has changed since `{run}` was started", place, hint))
        if earlier.folds != self.folds:
            option = f"{earlier.folds} folds" if earlier.folds else "no folds"
            raise SpecError(
                error("cannot-resume", f"`{run}` was started with {option}", place, "give the same options")
            )


def read_identity(run: Path) -> Identity:
    with folder.reading(run / folder.SEARCH) as file:
        saved = json.loads(file.read_bytes())
        return Identity(**{field.name: saved[field.name] for field in fields(Identity)})


def table_of(trials: Sequence[Trial], metric: str) -> list[dict[str, Any]]:
    return [
        {
            "trial": it.number,
            "state": it.state,
            metric: it.value,
            **it.parameters,
            "seconds": it.seconds,
            "note": it.note,
        }
        for it in trials
    ]


def write_search(run: Path, identity: Identity, table: list[dict[str, Any]], best: Trial | None = None) -> None:
    saved = {"best": best and best.parameters, "trials": table, **asdict(identity)}
    write_text(run / folder.SEARCH, json.dumps(saved, indent=1) + "\n")
    if table:
        write_text(run / folder.TRIALS, as_csv(table))


def as_csv(table: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in [list(table[0]), *(list(row.values()) for row in table)]:
        cells = pa.array(["" if cell is None else shown(cell) for cell in row], pa.string())
        writer.writerow(as_inert_text(cells).to_pylist())
    return text.getvalue()
