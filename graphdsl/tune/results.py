"""What a search leaves in its run: `search.json`, which identifies it for resuming, and `trials.csv` for people."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from graphdsl.core.writing import write_text
from graphdsl.report.content import Search, Trial
from graphdsl.runs import folder
from graphdsl.runs.saved_spec import (
    WHERE_DATA_LIES,
    differences,
    other_options,
    portable_document,
    refuse_other_data,
    refuse_other_spec,
)
from graphdsl.serving.prediction_files import csv_text
from graphdsl.training.run_plan import Plan
from graphdsl.tune.space import shown

_DIGITS_IN_NAME = 10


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
        spec["data"] = {key: value for key, value in spec["data"].items() if key not in WHERE_DATA_LIES}
        spec.pop("description", None)
        pinned = [path for path in definition.tune.space if path in definition.overrides]
        return cls(spec, base.record.fingerprint, folds, pinned)

    @property
    def study_name(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{self.spec['name']}-{digest[:_DIGITS_IN_NAME]}"

    def refuse_changes(self, run: Path) -> None:
        earlier = read_identity(run)
        refuse_other_spec(run, differences(earlier.spec, self.spec) or sorted({*earlier.pinned} ^ {*self.pinned}))
        refuse_other_data(run, earlier.fingerprint, self.fingerprint)
        if earlier.folds != self.folds:
            raise other_options(run, f"{earlier.folds or 'no'} folds")


def read_identity(run: Path) -> Identity:
    with folder.reading(run / folder.SEARCH) as file:
        saved = json.loads(file.read_bytes())
        return Identity(**{field.name: saved[field.name] for field in fields(Identity)})


def table_of(search: Search) -> list[dict[str, object]]:
    return [
        {"trial": it.number, "state": it.state, search.metric: it.value, **it.parameters}
        | {"seconds": it.seconds, "note": it.note}
        for it in search.trials
    ]


def write_search(run: Path, identity: Identity, search: Search, best: Trial | None = None) -> None:
    """`best` is given once the search is over."""
    table = table_of(search)
    saved = {"best": best and best.parameters, "trials": table, **asdict(identity)}
    write_text(run / folder.SEARCH, json.dumps(saved, indent=1) + "\n")
    if table:
        columns = {name: ["" if row[name] is None else shown(row[name]) for row in table] for name in table[0]}
        write_text(run / folder.TRIALS, csv_text(columns))
