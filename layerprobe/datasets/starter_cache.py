"""Keeps the rows of the starter tasks on disk, since generating them takes seconds."""

from contextlib import suppress
from pathlib import Path

from layerprobe.core.downloads import download_folder
from layerprobe.core.files import read_json, write_json
from layerprobe.core.hashing import digest
from layerprobe.datasets import starter


def starter_rows(generator: str) -> list[tuple[str, str, str]]:
    """Return a generator's (split, label, sentence) rows, from disk if its code made them there."""
    sources = sorted(Path(starter.__file__).parent.glob("*.py"))
    version = digest([source.read_text(encoding="utf-8") for source in sources])
    path = download_folder() / "starter" / f"{generator}-{version}.json"
    saved = read_json(path) or {}
    if "rows" in saved and saved.get("digest") == digest(saved["rows"]):
        return [(split, label, sentence) for split, label, sentence in saved["rows"]]
    rows = list(starter.GENERATORS[generator]())
    with suppress(OSError):  # the folder may be read-only
        write_json(path, {"digest": digest(rows), "rows": rows})
    return rows
