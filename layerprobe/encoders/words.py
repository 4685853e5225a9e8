"""Tokenising for encoders whose tokens are words."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from layerprobe.core.ragged import Strings, Tokenized, gather_index, offsets_of

_VISIBLE = re.compile(r"[^\s\x00-\x1f]")  # Moses drops control characters
_NLTK_QUOTES = ("``", "''")


@cache
def _moses() -> Any:
    from sacremoses import MosesTokenizer

    return MosesTokenizer(lang="en")


def split_moses(text: str) -> list[str]:
    """Split `text` into words with the Moses tokeniser, as SentEval's own text was split."""
    return list(_moses().tokenize(text, escape=False))


def split_nltk(text: str) -> list[str]:
    """Split `text` into words with NLTK, without its sentence splitter, which needs a download."""
    from nltk.tokenize import word_tokenize

    return list(word_tokenize(text, preserve_line=True))


def tokenize_words(
    texts: Sequence[str], pretokenized: bool, split: Callable[[str], list[str]] = split_moses
) -> Tokenized:
    """Make each word one token, splitting at whitespace if `pretokenized`, or else by `split`."""
    words = Strings.of(text.split() if pretokenized else split(text) for text in texts)
    return Tokenized(
        tokens=words,
        words=words,
        token_word=gather_index(np.zeros_like(words.lengths), words.lengths).astype(np.int32),
        special=np.zeros(len(words.ids), bool),
        truncated=np.zeros(len(texts), bool),
    )


def with_word_offsets(text: Tokenized, texts: Sequence[str]) -> Tokenized:
    """Return `text` with each token's `characters`, which are those of its word in `texts`.

    It comes back without them unless every ordinary token is a whole word that can be found.
    """
    ordinary = ~text.special
    word_of_token = text.word_indices()[ordinary]
    if (text.token_word[ordinary] < 0).any() or (np.diff(word_of_token) == 0).any():
        return text
    words = [text.words.vocabulary[number] for number in text.words.ids]
    ranges = []
    for sentence, (start, stop) in zip(
        texts, pairwise(offsets_of(text.words.lengths)), strict=True
    ):
        if (found := _word_ranges(sentence, words[start:stop])) is None:
            return text
        ranges += found
    characters = np.full((len(ordinary), 2), -1, np.int32)
    characters[ordinary] = np.array(ranges, np.int32).reshape(-1, 2)[word_of_token]
    return replace(text, characters=characters)


def _word_ranges(sentence: str, words: Sequence[str]) -> list[tuple[int, int]] | None:
    """Return each word's start and stop in `sentence`, or None if the words do not spell it."""
    positions = [character.start() for character in _VISIBLE.finditer(sentence)]
    visible = "".join(sentence[position] for position in positions)
    ranges, done = [], 0
    for word in words:
        spelling = "".join(_VISIBLE.findall(word))
        if word in _NLTK_QUOTES and not visible.startswith(word, done):
            spelling = '"' if visible.startswith('"', done) else "''"
        if not visible.startswith(spelling, done):
            return None
        last = done + len(spelling) - 1
        ranges.append((positions[done], positions[last] + 1) if spelling else (-1, -1))
        done += len(spelling)
    return ranges


def with_boundaries(text: Tokenized, opening: str | None, closing: str | None) -> Tokenized:
    """Return `text` with the special tokens `opening` and `closing` around each sentence.

    Either may be None. `text` must have no subsets.
    """
    tokens = text.tokens
    numbers = {token: number for number, token in enumerate(tokens.vocabulary)}
    before, after = (1 if opening else 0), (1 if closing else 0)  # tokens added at each end
    lengths = tokens.lengths + before + after
    offsets = offsets_of(lengths)
    ids, token_word = np.empty(offsets[-1], np.int32), np.full(offsets[-1], -1, np.int32)
    special = np.ones(offsets[-1], bool)
    inner = gather_index(offsets[:-1] + before, tokens.lengths)
    ids[inner], token_word[inner], special[inner] = tokens.ids, text.token_word, text.special
    for token, indices in ((opening, offsets[:-1]), (closing, offsets[1:] - 1)):
        if token:
            ids[indices] = numbers.setdefault(token, len(numbers))
    tokens = Strings(list(numbers), ids, lengths)
    return Tokenized(tokens, text.words, token_word, special, text.truncated, unknown=text.unknown)
