"""The error and the warning that a user can act on, and the wording of common errors."""

import difflib
from collections.abc import Iterable


class LayerprobeError(Exception):
    """A problem with the input or the set-up. The message says what, where and what to do."""

    _command_line_message: str | None = None

    def reword(self, message: str) -> None:
        """Replace the message by one for Python callers, keeping the first for the command line."""
        self._command_line_message = self.command_line_message
        self.args = (message,)

    @property
    def command_line_message(self) -> str:
        """The message as it was raised, in which options are flags."""
        return self._command_line_message or str(self)


class LayerprobeWarning(UserWarning):
    """Something that bears on how far a score can be trusted. A sweep saves these with its run."""


def closest_match(value: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `value` most plausibly misspells, ignoring letter case."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(value.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[close[0]] if close else None


def unknown_choice(
    kind: str, value: str, choices: Iterable[str], more: str = "", guess: str | None = None
) -> LayerprobeError:
    """Return the error for a name that is not among `choices`.

    `more` is a closing sentence. `guess` overrides the suggestion of the nearest choice.
    """
    valid = list(choices)
    guess = guess or closest_match(value, valid)
    hint = f" Did you mean '{guess}'?" if guess else ""
    return LayerprobeError(
        f"Unknown {kind} '{value}'.{hint} Valid choices: {', '.join(valid)}. {more}".rstrip()
    )


def check_choice(kind: str, value: str, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    valid = list(choices)
    if value not in valid:
        raise unknown_choice(kind, value, valid)


def check_format_version(place: object, found: object, readable: int) -> None:
    """Raise unless the store or run at `place` is in the version that we read."""
    if found != readable:
        raise LayerprobeError(
            f"{place} has format version {found}, but this layerprobe reads version {readable}. "
            "Upgrade layerprobe."
        )


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__
