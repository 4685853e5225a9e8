"""Suits each scoring of a task to its conversations, and checks the steps that choose tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from layerprobe.core.messages import warn
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.token_checks import check_tokens
from layerprobe.runner.controls import Scoring


def with_their_texts(
    scorings: Iterable[Scoring], corpus: Corpus
) -> Iterator[tuple[Scoring, Corpus]]:
    """Yield each scoring of one encoder on one task, with the text that it reads.

    The main scoring is checked, and its examples get the warnings, so that the run saves them.
    """
    for scoring in scorings:
        role, entry, examples, _ = scoring
        if not role and not corpus.by_word:
            warnings = check_tokens(entry.extractor, corpus, entry.variants)
            for warning in warnings:
                warn(warning)
            if warnings:
                examples = replace(examples, warnings=(*examples.warnings, *warnings))
        has_own_encoder = role in CONTROLS and CONTROLS[role].encoder
        yield scoring._replace(examples=examples), corpus.plain if has_own_encoder else corpus
