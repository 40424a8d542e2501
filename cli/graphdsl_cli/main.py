"""The `graphdsl` program. Each command lives in a module of its name, imported only when it is needed."""

from __future__ import annotations

import gc
import importlib
import keyword
import os
from typing import Any

import click

COMMANDS = ("init", "check", "render", "build", "train", "tune", "evaluate", "predict", "export", "import", "schema")

# Imports and large specs make objects that all stay alive; at Python's default of 700, collecting doubles their time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            raise click.exceptions.NoSuchCommand(cmd_name, possibilities=COMMANDS, ctx=ctx)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        return importlib.import_module(f"graphdsl_cli.{module}").command

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as fault:
            if as_json:  # click goes on to tell people, on standard error
                from graphdsl.core.diagnostics import error
                from graphdsl_cli.console import Outcome

                click.echo(Outcome(diagnostics=[error("wrong-call", fault.format_message())]).to_json())
            raise


@click.group("graphdsl", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphdsl")
def main() -> None:
    """Describe a neural network in YAML; check, draw, train and ship it with Keras.

    SPEC is a path, or the name of a bundled spec: try `graphdsl train iris`.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whichever the user's shell sets for other work
