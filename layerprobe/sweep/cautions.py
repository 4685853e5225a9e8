"""What a reader of a cell's score must be told about its vectors."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.console import notice
from layerprobe.pooling.dominance import advice, dominance
from layerprobe.pooling.variants import Variant
from layerprobe.results.run import RunFolder
from layerprobe.store.part import Part
from layerprobe.sweep.plan import Study


def emptied_rows(variant: Variant, part: Part) -> list[str]:
    """A note on the rows whose only token /skip-first takes away, if there are any."""
    if not any(pooler.skip_first for pooler in variant.pooling.poolers):
        return []
    count = int((np.diff(part.index("tokens/offsets"))[part.index("rows")] == 1).sum())
    return [f"{count} row(s) have one token only, and so pool to zeros"] * bool(count)


def dominance_in(variant: Variant, part: Part, vectors: NDArray[np.float32]) -> dict[str, float]:
    """What dominates a variant's vectors of this text."""
    drops = any(pooler.drop_special for pooler in variant.pooling.poolers)
    unseen = drops and bool(part.index("tokens/special")[:1].any())
    return dominance(variant, lambda layer: 0 if unseen else part.first_ratio(layer), vectors)


def warn_of_dominance(study: Study, folder: RunFolder) -> None:
    """One warning for each kind of finding and pooling, over all tasks. Saved cells count too."""
    found: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for cell in (cell for unit in study.units for cell in unit.cells.values()):
        for kind, size in (folder.result(cell) or {}).get("dominance", {}).items():
            layers = found[kind, cell.pooling]
            layers[cell.layers] = max(size, layers.get(cell.layers, 0))
    for (kind, pooling), layers in found.items():
        notice(
            f"Warning: in layer(s) {', '.join(layers)} of {study.extractor.encoder.label}, under "
            f"{pooling} pooling, {advice(kind, max(layers.values()), 'up to ')}."
        )
