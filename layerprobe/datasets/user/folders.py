"""Recognising a user's file or folder: which files make up each split, and in what format."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from layerprobe.core import compressed
from layerprobe.core.compressed import content_suffix, read_unpacked
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.textfile import decode
from layerprobe.datasets.user.columns import is_header, is_long_text, names_a_text
from layerprobe.datasets.user.splitting import SPLIT_NAMES
from layerprobe.datasets.user.table_files import FASTTEXT_LABEL

_WORD_SUFFIXES = (".conllu", ".conll", ".iob", ".iob2", ".bio", ".bmes", ".bioes", ".iobes")
_TABLE_SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_SPLIT_SUFFIXES = (".train", ".dev", ".valid", ".test", ".testa", ".testb")
_DATA_SUFFIXES = (*_WORD_SUFFIXES, *_TABLE_SUFFIXES, *_SPLIT_SUFFIXES, ".txt", ".tsv")
_SHARD = re.compile(r"-([0-9]+)-of-([0-9]+)")
_SAMPLE_LINES = 50


def _splits_in(name: str) -> list[str]:
    """Return the splits that a file's or folder's name mentions."""
    words = re.findall("[a-z]+", name.lower())
    return [split for split, names in SPLIT_NAMES.items() if set(names).intersection(words)]


def _data_files(folder: Path) -> list[Path]:
    """Return the files of a folder that may hold data, without other copies of the same data."""
    files = sorted(f for f in folder.iterdir() if f.is_file() and not f.name.startswith((".", "~")))
    names = {file.name for file in files}
    files = [f for f in files if f.suffix.lower() not in compressed.SUFFIXES or f.stem not in names]
    # A treebank has each split as plain text too, and beside other data, JSON tends to describe it.
    for suffixes in ((".conllu",), _DATA_SUFFIXES, (".json", "", ".zip")):
        found = [file for file in files if content_suffix(file) in suffixes]
        if any(_splits_in(file.name) for file in found):
            return found
    if any(_splits_in(file.name) for file in files):
        return files
    return [file for file in files if content_suffix(file) == ".parquet"]


def _find_splits(folder: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the files of each split, and the data files that belong to none."""
    files = _data_files(folder)
    splits = {file: _splits_in(file.name) for file in files}
    if not any(splits.values()):
        if files and _are_shards(files):
            return {"all": files}, []
        for child in sorted(filter(Path.is_dir, folder.iterdir())):
            splits |= dict.fromkeys(sorted(child.glob("[!.]*.parquet")), _splits_in(child.name))
    if not any(splits.values()) and (folder / "data").is_dir():  # as on the Hugging Face hub
        return _find_splits(folder / "data")
    if not any(splits.values()) or any(len(mentioned) > 1 for mentioned in splits.values()):
        raise LayerprobeError(
            f"{folder} must hold task files (.toml), or data files that each have one of train, "
            "dev and test in their name. Rename them, or name a single file."
        )
    found = {split: [f for f in splits if splits[f] == [split]] for split in SPLIT_NAMES}
    others = [file for file in splits if not splits[file]]
    return {split: paths for split, paths in found.items() if paths}, others


def files_by_split(path: Path) -> dict[str, list[Path]]:
    """Return the files of each split, judged by their names. A single file is the split 'all'."""
    if not path.is_dir():
        return {"all": [path]}
    found, others = _find_splits(path)
    if names := [file.name for file in others if not re.match("(?i)readme|licen", file.name)]:
        warn(f"{path}: ignoring {', '.join(names)}, for lack of train, dev or test in the name.")
    for file in sorted(path.glob("*.json")):
        if set(_splits_in(file.name)) - found.keys():
            warn(f"{path}: ignoring {file.name}, as the other splits are not JSON.")
    return found


def _are_shards(paths: Sequence[Path]) -> bool:
    """Return whether these are numbered pieces of one table, like train-00001-of-00004.parquet."""
    stems = {re.split("[0-9]", path.name)[0] for path in paths}
    are_numbered = all(re.search("[0-9]{3}", path.name) for path in paths)
    return len(stems) == 1 and (are_numbered or all(p.suffix == ".parquet" for p in paths))


def tables_by_split(path: Path) -> dict[str, list[Path]]:
    """Return `files_by_split`, or raise unless each split is one table or all of its shards."""
    found = files_by_split(path)
    for split, paths in found.items():
        if len(paths) > 1 and not _are_shards(paths):
            raise LayerprobeError(
                f"{path} has several tables for {split}: {', '.join(p.name for p in paths)}. "
                "Keep one of each."
            )
        shard = _SHARD.search(paths[0].name)
        if path.is_dir() and shard and len(paths) != int(shard[2]):
            raise LayerprobeError(
                f"{path} has {len(paths)} of the {int(shard[2])} shards of {split}. Get them all, "
                "or rename those that you want to use."
            )
    return found


def format_of(path: Path, options: Mapping[str, str]) -> str:
    """Return 'records' for tables of texts, 'conll' for tagged words, or 'beir' for a search."""
    if path.is_dir() and _has_beir_layout(path):
        return "beir"
    first = next(iter(_find_splits(path)[0].values()))[0] if path.is_dir() else path
    suffix = content_suffix(first)
    if suffix in (*_TABLE_SUFFIXES, ".json") or "text" in options or "contrast" in options:
        return "records"
    if suffix in _WORD_SUFFIXES or "labels" in options:
        return "conll"
    if "kind" in options or (not path.is_dir() and suffix not in _SPLIT_SUFFIXES):
        return "records"
    return "records" if _holds_table(first, options) else "conll"


def _has_beir_layout(folder: Path) -> bool:
    """Return whether a folder has `corpus`, `queries` and `qrels`, or two of them and no splits."""
    names = [path.name.lower() for path in folder.iterdir()]
    found = {"corpus", "queries", "qrels"} & {name.split(".")[0] for name in names}
    return len(found) == 3 or (len(found) == 2 and not any(map(_splits_in, names)))


def _holds_table(path: Path, options: Mapping[str, str]) -> bool:
    """Return whether a file begins like a table of texts, not like a list of tagged words."""
    text = str(decode(read_unpacked(path)) or "").lstrip()
    lines = re.split(r"\r*\n|\r", text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES]
    header = re.split("[\t,;]", lines[0].replace('"', ""))
    is_fasttext_or_json = re.match(rf'{FASTTEXT_LABEL}|\{{\s*"|\[\s*\{{', text)
    if is_header(header, options, sure=False) or is_fasttext_or_json:
        return True
    has_sentence_breaks = not all(line.strip() for line in lines[:-1])
    if len(header) > 1 and names_a_text(header, options) and not has_sentence_breaks:
        return True
    rows = [line.split("\t") for line in lines if "\t" in line and not line.startswith("#")]
    return any(map(is_long_text, zip(*rows, strict=False)))
