"""Options that are a comma list on the command line and may be a sequence in Python."""

import re
from collections.abc import Iterable

from layerprobe.core.errors import LayerprobeError

CommaList = str | int | Iterable[str | int]


def name_and_options(text: str) -> tuple[str, list[str]]:
    """Split NAME@KEY=VALUE@KEY=VALUE. Any other '@' belongs to the name or a value."""
    name, *pairs = re.split(r"@(?=\w+=)", text)
    return name, pairs


def parse_list(value: CommaList, option: str) -> list[str]:
    """Return the entries of a comma list. `option` names it in the error for an empty one."""
    pieces = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    entries = [entry.strip() for piece in pieces for entry in str(piece).split(",")]
    if not any(entries):
        raise LayerprobeError(f"--{option} is empty. Name at least one, or leave the option out.")
    return [entry for entry in entries if entry]
