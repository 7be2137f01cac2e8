"""The command line. It only parses arguments, and imports what a command needs when that command runs."""

import gc
import io
import sys

import typer

from shadowserve.cli import bundles, common, evaluating, logged, probing, serving, storage, watching
from shadowserve.cli.starting import prepare_arrow
from shadowserve.errors import ShadowserveError

app = typer.Typer(
    help="Serve a model with its training normalization, shadow it with challengers, and learn what to promote.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (serving, bundles, logged, evaluating, probing, watching, storage):
    app.add_typer(group.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("shadowserve"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    project: common.ProjectOption = None,
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Print the version."),
) -> None:
    common.default_project = project
    prepare_arrow(context.invoked_subcommand)


def main() -> None:
    # Nearly all that a short command allocates is imported code, which the collector would search in vain.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a character of the user's
    try:
        app(prog_name="shadowserve")
    except (ShadowserveError, OSError) as error:
        from shadowserve.report.terminal import safe

        print(f"Error: {safe(error)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
