"""`graphdsl build`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from graphdsl.check import buildable, check
from graphdsl.export.destination import drafting
from graphdsl.language import read_spec
from graphdsl.spec import build
from graphdsl_cli.console import Outcome, data_option, reports, set_option
from graphdsl_cli.summary import summary


@click.command("build")
@click.argument("spec")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the model, as .keras.")
@click.option(
    "--weights",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Load the weights of a saved Keras model.",
)
@data_option
@set_option
@reports
def command(
    spec: str, output: Path | None, weights: Path | None, data: Path | None, overrides: dict[str, Any]
) -> Outcome:
    """Compile a spec to a Keras model, and print a summary."""
    if output and output.suffix != ".keras":
        raise click.BadParameter("the name must end in .keras; `graphdsl export` writes other formats", param_hint="-o")
    checked = buildable(check(read_spec(spec, overrides)), data)
    built = build(checked, weights)
    text = summary(built)
    fields = {
        "parameters": built.model.count_params(),
        "inputs": {node.name: built.model.input[node.name].shape[1:] for node in built.graph.inputs},
        "outputs": {node.name: built.model.output[node.name].shape[1:] for node in built.graph.outputs},
    }
    if output:
        from graphdsl.compiler.keras_state import deep_graphs

        with deep_graphs(), drafting(output) as draft:
            built.model.save(draft)
        text, fields["path"] = f"{text}\nwrote {output}", str(output)
    return Outcome(text, fields, checked.diagnostics)
