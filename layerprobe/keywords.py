"""Checks the arguments of public functions, and makes their errors name keywords, not flags.

Messages inside the package name options by their flags. A Python caller never typed those, so
here `--limit 50` becomes `limit=50`, and a flag without a value its keyword in backticks.
"""

import errno
import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.value_types import ValueType
from layerprobe.options import OPTIONS, flag_of

P = ParamSpec("P")
R = TypeVar("R")

_OTHER_KEYWORDS = ("text", "pretokenized", "export", "run", "task", "width")
_KEYWORDS = {flag_of(keyword): keyword for keyword in [*OPTIONS, *_OTHER_KEYWORDS]}
_VALUE_WORDS = {
    *(choice for option in OPTIONS.values() for choice in option.choices),
    *("all", "cpu", "cuda", "first", "last", "mean", "none", "output"),
}
"""Plain words that are a flag's value, and not the rest of the sentence, when they follow one."""
_COMMAND = r"`[^`]*`"
_FLAG = r"(?<![^\s(])(?P<flag>--[a-z][a-z-]*[a-z])(?![\w=])"
_NEXT_WORD = r"(?: (?P<word>\w+='[^']*'|[^\s)]*[^\s.,;:)]))?"
_MENTION = re.compile(f"{_COMMAND}|{_FLAG}{_NEXT_WORD}")


def with_keywords(message: str) -> str:
    """Return a message with its flags written as keywords. Commands in backticks stay."""
    return _MENTION.sub(_as_keyword, message)


def _as_keyword(mention: re.Match[str]) -> str:
    flag, word = mention["flag"], mention["word"]
    if flag not in _KEYWORDS:
        return mention[0]
    keyword = _KEYWORDS[flag]
    if word is None:
        return f"`{keyword}`"
    if keyword == "options" and "=" in word:
        name, _, value = word.partition("=")
        return f'options={{"{name}": {_literal(value)}}}'
    is_value = word in _VALUE_WORDS or keyword == "protocol"  # plugins add names of protocols
    if word.isalpha() and word.islower() and not is_value:
        return f"`{keyword}` {word}"
    return f"{keyword}={_literal(word)}"


def _literal(value: str) -> str:
    """Write a flag's value as Python would. A placeholder, such as FILE, stays bare."""
    if not value:
        return "..."
    if value in ("true", "false"):
        return value.title()
    if value.isdecimal() or re.fullmatch(r"[A-Z_]+|'.*'", value):
        return value
    return f'"{value}"'


def public(**types: ValueType) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a public function, so that it checks its arguments and its errors speak of keywords.

    Args:
        **types: The types of those arguments that are not in `OPTIONS`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        vars(function)["argument_types"] = types

        @wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                call = _checked_call(function, args, kwargs)
                return function(*call.args, **call.kwargs)
            except LayerprobeError as error:
                _refuse_long_name(error.__cause__)
                error.reword(with_keywords(str(error)))
                raise
            except OSError as error:
                _refuse_long_name(error)
                raise

        return checked

    return decorate


def _refuse_long_name(error: BaseException | None) -> None:
    """Explain "File name too long", which means that some text was given where a path goes."""
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        raise LayerprobeError(
            f"{error.filename!r:.60}... is too long to be a name or a path. Sentences go in a "
            "list, and a task's texts and labels in a table."
        ) from error


def checked_keywords(function: Callable[..., object], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Return every argument that a public function would get from a call, checked, by name."""
    call = _checked_call(function, args, kwargs)
    call.apply_defaults()
    return call.arguments


def _checked_call(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    """Bind a call's arguments, each in its plain form, or raise an error about a name or type."""
    signature, types = inspect.signature(function), vars(function)["argument_types"]
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in kwargs:
            check_choice("keyword", name, [known for known in parameters if known != "self"])
    call = signature.bind(*args, **kwargs)
    for name, value in call.arguments.items():
        if value is None and parameters[name].default is None:
            continue
        if name in types:
            call.arguments[name] = types[name].check(name, value)
        elif name in OPTIONS:
            call.arguments[name] = OPTIONS[name].check(flag_of(name), value)
    return call
