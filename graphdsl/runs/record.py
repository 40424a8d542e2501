"""`run.json`: which format a run is in, how far it came, and what made it."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from importlib import metadata
from typing import Literal, get_args

FORMAT = 1

Status = Literal["training", "interrupted", "finished"]


def library_versions() -> dict[str, str]:
    packages = ("graphdsl", "keras", "tensorflow", "numpy")
    # A missing TensorFlow is reported where it is loaded.
    versions = {name: metadata.version(name) for name in packages if any(metadata.distributions(name=name))}
    return {"python": platform.python_version(), **versions}


@dataclass(frozen=True, kw_only=True)
class Record:
    format: int = FORMAT
    name: str
    status: Status = "training"
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    seed: int
    versions: dict[str, str] = field(default_factory=library_versions)
    fingerprint: str  # of the rows that were read
    plugins: list[str]  # the names that the spec takes from plugins
    folds: int | None
    first_weights: str | None  # the SHA-256 of the file given as `--weights`

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, values: dict[str, object]) -> Record:
        """Keys that a later release added to this format are passed over."""
        record = cls(**{key.name: values[key.name] for key in fields(cls)})  # type: ignore[arg-type]
        if record.status not in get_args(Status):
            raise ValueError(f"`{record.status}` is not a status")
        if not (isinstance(record.plugins, list) and all(isinstance(name, str) for name in record.plugins)):
            raise ValueError("`plugins` is not a list of names")
        return record
