"""Refusing a job that does not fit the disk, with the options under which it would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from layerprobe.analysis.used_rows import used_rows
from layerprobe.core.files import StoragePath, free_disk
from layerprobe.core.units import human_bytes
from layerprobe.cost.disk import same_disk
from layerprobe.cost.extraction import ExtractionCost
from layerprobe.datasets.examples import Examples
from layerprobe.store.cache import cache_path
from layerprobe.store.prune import PruneSelection, prune

_LIMITS = (30_000, 10_000, 3000, 1000, 300, 100)
_MARGIN = 0.95  # an option that only just fits by its estimate might not

Alternatives = Iterator[tuple[str, float]]
"""Values of one option, each with the bytes that it needs, from the mildest change on."""


@dataclass(frozen=True)
class DiskUse:
    """What some extractions, and perhaps a run folder, will write to one disk."""

    path: StoragePath
    extractions: Sequence[ExtractionCost]
    run_folder_bytes: Callable[[float, Mapping[str, float]], float] = lambda cells, shares: 0
    """Given the share of the cells that are kept, and of each text by its name."""

    def refusal(self) -> str | None:
        """Return why the job does not fit and what would, or None if it fits."""
        size = sum(cost.disk() for cost in self.extractions) + self.run_folder_bytes(1, {})
        free = free_disk(self.path)
        if size <= free:
            return None
        ways = []
        for alternatives in (self._pooled(), self._float16(), self._layers(), self._limits()):
            for option, needed in alternatives:
                if needed <= _MARGIN * free:
                    ways.append(f"{option}: {human_bytes(needed)}")
                    break
        ways += [self._other_disk(size, free), *self._pruning(size - free)]
        return (
            f"This job needs about {human_bytes(size)} of disk at {self.path}, where "
            f"{human_bytes(free)} is free. Any one of these makes it fit:"
            + "".join(f"\n  {way}" for way in ways)
        )

    def _pooled(self) -> Alternatives:
        size = self.run_folder_bytes(1, {})
        for cost in self.extractions:
            size += cost.disk(replace(cost.job, keep="pooled").missing())
        yield "--keep pooled", size

    def _float16(self) -> Alternatives:
        if any(cost.job.extractor.settings.dtype != "float16" for cost in self.extractions):
            size = self.run_folder_bytes(1, {})
            for cost in self.extractions:
                size += cost.disk(cost.job.missing(afresh=True), "float16")
            yield "--dtype float16", size

    def _layers(self) -> Alternatives:
        """Drop layers from the lowest up. An encoder with one layer, such as a control, stays."""
        labels = {
            cost: [variant.choice.label for _, variants in cost.job.needs for variant in variants]
            for cost in self.extractions
        }
        layered = [cost for cost in self.extractions if len(set(labels[cost])) > 1]
        asked = list(dict.fromkeys(label for cost in layered for label in labels[cost]))
        common = [label for label in asked if all(label in labels[cost] for cost in layered)]
        for first in range(1 if common == asked else 0, len(common)):
            kept = common[first:]
            size = self.run_folder_bytes(len(kept) / len(asked), {})
            for cost in self.extractions:
                job = cost.job
                if cost in layered:
                    needs = [
                        (corpus, [variant for variant in variants if variant.choice.label in kept])
                        for corpus, variants in job.needs
                    ]
                    job = replace(job, needs=needs)
                size += cost.disk(job.missing())
            yield f"--layers {','.join(kept)} (fewer layers)", size

    def _limits(self) -> Alternatives:
        tasks = {name: task for cost in self.extractions for name, task in cost.job.tasks.items()}
        if any(examples.task.format_rules.loaded_by for examples in tasks.values()):
            return  # it would refuse --limit
        corpora = [corpus for cost in self.extractions for corpus, _ in cost.job.needs]
        documents = {corpus.name for corpus in corpora if corpus.prompt == "document"}
        selections = {corpus.name for corpus in corpora if corpus.selected_from is not None}
        for limit in _LIMITS:
            shares = {
                name: _share_left(task, limit, name in documents) for name, task in tasks.items()
            }
            shares |= {name: _used_share_left(tasks[name], limit) for name in selections & {*tasks}}
            if min(shares.values(), default=1) < 1:
                size = self.run_folder_bytes(1, shares)
                for cost in self.extractions:
                    dtype = cost.job.extractor.settings.dtype
                    size += cost.disk(cost.job.missing(afresh=True), dtype, shares)
                yield f"--limit {limit}", size

    def _other_disk(self, size: float, free: int) -> str:
        folder = self.run_folder_bytes(1, {})
        if not self.extractions:
            return f"--out on a disk with {human_bytes(size)} free"
        if folder > free:
            return f"--cache and --out on a disk with {human_bytes(size)} free"
        extractor = self.extractions[0].job.extractor
        in_cache = extractor.path.parent == cache_path(extractor.settings.cache)
        option = "--cache" if in_cache else "--out"
        return f"{option} on a disk with {human_bytes(size - folder)} free, or on S3"

    def _pruning(self, lacking: float) -> Iterator[str]:
        """Yield the command that deletes enough of the cache's other stores, if there is one."""
        if not self.extractions:
            return
        cache = cache_path(self.extractions[0].job.extractor.settings.cache)
        if not same_disk(cache, self.path):
            return
        ours = {cost.job.extractor.path.name for cost in self.extractions}
        stores = prune(cache, PruneSelection(everything=True), dry_run=True)
        names, freed = [], 0
        for store in sorted(stores, key=lambda store: -store.size):
            if store.name not in ours:
                names.append(store.name)
                freed += store.size
            if freed >= lacking:
                command = f"layerprobe cache prune {' '.join(names)} --cache {cache}"
                yield f"`{command}`: frees {human_bytes(freed)}"
                return


def _share_left(task: Examples, limit: int, of_documents: bool) -> float:
    """Return the share of a task's texts, or of its documents, that `--limit` leaves."""
    few = task.subsample(limit, 0)
    if of_documents:
        return few.document_count / task.document_count
    return len(set(few.sentences)) / len(set(task.sentences))


def _used_share_left(task: Examples, limit: int) -> float:
    """Return the share of the texts that a task's cells use which `--limit` leaves."""
    return _used_text_count(task.subsample(limit, 0)) / _used_text_count(task)


def _used_text_count(task: Examples) -> int:
    rows, texts = used_rows(task), task.sentences[:: task.spans_per_text]
    return len(set(texts) if rows is None else {texts[row] for row in rows})
