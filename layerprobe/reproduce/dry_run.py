"""Estimates what a paper will download and put on disk, for `reproduce --dry-run`."""

from pathlib import Path

from layerprobe.core.files import free_disk
from layerprobe.core.layer_spec import SENTENCE
from layerprobe.core.units import human_bytes
from layerprobe.cost.disk import Blocks, array_bytes
from layerprobe.datasets.loading import data_folder, origin_of
from layerprobe.extraction.settings import Settings
from layerprobe.reproduce.paper import Paper
from layerprobe.store.layout import ArrayLayout

_MOST_SPLITS = 6  # the subsets of STS14
_INDEX_BYTES = 200  # for a sentence's text, words and tokens


def describe_cost(paper: Paper, settings: Settings, out: Path) -> str:
    """Return upper bounds for the official weights and data, without downloading them."""
    tasks = {task.name: task for table in paper.tables for task in paper.tasks(table)}.values()
    rows = [
        min(task.size, _MOST_SPLITS * (settings.limit or task.size)) * (2 if task.pairs else 1)
        for task in tasks
    ]
    lines = [paper.title, f"  {'encoder':<16}{'download':>10}{'vectors':>10}"]
    download, prepared, stores = 0.0, 0.0, [0]
    for name, encoder in paper.encoders.items():
        if encoder.absent:
            lines.append(f"  {name:<16}missing: {encoder.absent}")
            continue
        size = 0 if encoder.weights else encoder.download_gb * 1e9
        download, prepared = download + size, prepared + encoder.prepared_gb * 1e9
        layouts = (ArrayLayout.plan(SENTENCE, count, encoder.width, "float32") for count in rows)
        stores.append(sum(array_bytes(layout, Blocks.at(out)) for layout in layouts))
        shown = human_bytes(size) if size else "local"
        lines.append(f"  {name:<16}{shown:>10}{human_bytes(stores[-1]):>10}")
    if not all(origin_of(task, data_folder(settings.data)) for task in tasks):
        download += paper.data_download_gb * 1e9
    # The largest task's vectors may also be spilled to a scratch file while it is probed.
    scratch = max(stores) * max(rows) / sum(rows)
    vectors = sum(stores) if settings.cache else max(stores)
    peak = download + prepared + vectors + scratch + _INDEX_BYTES * sum(rows) * len(stores)
    how = "kept in the cache" if settings.cache else "deleted once it is scored"
    lines += [
        f"To download: up to {human_bytes(download)}.",
        f"On disk: up to {human_bytes(peak)}, with each encoder's vectors {how}. "
        f"{human_bytes(free_disk(out))} is free for {out}.",
    ]
    if peak > free_disk(out) and not settings.cache:
        lines.append("That may not fit: use fewer --tasks, --limit, or --out on a larger disk.")
    return "\n".join(lines)
