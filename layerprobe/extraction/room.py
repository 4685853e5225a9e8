"""Refusing a job that cannot fit, with the options under which it would."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, free_disk, nearest_existing
from layerprobe.core.units import human_bytes
from layerprobe.extraction.estimate import Estimate
from layerprobe.extraction.extractor import Work
from layerprobe.extraction.settings import Settings
from layerprobe.store.cache import cache_path
from layerprobe.store.prune import PruneSelection, prune

if TYPE_CHECKING:
    from layerprobe.extraction.job import ExtractionJob

_LIMITS = (30_000, 10_000, 3000, 1000, 300, 100)
_SURE = 0.95  # an option that only just fits by its estimate might not
_EXTRA_TOKENS, _FILE_BYTES, _INDEX_FILES = 64, 8192, 80


class Rehearsed(NamedTuple):
    """A job, what it lacks, and what that will take."""

    job: "ExtractionJob"
    work: Work
    estimate: Estimate

    def lines(self) -> list[str]:
        """Its plan, text by text."""
        extractor, estimate = self.job.extractor, self.estimate
        return [
            f"{extractor.encoder.label} -> {extractor.path} (keeping {self.job.keep})",
            *(
                f"  {corpus.title}: {len(corpus.rows):,} rows, about "
                f"{estimate.text(corpus).tokens:,} tokens, {len(names)} array(s), "
                f"{human_bytes(estimate.part_size(corpus, names))}"
                for corpus, names in self.work
            ),
            f"  To extract: about {human_bytes(estimate.size(self.work))} on disk.",
        ]


def refuse(refusals: Iterable[str | None]) -> None:
    """Raise them, if there are any."""
    if reasons := "\n".join(filter(None, refusals)):
        raise LayerprobeError(reasons)


def ample_size(job: "ExtractionJob", work: Work) -> int:
    """Far more than `work` will take, without loading the model: a token for each character."""
    size, widths = 0, Counter[str]()
    for _, variants in job.needs:
        for each in (each for variant in variants for each in variant.ingredients):
            widths[each.layer] = max(widths[each.layer], each.width)
    for corpus, names in work:
        tokens = sum(map(len, corpus.rows)) + _EXTRA_TOKENS * len(corpus.rows)
        size += 16 * tokens + _FILE_BYTES * (_INDEX_FILES + 8 * len(names))
        for name in names:
            size += 4 * widths[name.layer] * (len(corpus.rows) if name.pooling else tokens)
    return size


def same_disk(one: StoragePath, other: StoragePath) -> bool:
    if not (isinstance(one, Path) and isinstance(other, Path)):
        return False
    return nearest_existing(one).stat().st_dev == nearest_existing(other).stat().st_dev


@dataclass(frozen=True)
class Demand:
    """What some jobs will write to one disk."""

    place: StoragePath
    jobs: Sequence[Rehearsed]
    beside: Callable[[float, Mapping[str, float]], float] = lambda cells, shares: 0
    """A run folder's bytes, for a share of its cells and of each text."""

    def refusal(self) -> str | None:
        """Why they cannot run, if they cannot."""
        size, free = self._size([(each, each.work) for each in self.jobs]), free_disk(self.place)
        if size <= free:
            return None
        ways = []
        for options in (self._pooled(), self._halved(), self._fewer_layers(), self._limited()):
            fitting = (f"{option}: {human_bytes(n)}" for option, n in options if n <= _SURE * free)
            ways += [way] if (way := next(fitting, None)) else []
        ways += self._elsewhere(size, free)
        return (
            f"This job needs about {human_bytes(size)} of disk at {self.place}, where "
            f"{human_bytes(free)} is free. Any one of these makes it fit:"
            + "".join(f"\n  {way}" for way in ways)
        )

    def _size(
        self,
        works: Sequence[tuple[Rehearsed, Work]],
        dtype: str | None = None,
        shares: Mapping[str, float] | None = None,
        cells: float = 1,
    ) -> float:
        stores = sum(each.estimate.size(work, dtype, shares) for each, work in works)
        return stores + self.beside(cells, shares or {})

    def _pooled(self) -> Iterator[tuple[str, float]]:
        works = [(each, replace(each.job, keep="pooled").missing()) for each in self.jobs]
        yield "--keep pooled", self._size(works)

    def _halved(self) -> Iterator[tuple[str, float]]:
        if any(each.job.extractor.settings.dtype != "float16" for each in self.jobs):
            works = [(each, each.job.missing(afresh=True)) for each in self.jobs]
            yield "--dtype float16", self._size(works, "float16")

    def _fewer_layers(self) -> Iterator[tuple[str, float]]:
        """Only layers that every encoder was asked for. Controls' stand-ins keep their own."""
        asked = [
            [v.choice.label for _, variants in each.job.needs for v in variants]
            for each in self.jobs
        ]
        several = [labels for labels in asked if len(set(labels)) > 1]
        every = list(dict.fromkeys(label for labels in several for label in labels))
        common = [label for label in every if all(label in labels for labels in several)]
        for first in range(len(common) == len(every), len(common)):
            kept, works = common[first:], []
            for each, labels in zip(self.jobs, asked, strict=True):
                needs = [
                    (
                        corpus,
                        [v for v in variants if v.choice.label in kept or labels not in several],
                    )
                    for corpus, variants in each.job.needs
                ]
                works.append((each, replace(each.job, needs=needs).missing()))
            size = self._size(works, cells=len(kept) / len(every))
            yield f"--layers {','.join(kept)} (fewer layers)", size

    def _limited(self) -> Iterator[tuple[str, float]]:
        tasks = {name: task for each in self.jobs for name, task in each.job.tasks.items()}
        works = [(each, each.job.missing(afresh=True)) for each in self.jobs]
        for limit in _LIMITS if tasks else ():
            shares = {
                name: len(set(task.subsample(limit, 0).sentences)) / len(set(task.sentences))
                for name, task in tasks.items()
            }
            if min(shares.values()) < 1:
                yield f"--limit {limit}", self._size(works, shares=shares)

    def _elsewhere(self, size: float, free: int) -> list[str]:
        folder = self.beside(1, {})
        if not self.jobs:
            return [f"--out on a disk with {human_bytes(size)} free"]
        stores = {each.job.extractor.path for each in self.jobs}
        cache = cache_path(self.jobs[0].job.extractor.settings.cache)
        option = "--cache" if all(store.parent == cache for store in stores) else "--out"
        ways = [f"{option} on a disk with {human_bytes(size - folder)} free, or on S3"]
        if folder > free:
            ways = [f"--cache and --out on a disk with {human_bytes(size)} free"]
        ours, names, freed = {store.name for store in stores}, list[str](), 0
        others = prune(cache, PruneSelection(everything=True), dry_run=True)
        for other in sorted(others, key=lambda o: -o.size) if same_disk(cache, self.place) else ():
            if other.name not in ours and other.size and free + freed < size:
                names, freed = [*names, other.name], freed + other.size
        if free + freed >= size:
            command = f"layerprobe cache prune {' '.join(names)} --cache {cache}"
            ways.append(f"`{command}`: frees {human_bytes(freed)}")
        return ways


def over_cap(settings: Settings, needed: float, what: str, options: str) -> str | None:
    """The refusal, if `--memory` is less than is `needed`."""
    if settings.memory is None or needed <= int(settings.memory):
        return None
    return (
        f"--memory is {human_bytes(int(settings.memory))}, but {what} needs about "
        f"{human_bytes(needed)}, with Python and its libraries. Allow that much, or use {options}."
    )


def model_over_cap(estimate: Estimate) -> str | None:
    """Weights cannot stream."""
    settings, label = estimate.extractor.settings, estimate.extractor.encoder.label
    options = ["--precision bf16"] * (settings.precision == "fp32")
    options += ["a smaller model, or less text at a time (--limit, or a shorter --text)"]
    return over_cap(settings, estimate.memory, f"running {label}", ", ".join(options))
