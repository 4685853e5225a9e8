"""Deciding what to extract: tokens or pooled vectors, and only what the store lacks."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from layerprobe.core.console import human_bytes, notice
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lists import CommaList
from layerprobe.datasets.catalogue import Task, select_tasks
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.loading import load_examples
from layerprobe.extraction.compute import pooled_name
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.poolings import parse_poolings
from layerprobe.pooling.variants import Variant, parse_variants
from layerprobe.store.part import ArrayName

Needs = Sequence[tuple[Corpus, Sequence[Variant]]]


@dataclass(frozen=True)
class Job:
    """The variants that one encoder must be able to give for each text."""

    extractor: Extractor
    needs: Needs
    keep: str
    """'tokens' or 'pooled'."""

    def missing(self, *, deep: bool = False) -> list[tuple[Corpus, list[ArrayName]]]:
        """The arrays to extract for each text that needs work. `deep` reads every stored byte."""
        work = []
        by_part: dict[str, tuple[Corpus, list[Variant]]] = {}
        for corpus, variants in self.needs:  # tasks with the same text share a part
            by_part.setdefault(self.extractor.part(corpus).key, (corpus, []))[1].extend(variants)
        for corpus, variants in by_part.values():
            part = self.extractor.part(corpus)
            wanted = dict.fromkeys(pair for variant in variants for pair in variant.ingredients)
            layers = dict.fromkeys(ArrayName(layer) for layer, _ in wanted)
            names = [name for name in layers if not part.has(name, deep=deep)]
            if self.keep == "pooled":  # stored tokens spare any pooled array not yet begun
                drop = self.extractor.settings.drop_special
                pooled = [pooled_name(layer, pooling, drop) for layer, pooling in wanted]
                pooled = [n for n in pooled if ArrayName(n.layer) in names or part.array(n)]
                names = [name for name in pooled if not part.has(name, deep=deep)]
            if names or part.index_damage():
                work.append((corpus, names))
        return work

    def describe(self) -> str:
        """The plan, with its size on disk."""
        lines = [f"{self.extractor.encoder.label} -> {self.extractor.path} (keeping {self.keep})"]
        total = 0
        for corpus, names in self.missing():
            tokens, size = self.extractor.size(corpus, names)
            total += size
            lines.append(
                f"  {corpus.title}: {len(corpus.rows):,} rows, about {tokens:,} tokens, "
                f"{len(names)} array(s), {human_bytes(size)}"
            )
        return "\n".join([*lines, f"  To extract: about {human_bytes(total)} on disk."])

    def run(self, *, deep: bool) -> None:
        """Extract what is missing."""
        work = self.missing(deep=deep)
        if not work:
            notice(f"Nothing to extract: {self.extractor.path} has it all.")
        self.extractor.fill(work)
        for corpus, _ in self.needs:
            self.extractor.report(corpus)
            with suppress(OSError):  # a finished store may be read-only
                self.extractor.part(corpus).add_name(corpus.name, corpus.origin)


def choose_keep(keep: str, studies: Sequence[tuple[Extractor, Needs]]) -> str:
    """Resolve `--keep auto`: tokens, if all that are still to come fit in half the free disk."""
    if keep != "auto":
        return keep
    size = 0
    for extractor, needs in studies:
        missing = Job(extractor, needs, "tokens").missing()
        size += sum(extractor.size(corpus, names)[1] for corpus, names in missing)
        if len(studies) > 1:
            extractor.encoder.unload()
    place = studies[0][0].path.absolute()
    free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
    chosen = "tokens" if size <= free / 2 else "pooled"
    notice(
        f"Keeping {chosen}: the tokens still to extract take about {human_bytes(size)}, "
        f"and {human_bytes(free)} of disk is free."
    )
    return chosen


def load_task(task: Task, settings: Settings) -> Examples:
    """A task's examples, after `--limit`."""
    examples = load_examples(task, settings.data)
    return examples.subsample(settings.limit, settings.seed) if settings.limit else examples


def plan_extraction(
    encoder: str | Path,
    text: str | Path | Iterable[str] | None,
    tasks: CommaList | None,
    layers: CommaList,
    pooling: CommaList,
    pretokenized: bool,
    out: str | Path | None,
    settings: Settings,
) -> Job:
    """Check the arguments of `extract`, and work out its job."""
    parse_poolings(pooling)
    if text is None:
        chosen = select_tasks("starter" if tasks is None else tasks)
        corpora = [Corpus.of_task(load_task(task, settings)) for task in chosen]
    elif tasks is not None:
        raise LayerprobeError("Give --tasks or --text, not both. A second run can add the other.")
    elif settings.limit:
        raise LayerprobeError("--limit subsamples tasks only. With --text, use a shorter file.")
    else:
        corpora = [Corpus.of_text(text, pretokenized)]
    extractor = Extractor(settings.open_encoder(encoder), settings, out)
    variants = parse_variants(layers, pooling, extractor.widths)
    needs = [(corpus, variants) for corpus in corpora]
    keep = choose_keep(settings.keep, [(extractor, needs)])
    if keep == "tokens" and (settings.drop_special or variants[0].poolings != ("mean",)):
        notice("Tokens are kept whole: give --pooling and --special-tokens when you pool them.")
    return Job(extractor, needs, keep)
