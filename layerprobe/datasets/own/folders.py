"""A folder with a file for each split."""

import re
from pathlib import Path

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.textfile import read_bytes
from layerprobe.datasets.own.columns import is_header
from layerprobe.datasets.own.splitting import SPLIT_NAMES

WORD_SUFFIXES = (".conllu", ".conll", ".iob", ".iob2", ".bio", ".train", ".testa", ".testb")
_TABLE_SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_SPLIT_NAMES = {split: "|".join(names) for split, names in SPLIT_NAMES.items()}


def files_by_split(path: Path) -> dict[str, list[Path]]:
    """A file is 'all'. In a folder, each file's name tells its split."""
    if not path.is_dir():
        return {"all": [path]}
    known = (*WORD_SUFFIXES, *_TABLE_SUFFIXES, ".txt", ".tsv")
    files = sorted(f for f in path.iterdir() if f.suffix.lower() in known and f.name[0] != ".")
    # A treebank's folder has each split as plain text too.
    files = [each for each in files if each.suffix.lower() == ".conllu"] or files
    found = {}
    for split, names in _SPLIT_NAMES.items():
        pattern = re.compile(rf"(^|[^a-z])({names})([^a-z]|$)")
        if matching := [each for each in files if pattern.search(each.name.lower())]:
            found[split] = matching
    listed = [each for paths in found.values() for each in paths]
    if not found or len(set(listed)) < len(listed):
        raise LayerprobeError(
            f"{path} must hold task files (.toml), or data files that each have one of train, dev "
            "and test in their name. Rename them, or name a single file."
        )
    if others := [each.name for each in files if each not in listed]:
        notice(f"{path}: ignoring {', '.join(others)}, for lack of train, dev or test in the name.")
    return found


def holds_table(path: Path, options: dict[str, str]) -> bool:
    """Whether one of a folder's files is a table of texts, not a list of tagged words."""
    if path.suffix.lower() in (*WORD_SUFFIXES, *_TABLE_SUFFIXES):
        return path.suffix.lower() in _TABLE_SUFFIXES
    first = read_bytes(path, 4096).replace(b"\0", b"").decode(errors="ignore").split("\n")[0]
    return "text" in options or is_header(re.split("[\t,;]", first), options)
