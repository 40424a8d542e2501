"""`graphdsl schema`."""

import json
from pathlib import Path

import click

from graphdsl.core.writing import write_text
from graphdsl.editor_schema import editor_schema
from graphdsl_cli.console import Outcome, reports


@click.command("schema")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write it here, not to the screen."
)
@reports
def command(output: Path | None) -> Outcome:
    """Print the JSON Schema of a spec, for editors."""
    if output and output.suffix.lower() != ".json":  # so that a slip cannot overwrite a spec
        raise click.BadParameter(f"`{output}` must end in .json", param_hint="-o")
    schema = editor_schema()
    text = json.dumps(schema, indent=1)
    if output is None:
        return Outcome(text, schema)
    write_text(output, text + "\n")
    return Outcome(f"wrote {output}", {"path": str(output)})
