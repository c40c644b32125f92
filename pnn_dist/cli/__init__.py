"""The `pnn` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from pnn_dist.cli import fitting, production, studies, using
from pnn_dist.cli.common import Command, say
from pnn_dist.errors import InputError

app = typer.Typer(
    help="Learn which treatment or price to give each case from logged decisions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"pnn-dist {importlib.metadata.version('pnn-dist')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


for command in (
    fitting.check,
    fitting.demo,
    fitting.fit,
    using.prescribe,
    using.evaluate,
    using.explain,
    using.embed,
    production.submit,
    production.promote,
    production.serve,
    studies.rules,
    studies.experiment,
):
    app.command(cls=Command)(command)


def main() -> None:
    try:
        app(prog_name="pnn")
    except (InputError, OSError) as error:
        cause = getattr(error, "cause", error)  # Ray wraps what a task raised in its traceback
        say(f"Error: {cause}", error=True)
        sys.exit(2 if isinstance(error, InputError | PermissionError | FileNotFoundError | NotADirectoryError) else 1)
