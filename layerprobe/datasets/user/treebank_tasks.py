"""Making probing task files from a treebank in any language, for `layerprobe tasks build`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from numpy.random import RandomState

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import atomic_write
from layerprobe.datasets.user.conll import read_conll
from layerprobe.datasets.user.folders import files_by_split
from layerprobe.datasets.user.splitting import number_distinct, stratified_split
from layerprobe.datasets.user.treebank_examples import BUILDERS, MIN_PER_CLASS, CandidateExample

_MIN_CLASS_SIZE = {"tr": 10, "va": 2, "te": 2}
"""The fewest examples that each class needs in each split."""
_MIN_EXAMPLES = 100
_MIN_TOKENS = 4
_SHARES = {"tr": 0.7, "va": 0.15, "te": 0.15}
_SIGNATURE = "# Written by layerprobe tasks build."


def _split_and_balance(
    items: Sequence[CandidateExample], seed: int
) -> list[tuple[str, CandidateExample]]:
    """Return (split, example) pairs, with classes of equal size in each split.

    Rare classes are left out. If too little remains, the error gives the reason as a clause.
    """
    counts = Counter(item.label for item in items if item.label != "_")
    # Keeping a class that is far rarer than the second would throw most of the data away.
    second_largest = sorted(counts.values())[-2] if len(counts) > 1 else 0
    min_size = max(MIN_PER_CLASS, second_largest // 4)
    items = [item for item in items if counts[item.label] >= min_size]
    classes = sorted({item.label for item in items})
    seen = ", ".join(f"{name} {n}" for name, n in counts.most_common(4)) or "none"
    if len(classes) < 2:
        raise LayerprobeError(f"it needs two classes of {MIN_PER_CLASS} sentences; found {seen}")
    groups = number_distinct(item.target or i for i, item in enumerate(items))
    splits = stratified_split(number_distinct(item.label for item in items), groups, _SHARES, seed)
    by_split: dict[str, dict[str, list[CandidateExample]]] = {
        split: {name: [] for name in classes} for split in _SHARES
    }
    for i in RandomState(seed).permutation(len(items)):
        by_split[splits[i]][items[i].label].append(items[i])
    rows = []
    for split, by_class in by_split.items():
        size = min(map(len, by_class.values()))
        if size < _MIN_CLASS_SIZE[split]:
            raise LayerprobeError(
                f"too few different target words to keep splits apart; found {seen}"
            )
        rows += [(split, item) for members in by_class.values() for item in members[:size]]
    if len(rows) < _MIN_EXAMPLES:
        raise LayerprobeError(
            f"balancing leaves {len(rows)} sentences, under {_MIN_EXAMPLES}; found {seen}"
        )
    return rows


def build_tasks(treebank: Path, out: Path, seed: int) -> Iterator[tuple[bool, str]]:
    """Write a TOML file and a data file to `out` for each probing task that the treebank allows.

    Yields:
        For each task, whether it was written, and a line with its size or the reason why not.
    """
    paths = [path for paths in files_by_split(treebank).values() for path in paths]
    distinct = {tuple(sentence.tokens): sentence for path in paths for sentence in read_conll(path)}
    sentences = [sentence for sentence in distinct.values() if len(sentence.tokens) >= _MIN_TOKENS]
    if not sentences:
        raise LayerprobeError(
            f"{treebank} has no sentence of {_MIN_TOKENS} words. Name a treebank."
        )
    for sentence in sentences:
        sentence.depths()  # raises for a broken tree, before anything is written
    prefix = treebank.resolve().name.removesuffix(".conllu").removeprefix("UD_")
    files = {kind: [out / f"{prefix}-{kind}.{end}" for end in ("toml", "txt")] for kind in BUILDERS}
    for declaration, data in files.values():
        ours = declaration.is_file() and declaration.read_bytes().startswith(_SIGNATURE.encode())
        if not ours and (declaration.exists() or data.exists()):
            raise LayerprobeError(
                f"{data} or its .toml exists, and is not ours. Choose another --out."
            )
    for kind, (declaration, data) in files.items():
        try:
            rows = _split_and_balance(BUILDERS[kind](sentences, RandomState(seed)), seed)
        except LayerprobeError as reason:
            data.unlink(missing_ok=True)
            declaration.unlink(missing_ok=True)
            yield False, f"{kind}: skipped, because {reason}."
            continue
        name = json.dumps(data.name, ensure_ascii=False)
        linear = "linear_only = true\n" if kind == "word-content" else ""
        contents = {
            declaration: f'{_SIGNATURE}\nformat = "probing"\n{linear}\n[files]\nall = {name}\n',
            data: "".join(
                f"{split}\t{item.label}\t{' '.join(item.tokens)}\n" for split, item in rows
            ),
        }
        for path, text in contents.items():
            with atomic_write(path) as temporary:
                temporary.write_text(text, "utf-8", newline="\n")
        classes = len({item.label for _, item in rows})
        counts = Counter(split for split, _ in rows)
        sizes = f"train {counts['tr']}, dev {counts['va']}, test {counts['te']}"
        yield True, f"{kind}: {classes} classes; {sizes}."
