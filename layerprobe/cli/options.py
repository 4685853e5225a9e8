"""Giving commands their flags, from the declarations in `layerprobe.options`."""

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import typer

from layerprobe.core import value_types
from layerprobe.core.messages import logger
from layerprobe.options import OPTIONS, Option, flag_of

Command = Callable[..., None]

ENCODER_HELP = (
    "A Hugging Face model's name or folder; decoder LLMs work too. Or elmo, elmo-5.5b, "
    "elmo-medium, elmo-small, glove, fasttext, word2vec, pmean, skipthought, infersent, "
    "infersent2, use-dan, use-transformer or random-vectors. NAME@KEY=VALUE sets an option of this "
    "encoder."
)
TASKS_HELP = OPTIONS["tasks"].help

EncoderArgument = Annotated[str, typer.Argument(metavar="ENCODER", help=ENCODER_HELP)]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A folder that `sweep` wrote.")]
StoreArgument = Annotated[
    str, typer.Argument(metavar="STORE", help="The folder or URL that `extract` printed.")
]
DryRunFlag = Annotated[
    bool,
    typer.Option("--dry-run", help="Print the plan, with tokens, disk, memory and time, and stop."),
]
QuietFlag = Annotated[
    bool, typer.Option("--quiet", "-q", help="Print only results, warnings and errors.")
]
VerboseFlag = Annotated[bool, typer.Option("--verbose", "-v", help="Print details of the work.")]


def takes(*keywords: str, **changes: dict[str, Any]) -> Callable[[Command], Command]:
    """Decorate a command, whose `**options` then receive the values of these options' flags.

    Args:
        *keywords: Names in `OPTIONS`.
        **changes: For some of those names, this command's own `default`, `help` or `metavar`.
    """
    options = {name: replace(OPTIONS[name], **changes.get(name, {})) for name in keywords}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            for name, option in options.items():
                if option.type is value_types.PAIRS:
                    from layerprobe.encoders.request import parse_options

                    arguments[name] = parse_options(arguments[name] or [])
            command(**arguments)

        flags = [_flag(name, option) for name, option in options.items()]
        return _with_parameters(run, flags)

    return decorate


def with_verbosity(command: Command) -> Command:
    """Return a command that also takes `--quiet` and `--verbose`."""

    @wraps(command)
    def run(*, quiet: bool, verbose: bool, **arguments: Any) -> None:
        from layerprobe.core.progress import showing_progress

        set_verbosity(quiet, verbose)
        with showing_progress(logger.isEnabledFor(logging.INFO)):
            command(**arguments)

    flags = [_parameter("quiet", QuietFlag, False), _parameter("verbose", VerboseFlag, False)]
    return _with_parameters(run, flags)


def set_verbosity(quiet: bool, verbose: bool) -> None:
    """Set the level of the package's logger, if either flag is given. `verbose` wins."""
    if verbose:
        logger.setLevel(logging.DEBUG)
    elif quiet:
        logger.setLevel(logging.WARNING)


def _flag(keyword: str, option: Option) -> inspect.Parameter:
    """Return the parameter from which Typer makes an option's flag."""
    flag = typer.Option(
        flag_of(keyword), help=option.help, metavar=option.metavar, rich_help_panel=option.group
    )
    return _parameter(keyword, Annotated[option.type.flag_type | None, flag], option.default)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _with_parameters(command: Any, added: Iterable[inspect.Parameter]) -> Command:
    """Add parameters to the signature that Typer reads, in place of any `**options`."""
    own = inspect.signature(command).parameters.values()
    parameters = [*(one for one in own if one.kind is not one.VAR_KEYWORD), *added]
    command.__signature__ = inspect.Signature(parameters)
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    changed: Command = command
    return changed
