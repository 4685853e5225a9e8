"""Checks, before any long work, that an encoder can read a text and the poolings find tokens."""

from collections.abc import Sequence

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.messages import logger, warn
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.words import tokenize_words
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.extractor import Extractor
from layerprobe.pooling.span_variants import over_spans
from layerprobe.pooling.token_steps import choose_tokens, steps_label
from layerprobe.pooling.variants import Variant


def checked_variants(
    extractor: Extractor, corpus: Corpus, variants: Sequence[Variant], *, is_default: bool
) -> list[Variant]:
    """Return the variants to compute for a text, or raise if they cannot be computed.

    With `is_default`, the user has named no pooling, and so a text's spans are pooled if it has
    any. A warning counts the rows in which a variant's steps choose no token.
    """
    label = extractor.encoder.label
    has_tokens = any(variant.pooling.poolers for variant in variants)
    defaults_to_spans = is_default and has_tokens and corpus.spans is not None
    asks_for_spans = any(variant.pooling.by_span for variant in variants)
    if asks_for_spans and corpus.spans is None:
        advice = corpus.span_problem or "It needs a table with a span column."
        raise LayerprobeError(f"/span finds no spans in {corpus.title}. {advice}")
    if corpus.is_chat or asks_for_spans or defaults_to_spans:
        text, rows = _tokens(extractor, corpus)
    else:  # any plain text shows what a step can find in these, so they are not tokenised twice
        text, rows = tokenize_words(["plain text"], True), np.zeros(1, np.int64)
    cut = [] if text.spans is None else text.spans.cut_rows.tolist()
    if (asks_for_spans or defaults_to_spans) and text.spans is None:
        problem = f"{label} gives no character offsets for the tokens of {corpus.title}"
        if asks_for_spans:
            raise LayerprobeError(f"{problem}, which /span needs. Use another encoder or pooling.")
        warn(f"{problem}, so it pools whole texts, and ignores the spans.")
    elif defaults_to_spans and not corpus.spans_are_named and cut:
        warn(
            f"{corpus.place(cut[0])}: a span is cut off by the max_length of {label}, as in "
            f"{len(cut):,} row(s) in all. So it pools whole texts, and ignores the spans. To pool "
            "those, raise --set max_length=N or use --set long=windows."
        )
    elif defaults_to_spans:
        variants = [over_spans(variant) for variant in variants]
        logger.warning(
            f"{corpus.title} has spans, so {label} pools over them. For whole texts, write "
            "FILE@span=none, or name a pooling without /span."
        )
    for steps in dict.fromkeys(variant.pooling.token_steps for variant in variants):
        if not steps:
            continue
        empty = choose_tokens(steps, text).empty_rows(rows, corpus.title, corpus.place)
        if len(empty):
            warn(
                f"With {label}, {steps_label(steps)} selects no token in {len(empty):,} of the "
                f"{len(rows):,} rows of {corpus.title}, which pool to zeros. "
                f"First: {corpus.place(int(empty[0]))}."
            )
    return list(variants)


def _tokens(extractor: Extractor, corpus: Corpus) -> tuple[Tokenized, Ints]:
    """Return a text's tokens and the sentence of each row, from the store if it has them."""
    part = extractor.part(corpus)
    if not part.index_damage():
        return part.tokenized(TOKENS), part.index("rows")
    plan = make_plan(corpus, extractor.encoder)
    return plan.tokenized, plan.rows
