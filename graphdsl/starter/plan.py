"""What `init` has decided about some data, before it is written as a spec."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from graphdsl.core.diagnostics import Diagnostic

Task = Literal["number", "category"]


@dataclass(frozen=True)
class Branch:
    """An input that needs layers of its own before it can join the rest."""

    kind: Literal["codes", "text", "image"]
    name: str
    read: dict[str, Any]
    shape: tuple[int, ...] | None = None


@dataclass
class Plan:
    rows: int
    target: str
    task: Task
    data: dict[str, Any]  # the spec's `data` section
    features: list[dict[str, Any]] = field(default_factory=list)  # what is joined into one flat input
    branches: list[Branch] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # columns, by the reason
    remarks: dict[str, str] = field(default_factory=dict)  # comments, by their key in `data`
    warnings: list[Diagnostic] = field(default_factory=list)

    @property
    def summary(self) -> str:
        kind = "a number" if self.task == "number" else "a class"
        lines = [f"Predicts `{self.target}`, {kind}, from {self.rows:,} rows."]
        lines += [f"Left out, {reason}: {', '.join(columns)}" for reason, columns in self.left_out.items()]
        return "\n".join(lines)
