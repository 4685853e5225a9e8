"""Tokenising for encoders whose tokens are words."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from layerprobe.core.ragged import Strings, Tokenized, gather_index


@cache
def _moses() -> Any:
    from sacremoses import MosesTokenizer

    return MosesTokenizer(lang="en")


def tokenize_words(texts: Sequence[str], pretokenized: bool) -> Tokenized:
    """One token per word: split at whitespace, or by Moses as SentEval's own text was."""
    words = Strings.of(
        text.split() if pretokenized else _moses().tokenize(text, escape=False) for text in texts
    )
    return Tokenized(
        tokens=words,
        words=words,
        token_word=gather_index(np.zeros_like(words.lengths), words.lengths).astype(np.int32),
        special=np.zeros(len(words.ids), bool),
        truncated=np.zeros(len(texts), bool),
    )
