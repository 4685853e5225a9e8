"""Defines `ExtractionJob`, which compares the layers that are wanted with what the store has."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger, warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.loading import load_examples
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.executor import Executor, LocalExecutor
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.failures import TextsFailed
from layerprobe.extraction.filling import fill_store
from layerprobe.extraction.pipeline import OutputArrays
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.store.part import ArrayName, Part

Needs = Sequence[tuple[Corpus, Sequence[Variant]]]
"""The variants that are wanted for each text."""


def sources(variants: Iterable[Variant]) -> OutputArrays:
    """Return every array that these variants could be read from: tokens first, then pooled."""
    wanted = [pooled for variant in variants for pooled in variant.pooled_layers]
    tokens = {ArrayName(pooled.layer): None for pooled in wanted}
    vectors = {ArrayName(pooled.layer, pooled.pooling): pooled.pooler for pooled in wanted}
    return {**tokens, **vectors}


@dataclass(frozen=True)
class ExtractionJob:
    """The variants that one encoder must be able to give for each text."""

    extractor: Extractor
    needs: Needs
    keep: str
    """'tokens' or 'pooled'."""
    tasks: Mapping[str, Examples] = field(default_factory=dict)
    """The examples of the texts that come from tasks, by the texts' names."""

    def missing(
        self, *, deep: bool = False, afresh: bool = False
    ) -> list[tuple[Corpus, OutputArrays]]:
        """Return the arrays to extract for each text that needs work.

        `deep` reads every stored byte. `afresh` answers as if nothing were stored.
        """

        def lacks(part: Part, name: ArrayName) -> bool:
            return afresh or not part.has(name, deep=deep)

        work: list[tuple[Corpus, OutputArrays]] = []
        corpora: dict[str, Corpus] = {}  # by part, as tasks with the same text share one
        for_sentences: defaultdict[str, list[Variant]] = defaultdict(list)
        for_words: defaultdict[str, list[Variant]] = defaultdict(list)
        for corpus, variants in self.needs:
            key = self.extractor.part(corpus).key
            corpora.setdefault(key, corpus)
            (for_words if corpus.by_word else for_sentences)[key].extend(variants)
        for key, corpus in corpora.items():
            part, arrays = self.extractor.part(corpus), sources(for_sentences[key])
            names = [name for name in arrays if not name.pooling and lacks(part, name)]
            if self.keep == "pooled":
                pooled = [name for name in arrays if name.pooling]
                pooled_layers = {name.layer for name in pooled}
                unpooled = [name for name in names if name.layer not in pooled_layers]
                # Skip a new pooled array if its tokens are stored: it can be computed on read.
                pooled = [n for n in pooled if ArrayName(n.layer) in names or part.array(n)]
                names = unpooled + [name for name in pooled if lacks(part, name)]
            word_layers = [name for name in sources(for_words[key]) if not name.pooling]
            names += [name for name in word_layers if lacks(part, name)]
            if names or not self.extractor.has_header or part.index_damage():
                work.append((corpus, {name: arrays.get(name) for name in names}))
        return work

    def run(self, executor: Executor | None = None, *, deep: bool) -> None:
        """Extract what is missing, by default in this process. `deep` is as for `missing`.

        If some texts fail, the others are finished before `TextsFailed` is raised.
        """
        work = self.missing(deep=deep)
        if not work:
            logger.info(f"Nothing to extract: {self.extractor.path} has it all.")
        try:
            fill_store(executor or LocalExecutor(self.extractor), work)
        except TextsFailed as error:
            self._finish(failed=error.reasons)
            raise
        self._finish(failed=())

    def _finish(self, failed: Collection[str]) -> None:
        """Report on each text whose part has not `failed`, and record its name in the store."""
        for corpus, _ in self.needs:
            if self.extractor.part(corpus).key in failed:
                continue
            self.extractor.report(corpus)
            with suppress(OSError):  # a finished store may be read-only
                self.extractor.record_name(corpus)


def keep_for(extractor: Extractor, chosen: str) -> str:
    """Word vectors are looked up again, not stored for each token, unless the user says so."""
    return "pooled" if extractor.encoder.lookup and extractor.settings.keep == "auto" else chosen


def load_task(task: Task, settings: Settings) -> Examples:
    """Load a task's examples, and subsample them if `--limit` is given."""
    if settings.limit and (package := task.format_rules.loaded_by):
        raise LayerprobeError(
            f"--limit cannot subsample {task.name}, since {package} chooses its examples. "
            "Sweep it without --limit."
        )
    examples = load_examples(task, settings.data, settings.seed)
    if not settings.limit:
        return examples
    few = examples.subsample(settings.limit, settings.seed)
    if few.document_count == examples.document_count:
        return few
    warning = (
        f"--limit leaves {few.document_count:,} of the {examples.document_count:,} documents of "
        f"{task.name}, with all the relevant ones, so scores are higher than on the whole corpus."
    )
    warn(warning)
    return replace(few, warnings=(*few.warnings, warning))
