"""Hashing settings and files, for the keys of stores, parts and cells."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any


def digest(value: object) -> str:
    """Return twenty hex digits that identify a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def key_fields(settings: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that enter a key, with nested dataclasses as dicts.

    A field at its default is left out, so that adding one changes no key. The exceptions are the
    fields in the class's `ALWAYS_IN_KEY`, which released keys already hold. A field that takes no
    part in comparisons takes none in keys.
    """
    always: Collection[str] = getattr(settings, "ALWAYS_IN_KEY", ())
    found = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.compare and (field.name in always or value != _default_of(field)):
            found[field.name] = key_fields(value) if is_dataclass(value) else value
    return found


def _default_of(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


def file_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
