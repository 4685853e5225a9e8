"""Parsing SentEval's probing format: split, label and sentence, separated by tabs."""

from collections.abc import Iterable
from pathlib import Path

from layerprobe.core.errors import LayerprobeError

SPLITS = {"tr": "train", "va": "dev", "te": "test"}
_FORMAT = "A line is tr, va or te, a tab, the label, a tab, and the sentence."


def parse_probing(lines: Iterable[str], path: Path) -> list[tuple[str, str, str]]:
    """Parse lines into (split, label, sentence). Fields between the last two are ignored."""
    rows: dict[int, tuple[str, str, str]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        fields = line.split("\t")
        while len(fields) > 3 and not fields[-1].strip():  # a spreadsheet's empty columns
            fields.pop()
        split = fields[0].strip()
        if len(fields) < 3:
            problem = f"found {len(fields)} tab-separated field(s), expected 3 or more"
        elif split not in SPLITS:
            problem = f"the split is '{split[:20]}'"
        elif not fields[1].strip():
            problem = "the label is empty"
        else:
            rows[number] = split, fields[1].strip(), " ".join(fields[-1].split())
            continue
        raise LayerprobeError(f"{path}, line {number}: {problem}. {_FORMAT} Mend or remove it.")
    _check_labels(rows, path)
    return list(rows.values())


def _check_labels(rows: dict[int, tuple[str, str, str]], path: Path) -> None:
    """Raise unless all splits occur, and training has every label and at least two.

    `rows` is keyed by line number.
    """
    present = {split for split, _, _ in rows.values()}
    for split in SPLITS:
        if split not in present:
            raise LayerprobeError(
                f"{path} has no '{split}' lines; it may be cut short. {_FORMAT} "
                "Restore the whole file."
            )
    trained = {label for split, label, _ in rows.values() if split == "tr"}
    for number, (_, label, _) in rows.items():
        if label not in trained:
            raise LayerprobeError(
                f"{path}, line {number}: the label '{label}' is on no 'tr' line, so no probe could "
                "learn it. Correct the label, or add training examples."
            )
    if len(trained) < 2:
        raise LayerprobeError(f"{path} has one label only. A task needs two or more.")
