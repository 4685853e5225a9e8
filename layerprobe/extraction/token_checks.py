"""Checks, before any long work, that an encoder can read a text and the poolings find tokens."""

from collections.abc import Iterable

import numpy as np

from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.words import tokenize_words
from layerprobe.extraction.corpus import Corpus, make_plan
from layerprobe.extraction.extractor import Extractor
from layerprobe.pooling.token_steps import ChosenTokens, steps_label
from layerprobe.pooling.variants import Variant


def check_tokens(extractor: Extractor, corpus: Corpus, variants: Iterable[Variant]) -> list[str]:
    """Raise if the variants cannot be computed for this text, and else return warnings about it.

    The warnings count the rows in which a variant's steps choose no token.
    """
    text, rows = _tokens(extractor, corpus)
    warnings = []
    for steps in dict.fromkeys(variant.pooling.token_steps for variant in variants):
        if steps and len(empty := ChosenTokens(steps, text).empty_rows(rows, corpus.title)):
            warnings.append(
                f"With {extractor.encoder.label}, {steps_label(steps)} selects no token in "
                f"{len(empty):,} of the {len(rows):,} rows of {corpus.title}, which pool to zeros. "
                f"First: {corpus.place(int(empty[0]))}."
            )
    return warnings


def _tokens(extractor: Extractor, corpus: Corpus) -> tuple[Tokenized, Ints]:
    """Return a text's tokens and the sentence of each row, from the store if it has them."""
    if not corpus.is_chat:  # any plain text shows what a step can find, so none is tokenised twice
        return tokenize_words(["plain text"], True), np.zeros(1, np.int64)
    part = extractor.part(corpus)
    if not part.index_damage():
        return part.tokenized(TOKENS), part.index("rows")
    plan = make_plan(corpus, extractor.encoder)
    return plan.tokenized, plan.rows
