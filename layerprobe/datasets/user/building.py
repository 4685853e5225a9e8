"""Splitting, balancing and writing the probing tasks of a treebank in any language."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from numpy.random import RandomState

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import atomic_write
from layerprobe.datasets.user.builders import BUILDERS, LEAST_PER_CLASS, CandidateExample
from layerprobe.datasets.user.conll import read_conll
from layerprobe.datasets.user.folders import files_by_split
from layerprobe.datasets.user.splitting import numbered, stratified_split

_LEAST = {"tr": 10, "va": 2, "te": 2}
"""Examples of each class in each split."""
_LEAST_IN_ALL, _LEAST_TOKENS = 100, 4
_SHARES = {"tr": 0.7, "va": 0.15, "te": 0.15}
_MARK = "# Written by layerprobe tasks build."


def _balanced(items: Sequence[CandidateExample], seed: int) -> list[tuple[str, CandidateExample]]:
    """Split, and cut each split's classes to one size. Rare classes are left out."""
    counts = Counter(item.label for item in items if item.label != "_")
    # Keeping a class that is far rarer than the second would throw most of the data away.
    floor = max(LEAST_PER_CLASS, sorted([0, 0, *counts.values()])[-2] // 4)
    items = [item for item in items if counts[item.label] >= floor]
    classes = sorted({item.label for item in items})
    seen = ", ".join(f"{name} {n}" for name, n in counts.most_common(4)) or "none"
    if len(classes) < 2:
        raise LayerprobeError(f"it needs two classes of {LEAST_PER_CLASS} sentences; found {seen}")
    groups = numbered(item.target or i for i, item in enumerate(items))
    splits = stratified_split(numbered(item.label for item in items), groups, _SHARES, seed)
    cells: dict[str, dict[str, list[CandidateExample]]] = {
        s: {name: [] for name in classes} for s in _SHARES
    }
    for i in RandomState(seed).permutation(len(items)):
        cells[splits[i]][items[i].label].append(items[i])
    rows = []
    for split, by_class in cells.items():
        size = min(map(len, by_class.values()))
        if size < _LEAST[split]:
            raise LayerprobeError(
                f"too few different target words to keep splits apart; found {seen}"
            )
        rows += [(split, item) for alike in by_class.values() for item in alike[:size]]
    if len(rows) < _LEAST_IN_ALL:
        raise LayerprobeError(
            f"balancing leaves {len(rows)} sentences, under {_LEAST_IN_ALL}; found {seen}"
        )
    return rows


def build_tasks(treebank: Path, out: Path, seed: int) -> Iterator[tuple[bool, str]]:
    """Write each task that the data allows. Yields whether it did, and a line about it."""
    paths = [path for paths in files_by_split(treebank).values() for path in paths]
    distinct = {tuple(each.tokens): each for path in paths for each in read_conll(path)}
    sentences = [each for each in distinct.values() if len(each.tokens) >= _LEAST_TOKENS]
    if not sentences:
        raise LayerprobeError(
            f"{treebank} has no sentence of {_LEAST_TOKENS} words. Name a treebank."
        )
    for each in sentences:
        each.depths()
    prefix = treebank.resolve().name.removesuffix(".conllu").removeprefix("UD_")
    files = {kind: [out / f"{prefix}-{kind}.{end}" for end in ("toml", "txt")] for kind in BUILDERS}
    for declaration, data in files.values():
        ours = declaration.is_file() and declaration.read_bytes().startswith(_MARK.encode())
        if not ours and (declaration.exists() or data.exists()):
            raise LayerprobeError(
                f"{data} or its .toml exists, and is not ours. Choose another --out."
            )
    for kind, (declaration, data) in files.items():
        try:
            rows = _balanced(BUILDERS[kind](sentences, RandomState(seed)), seed)
        except LayerprobeError as reason:
            data.unlink(missing_ok=True)
            declaration.unlink(missing_ok=True)
            yield False, f"{kind}: skipped, because {reason}."
            continue
        name = json.dumps(data.name, ensure_ascii=False)
        linear = "linear_only = true\n" * (kind == "word-content")
        contents = {
            declaration: f'{_MARK}\nformat = "probing"\n{linear}\n[files]\nall = {name}\n',
            data: "".join(
                f"{split}\t{item.label}\t{' '.join(item.tokens)}\n" for split, item in rows
            ),
        }
        for path, text in contents.items():
            with atomic_write(path) as temporary:
                temporary.write_text(text, "utf-8", newline="\n")
        sizes, classes = Counter(split for split, _ in rows), len({item.label for _, item in rows})
        yield (
            True,
            f"{kind}: {classes} classes; " + "train {tr}, dev {va}, test {te}.".format(**sizes),
        )
