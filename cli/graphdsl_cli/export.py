"""`graphdsl export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphdsl.core.diagnostics import Span, SpecError, error
from graphdsl.core.graph import Yaml
from graphdsl.core.writing import write_source
from graphdsl.export.formats import format_of
from graphdsl.language import bundled_specs
from graphdsl.runs import folder
from graphdsl.spec import load
from graphdsl_cli.console import Outcome, data_option, force_option, reports, set_option

if TYPE_CHECKING:
    from graphdsl.export.exporting import Export

_MOST_SHOWN = 20


@click.command("export", short_help="Write ONNX, TFLite, a SavedModel or plain Keras code.")
@click.argument("source", metavar="SPEC|RUN")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A .py, .onnx or .tflite file, or a folder for a SavedModel.",
)
@data_option
@set_option
@force_option
@reports
def command(source: str, output: Path, data: Path | None, overrides: dict[str, Yaml], force: bool) -> Outcome:
    """Write a run as ONNX, TFLite or a SavedModel, or a spec or a run as plain Keras code."""
    path, as_python = Path(source), output.suffix.lower() == ".py"
    is_spec = not folder.is_run(path) and (
        path.is_file() or source in bundled_specs() or (as_python and not path.is_dir())
    )
    if is_spec and as_python:
        spec = load(source, overrides)
        write_source(output, spec.to_python(data), force)
        return Outcome(f"wrote {output}", {"path": str(output)}, spec.diagnostics)
    if is_spec and not folder.is_run(path.parent):
        format_of(output)
        hint = f"run `graphdsl train {source}`, and export the run that it writes; a spec exports only as .py"
        raise SpecError(error("needs-run", f"`{source}` is a spec, which has no trained weights", Span(source), hint))
    if data or overrides:
        raise click.UsageError("--data and --set apply to a spec; a run is exported as it was trained")
    return _run_as_python(path, output, force) if as_python else _run_as_model(path, output)


def _run_as_python(run: Path, output: Path, force: bool) -> Outcome:
    from graphdsl.runs.run import read_run

    read_run(run).export(output, force=force)
    text = f"wrote {output}\nit builds the model afresh; the trained one is {run / folder.MODEL}"
    return Outcome(text, {"path": str(output)})


def _run_as_model(path: Path, output: Path) -> Outcome:
    from graphdsl.runs.run import read_run

    run = read_run(path)
    format_of(output)  # before the seconds that TensorFlow takes to load
    from graphdsl.export.exporting import export

    written = export(run.model, run.preprocessor, run.definition.data.derive, output)
    fields = {"path": str(output), "description": str(written.description_path)}
    return Outcome(_summary(written), fields, written.diagnostics)


def _summary(written: Export) -> str:
    lines = []
    for side in ("inputs", "outputs"):
        tensors = list(written.description[side].items())
        width = max(len(name) for name, _ in tensors[:_MOST_SHOWN])
        lines.append(side)
        for name, tensor in tensors[:_MOST_SHOWN]:
            shape = ", ".join(["rows", *(str(size or "any") for size in tensor["shape"][1:])])
            lines.append(f"  {name:<{width}}  {tensor['dtype']:<7}  ({shape})")
        if len(tensors) > _MOST_SHOWN:
            lines.append(f"  and {len(tensors) - _MOST_SHOWN:,} more")
    lines.append(f"{written.format.runtime} answers as `predict` does on {written.rows_checked} made-up rows")
    return "\n".join([*lines, f"wrote {written.path} and {written.description_path}"])
