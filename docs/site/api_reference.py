"""A Sphinx extension that writes the API reference from the docstrings.

It replaces `<!-- api: MODULE -->` in a page with the names in that module's `__all__`. Griffe reads
them from the source, so neither layerprobe nor torch is imported.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import griffe
from sphinx.application import Sphinx

_MARKER = re.compile(r"<!-- api: ([\w.]+) -->")
_TITLES = {"parameters": "Arguments", "examples": "Example"}


@cache
def _package() -> Any:
    root = Path(__file__).parents[2]
    return griffe.load("layerprobe", search_paths=[root], allow_inspection=False)


def module_reference(path: str) -> str:
    """Return Markdown that describes each public name of a module. Submodules are left out."""
    module = _package().modules_collection[path]
    members = [module[str(name)] for name in module.exports]
    members.sort(key=lambda member: not member.is_function)  # the functions are the way in
    entries = [_entry(member, fence="`````") for member in members if not member.is_module]
    return "\n\n".join([f"```{{py:currentmodule}} {path}\n```", *entries])


def _entry(member: Any, fence: str) -> str:
    """Return the directive for a function, class or value. Its members get a shorter fence."""
    in_class = member.parent.is_class
    body = _docstring(member)
    if member.is_class:
        kind = "class"
        constructor = member.members.get("__init__")
        signature = member.name
        if constructor and _documents_arguments(member):
            signature += _signature(constructor)
        for name, inner in member.members.items():
            if not name.startswith("_") and inner.docstring:
                body.append(_entry(inner, fence[1:]))
    elif member.is_function:
        kind = "method" if in_class else "function"
        signature = member.name + _signature(member)
    else:
        kind = "attribute" if in_class else "data"
        signature = member.name
    return "\n\n".join([f"{fence}{{py:{kind}}} {signature}", *body, fence])


def _documents_arguments(member: Any) -> bool:
    """Return whether users make this class themselves. They get the others from functions."""
    return bool(member.docstring) and "\nArgs:" in member.docstring.value


def _signature(function: Any) -> str:
    """Return the parameters and their defaults, in parentheses."""
    parts = []
    for parameter in function.parameters:
        stars = {"var_positional": "*", "var_keyword": "**"}.get(parameter.kind.name, "")
        if parameter.kind.name == "keyword_only" and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if stars or parameter.default is None:
            parts.append(stars + parameter.name)
        else:
            parts.append(f"{parameter.name}={parameter.default}")
    by_position = sum(one.kind.name == "positional_only" for one in function.parameters)
    if by_position:
        parts.insert(by_position, "/")
    return f"({', '.join(part for part in parts if part != 'self')})"


def _docstring(member: Any) -> list[str]:
    """Return the sections of a Google-style docstring, as blocks of Markdown."""
    if not member.docstring:
        return []
    blocks = []
    sections = member.docstring.parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )
    for section in sections:
        kind = section.kind.value
        if kind == "text":
            blocks.append(section.value)
            continue
        blocks.append(f"**{section.title or _TITLES.get(kind, kind.capitalize())}**")
        if kind == "admonition":  # a heading that Griffe does not know, such as "Example"
            text = section.value.contents
            blocks.append(f"```pycon\n{text}\n```" if text.startswith(">>>") else text)
        elif kind == "examples":
            blocks += [f"```pycon\n{text}\n```" for _, text in section.value]
        elif kind in ("returns", "yields"):
            blocks += [item.description for item in section.value]
        else:
            blocks.append("\n".join(map(_list_item, section.value)))
    return blocks


def _list_item(item: Any) -> str:
    """Return an argument, attribute or exception with its description."""
    name = getattr(item, "name", None) or item.annotation
    return f"- `{name}`: {' '.join(item.description.split())}"


def insert_reference(app: Sphinx, name: str, source: list[str]) -> None:
    """Replace the markers of one page."""
    source[0] = _MARKER.sub(lambda marker: module_reference(marker[1]), source[0])


def setup(app: Sphinx) -> None:
    """Register the step."""
    app.connect("source-read", insert_reference)
