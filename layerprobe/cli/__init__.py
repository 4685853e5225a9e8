"""The command line: parse, call, print. Commands import the library late, to keep --help quick."""

import errno
import io
import sys
from typing import Annotated

import typer

from layerprobe.cli import cache, data, encoding, export, papers, recommend, reports, stores
from layerprobe.cli.signals import stopping_calmly
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import printing_messages
from layerprobe.core.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    encoding.sweep,
    reports.report,
    recommend.recommend,
    export.export,
    encoding.extract,
    encoding.layers,
    encoding.check,
    papers.reproduce,
    data.tasks,
    data.download,
    stores.pool,
    stores.info,
    stores.verify,
):
    app.command()(_command)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"layerprobe {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """See what each layer of a text encoder knows."""


def main() -> None:
    """Run a command. A mistake gets one message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow encoding must not cost the results
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_calmly(), printing_messages():
            app(prog_name="layerprobe")
    except LayerprobeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space there" if full else "Check the path and its permissions"
        print(
            f"Error: {error}. {advice}, then run the command again; finished work is kept.",
            file=sys.stderr,
        )
        sys.exit(2)
