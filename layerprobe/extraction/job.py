"""Deciding what to extract: tokens or pooled vectors, and only what the store lacks."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from layerprobe.core.messages import logger
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.loading import load_examples
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.pipeline import OutputArrays
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.store.part import ArrayName, Part

Needs = Sequence[tuple[Corpus, Sequence[Variant]]]


def sources(variants: Iterable[Variant]) -> OutputArrays:
    """Every array that these variants could be read from: the layers' own, then the pooled."""
    wanted = [ingredient for variant in variants for ingredient in variant.ingredients]
    pooled = {ArrayName(each.layer, each.pooling): each.pooler for each in wanted}
    return {**{ArrayName(each.layer): None for each in wanted}, **pooled}


@dataclass(frozen=True)
class ExtractionJob:
    """The variants that one encoder must be able to give for each text."""

    extractor: Extractor
    needs: Needs
    keep: str
    """'tokens' or 'pooled'."""
    tasks: Mapping[str, Examples] = field(default_factory=dict)
    """Those behind the texts, by the texts' names."""

    def missing(
        self, *, deep: bool = False, afresh: bool = False
    ) -> list[tuple[Corpus, OutputArrays]]:
        """The arrays to extract for each text that needs work.

        `deep` reads every stored byte. `afresh` answers as if nothing were stored.
        """

        def lacks(part: Part, name: ArrayName) -> bool:
            return afresh or not part.has(name, deep=deep)

        work: list[tuple[Corpus, OutputArrays]] = []
        by_part: dict[str, tuple[Corpus, list[Variant], list[Variant]]] = {}
        for corpus, variants in self.needs:  # tasks with the same text share a part
            shared = by_part.setdefault(self.extractor.part(corpus).key, (corpus, [], []))
            (shared[2] if corpus.by_word else shared[1]).extend(variants)
        for corpus, variants, by_word in by_part.values():
            part, arrays = self.extractor.part(corpus), sources(variants)
            names = [n for n in arrays if not n.pooling and lacks(part, n)]
            if self.keep == "pooled":  # stored tokens spare any pooled array not yet begun
                pooled = [name for name in arrays if name.pooling]
                own = [n for n in names if all(n.layer != other.layer for other in pooled)]
                pooled = [n for n in pooled if ArrayName(n.layer) in names or part.array(n)]
                names = own + [name for name in pooled if lacks(part, name)]
            layers = [n for n in sources(by_word) if not n.pooling]
            names += [name for name in layers if lacks(part, name)]
            if names or not self.extractor.has_header or part.index_damage():
                work.append((corpus, {name: arrays.get(name) for name in names}))
        return work

    def run(self, *, deep: bool) -> None:
        """Extract what is missing."""
        work = self.missing(deep=deep)
        if not work:
            logger.info(f"Nothing to extract: {self.extractor.path} has it all.")
        self.extractor.fill(work)
        for corpus, _ in self.needs:
            self.extractor.report(corpus)
            with suppress(OSError):  # a finished store may be read-only
                self.extractor.part(corpus).add_name(corpus.name, corpus.origin, corpus.training)


def keep_for(extractor: Extractor, chosen: str) -> str:
    """Word vectors are looked up again, not stored for each token, unless the user says so."""
    return "pooled" if extractor.encoder.lookup and extractor.settings.keep == "auto" else chosen


def load_task(task: Task, settings: Settings) -> Examples:
    """A task's examples, after `--limit`."""
    examples = load_examples(task, settings.data, settings.seed)
    return examples.subsample(settings.limit, settings.seed) if settings.limit else examples
