"""Digests that name stores, parts and cells."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """Twenty hex digits that identify any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def file_sha256(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
