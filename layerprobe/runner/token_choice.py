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
    scorings: Iterable[Scoring], corpus: Corpus
) -> Iterator[tuple[Scoring, Corpus]]:
    """Yield the scorings of one encoder on one task, each with the text that it reads.

    The main one must come first. It is checked, and its examples get the warnings, so that the run
    saves them. The others follow it in whether they pool spans.
    """
    uses_spans = False
    for scoring in scorings:
        role, entry, examples, _ = scoring
        variants = entry.variants
        if not role and not corpus.by_word:
            with collecting_warnings() as warnings:
                variants = checked_variants(
                    entry.extractor, corpus, variants, is_default=entry.pooling is None
                )
            if warnings:
                examples = replace(examples, warnings=(*examples.warnings, *warnings))
            uses_spans = any(variant.pooling.by_span for variant in variants)
            if corpus.spans is not None and not uses_spans:
                logger.warning(f"{corpus.title} has spans, but no variant pools them with /span.")
        elif uses_spans and entry.pooling is None:
            variants = [over_spans(variant) for variant in variants]
        # A control's own encoder has no chat template, and reads the messages' words.
        text = corpus.plain if role in CONTROLS and CONTROLS[role].encoder else corpus
        for part in _by_use_of_spans(scoring._replace(examples=examples), variants):
            yield part, text


def _by_use_of_spans(scoring: Scoring, variants: list[Variant]) -> list[Scoring]:
    """Divide a scoring, so that variants without /span score as on a table without spans."""
    role, entry, examples, _ = scoring
    if examples.spans is None:
        return [scoring]
    parts = []
    # Spans come last, since run.json describes a task by its last plan.
    for by_span, seen in ((False, examples.without_spans()), (True, examples)):
        if chosen := [variant for variant in variants if variant.pooling.by_span == by_span]:
            parts.append(scoring._replace(entry=entry.with_variants(chosen), examples=seen))
    return parts[-1:] if role in CONTROLS and CONTROLS[role].is_shared else parts
