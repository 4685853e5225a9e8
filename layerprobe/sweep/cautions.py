"""What a reader of a cell's score must be told about its vectors."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.console import notice
from layerprobe.pooling.dominance import advice, dominance
from layerprobe.pooling.variants import Variant
from layerprobe.results.run import RunFolder
from layerprobe.store.part import Part
from layerprobe.sweep.grid import Study


def pooling_notes(variant: Variant, part: Part) -> list[str]:
    """Rows whose only token /skip-first takes away, and anything unusual about SIF's counts."""
    notes = []
    if any(pooler.skip_first for pooler in variant.pooling.poolers):
        count = int((np.diff(part.index("tokens/offsets"))[part.index("rows")] == 1).sum())
        notes += [f"{count} row(s) have one token only, and so pool to zeros"] * bool(count)
    for counts in (pooler.counts for pooler in variant.pooling.poolers if pooler.counts):
        known = np.array([word.lower() in counts.counts for word in part.index("words/vocabulary")])
        share = known[part.index("words/ids")].mean() if len(known) else 1
        notes += [f"SIF uses your word counts ({counts.checksum[:8]})"] * counts.custom
        notes += [f"only {share:.0%} of the words have a count"] * bool(share < 0.5)
    return notes


def dominance_in(
    variant: Variant, part: Part, vectors: NDArray[np.float32], by_word: bool
) -> dict[str, float]:
    """What dominates a variant's vectors of this text."""
    drops = any(pooler.drop_special for pooler in variant.pooling.poolers)
    unseen = by_word or (drops and bool(part.index("tokens/special")[:1].any()))
    return dominance(variant, lambda layer: 0 if unseen else part.first_ratio(layer), vectors)


def warn_of_dominance(study: Study, folder: RunFolder) -> None:
    """One warning for each kind of finding and pooling, over all tasks. Saved cells count too."""
    found: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for cell in (cell for unit in study.units if not unit.role for cell in unit.cells.values()):
        for kind, size in (folder.result(cell) or {}).get("dominance", {}).items():
            layers = found[kind, cell.pooling]
            layers[cell.layers] = max(size, layers.get(cell.layers, 0))
    for (kind, pooling), layers in found.items():
        notice(
            f"Warning: in layer(s) {', '.join(layers)} of {study.extractor.encoder.label}, under "
            f"{pooling} pooling, {advice(kind, max(layers.values()), 'up to ')}."
        )
