"""`window`: a feature at consecutive steps of a time series. `datasets/windows.py` finds the rows of those steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.feature import Role, option
from graphdsl.core.graph import Shape, Yaml
from graphdsl.core.losses import Labels
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, OnGap, RawValues
from graphdsl.features.cell_files import Reading
from graphdsl.features.kinds.per_step import PerStep, PerStepEncoder, step_slot

if TYPE_CHECKING:
    from graphdsl.tables.rows import Rows


class Window(PerStep):
    """Consecutive steps of a time series."""

    name = "window"
    is_window = True

    length: int = option("How many steps.", 1)
    ahead: int | None = option("How many steps on it starts. A target's default is 1; an input's ends now.", None)

    def for_role(self, role: Role) -> Self:
        if role == "target" and self.read:
            message, hint = "a window to predict holds numbers", "name them under `columns`"
            raise SpecError(error("bad-feature", message, self.origin.at("read"), hint))
        if role == "input" and self.ahead:
            raise SpecError(error("bad-value", "an input cannot look `ahead`", self.origin.at("ahead")))
        return super().for_role(role)

    def shape(self, role: Role, labels: Labels | None = None) -> Shape:
        return (self.width(role),) if role == "target" and self.length == 1 else (self.length, self.width(role))

    def encoder(self, slot: Slot, rows: Rows) -> Encoder:
        step, is_target = self.step.encoder(step_slot(slot), rows), slot.role == "target"
        ahead, is_flat = self.ahead or (1 if is_target else None), is_target and self.length == 1
        return WindowEncoder(columns=step.columns, step=step, length=self.length, ahead=ahead, is_flat=is_flat)


class WindowEncoder(PerStepEncoder):
    """Reads and learns from single rows. `parse` and `truth` take each window's rows, end to end."""

    kind = "window"
    has_vocabulary = True

    ahead: int | None = None
    is_flat: bool = False  # a target of one step has no axis of steps

    @property
    def per_column(self) -> bool:  # type: ignore[override]
        return self.step.per_column

    @property
    def offsets(self) -> range:
        return range(1 - self.length, 1) if self.ahead is None else range(self.ahead, self.ahead + self.length)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.step.shape if self.is_flat else super().shape

    def on_gap(self, role: str) -> OnGap:
        return self.step.on_gap(role)

    def gaps(self, rows: Rows) -> Masks:
        return self.step.gaps(rows)

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        return self.step.read(rows, reading)

    def describe(self) -> dict[str, Yaml]:
        return super().describe() | {"steps": {"first": self.offsets[0], "last": self.offsets[-1]}}

    @classmethod
    def from_json(cls, state: dict[str, Yaml]) -> Self:
        if "step" not in state:  # a run of format 1 has the numbers' state beside the window's
            numbers = {key: value for key, value in state.items() if key not in ("length", "ahead")}
            own = {key: state.get(key) for key in ("columns", "length", "ahead")}
            state = own | {"step": numbers | {"kind": "number"}, "is_flat": "ahead" in state and own["length"] == 1}
        return super().from_json(state)
