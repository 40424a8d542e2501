"""Scores and predictions laid out for a terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphdsl.runs.progress import figure

if TYPE_CHECKING:
    from graphdsl.runs.predictions import Predictions
    from graphdsl.runs.run import Run

Scores = Mapping[str, Mapping[str, float | None]]

_MOST_ELEMENTS = 12


def aligned(rows: Sequence[Sequence[str]], left: int) -> str:
    """The first `left` columns are set flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def score_table(run: Run, columns: Mapping[str, Scores]) -> str:
    """A line for each output's loss and metrics, and a column for each set of scores."""
    lines = [(output, name) for output, scores in next(iter(columns.values())).items() for name in scores]
    losses = {output.name: getattr(output.loss, "name", output.loss) for output in run.definition.graph.outputs}
    rows = [["output", "score", *columns]]
    for output, name in lines:
        values = (scores.get(output, {}).get(name) for scores in columns.values())
        label = f"loss ({losses.get(output)})" if name == "loss" else name
        rows.append([output, label, *("" if value is None else figure(value) for value in values)])
    return aligned(rows, left=2)


def prediction_lines(chunk: Predictions, with_header: bool) -> str:
    """A lone row is set downwards, so that many classes fit on the screen."""
    columns = {
        name: [_cell(value, name in chunk.probabilities) for value in cells] for name, cells in chunk.columns.items()
    }
    if with_header and len(chunk) == 1:
        return aligned([[name, cells[0]] for name, cells in columns.items()], left=2)
    lines = aligned([list(columns), *zip(*columns.values(), strict=True)], left=0)
    return lines if with_header else lines.partition("\n")[2]


def _cell(value: Any, is_probability: bool = False) -> str:
    if getattr(value, "ndim", 0):
        if value.size > _MOST_ELEMENTS:
            return f"({' x '.join(map(str, value.shape))} values; write them with -o)"
        cells = [_cell(element) for element in value]
        return f"[{', '.join(cells)}]" if any(cells) else ""
    if value is None or value != value:
        return ""
    if getattr(value, "dtype", None) is not None and value.dtype.kind == "f":
        return f"{value:.4f}" if is_probability else f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    return " ".join(str(value).splitlines())
