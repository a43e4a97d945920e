"""The `insulens` command. Each subcommand imports its modules lazily, to keep startup fast."""

import logging
import sys
from typing import Annotated

import typer

from insulens import __version__
from insulens.cli import data, demo, detect, evaluate, experiments, inspect, models, serve, train
from insulens.cli.process_settings import configure_process
from insulens.system.errors import InsulensError, translate_import_errors

logger = logging.getLogger(__name__)
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, inspect, detect, serve, train, evaluate, experiments, models):
    app.add_typer(module.app)
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"insulens {__version__}")
        raise typer.Exit


@app.callback()
def _initialize_cli(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find insulator defects in drone photos of power lines."""
    configure_process()


def main() -> None:
    """Run the command in `sys.argv`. A fatal error prints one line and exits with status 2."""
    try:
        with translate_import_errors():
            app(prog_name="insulens")
    except InsulensError as error:
        logger.error("insulens: %s", error)
        sys.exit(2)
    except OSError as error:
        logger.error("insulens: %s: check the path, its permissions and the free space", error)
        sys.exit(2)
