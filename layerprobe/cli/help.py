"""Lays out a command's help: its options by group, then any tables, then its examples."""

import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand

MAX_WIDTH = 100
CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": MAX_WIDTH}

HelpRows = Sequence[tuple[str, str]]
"""Each row is a term and its explanation."""

_EXAMPLES_HEADING = "\nExamples:\n"
_MAX_TERM_WIDTH = 24


class CommandWithExamples(TyperCommand):
    """A command whose docstring may end in an `Examples:` block, which its help prints last.

    An option is listed under its `rich_help_panel`, if the command has `groups`.
    """

    groups: Sequence[str] = ()
    """The headings of its options, in order. Options that name none go under the last."""

    def __init__(self, name: str | None, *, help: str | None = None, **settings: Any) -> None:
        summary, _, examples = inspect.cleandoc(help or "").partition(_EXAMPLES_HEADING)
        super().__init__(name, help=summary.strip(), **settings)
        self.examples = inspect.cleandoc(f"\n{examples}").splitlines()

    def tables(self) -> dict[str, HelpRows]:
        """Return further sections of the help, by heading. They follow the options."""
        return {}

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return what follows the command's name in its usage line."""
        names = [
            _argument_name(argument) if argument.required else f"[{_argument_name(argument)}]"
            for argument in self.get_params(ctx)
            if argument.param_type_name == "argument"
        ]
        return ["[OPTIONS]", *names]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments, each group of options, and the tables."""
        headings = ["Arguments", *(self.groups or ["Options"])]
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in headings}
        parameter: Any
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((_argument_name(parameter), parameter.help or ""))
            elif row := parameter.get_help_record(ctx):
                group: str = getattr(parameter, "rich_help_panel", None) or ""
                sections[group if group in self.groups else headings[-1]].append(row)
        for heading, rows in {**sections, **self.tables()}.items():
            if rows:
                with formatter.section(heading):
                    formatter.write(_format_rows(rows, formatter.width))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Write the examples. They are never wrapped, so that they can be copied."""
        if self.examples:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}".rstrip() + "\n" for line in self.examples))


def _argument_name(argument: Any) -> str:
    return str(argument.metavar or argument.name.upper())


def _format_rows(rows: HelpRows, width: int) -> str:
    """Return terms and their explanations in two columns.

    Click's own layout breaks lines at hyphens, which cuts flags and names such as `elmo-small`.
    """
    term_width = min(max(len(term) for term, _ in rows), _MAX_TERM_WIDTH)
    text_width = max(width - term_width - 4, 20)
    lines = []
    for term, text in rows:
        wrapped = textwrap.wrap(text, text_width, break_on_hyphens=False, break_long_words=False)
        if len(term) > term_width or not wrapped:
            lines.append(f"  {term}")
            term = ""
        for line in wrapped:
            lines.append(f"  {term:<{term_width}}  {line}")
            term = ""
    return "\n".join(lines) + "\n"
