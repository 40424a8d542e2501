"""`graphdsl init`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphdsl_cli.console import Outcome, force_option, reports

if TYPE_CHECKING:
    from graphdsl.starter.plan import Task


@click.command("init", short_help="Write a starter spec for a table or for class folders.")
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--target", metavar="COLUMN", help="The column to predict: its name, its number from 1, or `last`.")
@click.option(
    "--as", "task", type=click.Choice(["number", "category"]), help="What the target is, if its values mislead."
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="By default, NAME.yaml.")
@force_option
@reports
def command(data: Path, target: str | None, task: Task | None, output: Path | None, force: bool) -> Outcome:
    """Write a starter spec for a table, or for a folder that has a folder for each class."""
    from graphdsl.starter import write_starter

    starter = write_starter(data, target, output, task, force)
    text = f"{starter.summary}\nWrote {starter.path}. Next: graphdsl train {shlex.quote(str(starter.path))}"
    return Outcome(text, {"path": str(starter.path)}, starter.diagnostics)
