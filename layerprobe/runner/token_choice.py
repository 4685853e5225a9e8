"""Suits each scoring of a task to the task's conversations and spans, and checks its poolings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from layerprobe.core.messages import collecting_warnings, logger
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.token_checks import checked_variants
from layerprobe.pooling.span_variants import over_spans
from layerprobe.pooling.variants import Variant
from layerprobe.runner.controls import Scoring


def with_their_texts(
    scorings: Iterable[Scoring], corpus: Corpus, of_task: Corpus
) -> Iterator[tuple[Scoring, Corpus]]:
    """Yield the scorings of one encoder on one task, each with the text that it reads.

    The main one must come first, and the others pool spans where it does. Each is divided in two
    if only some of its variants pool spans. `corpus` is what the encoder reads. That is the task's
    own text, `of_task`, except for arrays.
    """
    main, *others = scorings
    main = _checked(main, corpus)
    uses = {v.pooling.by_span and corpus.spans is not None for v in main.entry.variants}
    pools_spans = any(uses)
    for scoring in (main, *others):
        entry, text = scoring.entry, corpus
        variants = entry.variants
        if scoring.role in CONTROLS and CONTROLS[scoring.role].encoder:
            # It has no chat template, so it reads the messages' words.
            text = of_task.plain
            variants = [over_spans(v) if by_span else v for by_span in uses for v in variants]
            if pools_spans:
                checked_variants(entry.extractor, text, variants, is_default=False)
        elif pools_spans and entry.pooling is None:
            variants = [over_spans(variant) for variant in variants]
        for part in _by_use_of_spans(scoring, variants):
            yield part, text


def _checked(main: Scoring, corpus: Corpus) -> Scoring:
    """Return the main scoring with its final variants, and with their warnings for the run."""
    if corpus.by_word:
        return main
    entry, examples = main.entry, main.examples
    with collecting_warnings() as warnings:
        variants = checked_variants(
            entry.extractor, corpus, entry.variants, is_default=entry.pooling is None
        )
    if warnings:
        examples = replace(examples, warnings=(*examples.warnings, *warnings))
    if corpus.spans is not None and not any(variant.pooling.by_span for variant in variants):
        logger.warning(f"{corpus.title} has spans, but no variant pools them with /span.")
    return main._replace(entry=entry.with_variants(variants), examples=examples)


def _by_use_of_spans(scoring: Scoring, variants: list[Variant]) -> Iterator[Scoring]:
    """Divide a scoring, so that variants without /span score as on a table without spans."""
    examples = scoring.examples
    if examples.spans is None:
        yield scoring
        return
    # Spans come last, since run.json describes a task by its last plan.
    for by_span, seen in ((False, examples.without_spans()), (True, examples)):
        if chosen := [variant for variant in variants if variant.pooling.by_span == by_span]:
            yield scoring._replace(entry=scoring.entry.with_variants(chosen), examples=seen)
