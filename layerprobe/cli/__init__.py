"""The command line: parse, call, print. Commands import the library late, to keep --help quick."""

import atexit
import errno
import gc
import io
import sys
from typing import Annotated

import typer

from layerprobe.cli import (
    cache,
    encoders,
    export,
    extract,
    probes,
    recommend,
    report,
    reproduce,
    stores,
    sweep,
    tasks,
)
from layerprobe.cli.help import CONTEXT_SETTINGS, CommandWithExamples
from layerprobe.cli.options import QuietFlag, VerboseFlag, set_verbosity, with_verbosity
from layerprobe.cli.signals import handling_stop_signals
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import printing_messages
from layerprobe.core.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings=CONTEXT_SETTINGS,
    epilog="`layerprobe COMMAND -h` gives a command's options and examples.",
)
app.command(cls=sweep.SweepCommand)(with_verbosity(sweep.sweep))
for _command in (
    report.report,
    recommend.recommend,
    export.export,
    probes.export_probe,
    probes.predict,
    extract.extract,
    encoders.layers,
    encoders.check,
    reproduce.reproduce,
    tasks.tasks,
    tasks.download,
    stores.pool,
    stores.info,
    stores.verify,
):
    app.command(cls=CommandWithExamples)(with_verbosity(_command))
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
    quiet: QuietFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """See what each layer of a text model knows.

    A probe is a small classifier that is trained on one layer's vectors. The better it predicts
    your labels, the more of them can be read from that layer. To start:

    \b
      layerprobe sweep sentence-transformers/all-MiniLM-L6-v2 --tasks demo
    """
    set_verbosity(quiet, verbose)


def _limit_garbage_collection() -> None:
    """Make full garbage collections rare, and skip those at exit, which saves seconds.

    Each one visits the million objects that importing torch and transformers makes. Young objects
    are collected as often as usual, so a batch's tensors stay no longer.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)


def main() -> None:
    """Run a command. A mistake gets one message and exit status 2."""
    _limit_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow encoding must not cost the results
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with handling_stop_signals(), printing_messages():
            app(prog_name="layerprobe")
    except LayerprobeError as error:
        print(f"Error: {error.command_line_message}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space there" if full else "Check the path and its permissions"
        print(
            f"Error: {error}. {advice}, then run the command again; finished work is kept.",
            file=sys.stderr,
        )
        sys.exit(2)
