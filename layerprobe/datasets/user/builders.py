"""The candidate examples that a treebank offers for each of SentEval's probing tasks."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from layerprobe.datasets.user.conll import TaggedSentence

LEAST_PER_CLASS = 20
_LENGTH_BINS, _MOST_WORDS = 6, 1000


class CandidateExample(NamedTuple):
    """A candidate example."""

    label: str
    tokens: Sequence[str]
    target: str = ""
    """A word that must not be a target in two splits."""


def _length_bins(sentences: Sequence[TaggedSentence]) -> list[str]:
    lengths = np.array([len(each.tokens) for each in sentences])
    lows = np.unique(np.quantile(lengths, np.arange(_LENGTH_BINS) / _LENGTH_BINS, method="lower"))
    names = [
        f"{low}-{high - 1}" for low, high in zip(lows, [*lows[1:], lengths.max() + 1], strict=True)
    ]
    return [f"{names[i]} words" for i in np.searchsorted(lows, lengths, "right") - 1]


def _length(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    return [
        CandidateExample(name, each.tokens)
        for name, each in zip(_length_bins(sentences), sentences, strict=True)
    ]


def _word_content(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    """The rarest content words that are frequent enough. A sentence has exactly one of them."""
    content = {
        w.form for s in sentences for w in s.words if w.tag in ("NOUN", "VERB", "ADJ", "ADV")
    }
    counts = Counter(token for each in sentences for token in set(each.tokens) if token in content)
    frequent = sorted((n, token) for token, n in counts.items() if n >= 1.5 * LEAST_PER_CLASS)
    # More targets would leave too few sentences with only one of them.
    within = np.cumsum([n for n, _ in frequent]) <= len(sentences) / 2
    targets = {token for _, token in frequent[: min(_MOST_WORDS, int(within.sum()))]}
    found = [[token for token in each.tokens if token in targets] for each in sentences]
    return [
        CandidateExample(own[0], each.tokens)
        for own, each in zip(found, sentences, strict=True)
        if len(own) == 1
    ]


def _depth(sentences: Sequence[TaggedSentence], rng: RandomState) -> list[CandidateExample]:
    """As many neighbouring depths as the data allows, with the same lengths in each."""
    cells: dict[tuple[int, str], list[TaggedSentence]] = {}
    bins = _length_bins(sentences)
    for i in rng.permutation(len(sentences)):
        cells.setdefault((max(sentences[i].depths()), bins[i]), []).append(sentences[i])
    depths, best = sorted({depth for depth, _ in cells}), []
    for size in range(2, 9):
        windows = []
        for start in range(len(depths) - size + 1):
            window = depths[start : start + size]
            counts = {b: min(len(cells.get((d, b), [])) for d in window) for b in sorted(set(bins))}
            windows.append(
                [
                    CandidateExample(str(d), s.tokens)
                    for d in window
                    for b, n in counts.items()
                    for s in cells.get((d, b), [])[:n]
                ]
            )
        if size == 2 or len(max(windows, key=len, default=[])) >= 2 * size * LEAST_PER_CLASS:
            best = max(windows, key=len, default=[])
    return best


def _bigram_shift(sentences: Sequence[TaggedSentence], rng: RandomState) -> list[CandidateExample]:
    """Neither the first word nor punctuation moves."""
    items: list[CandidateExample] = []
    for i in rng.permutation(len(sentences)):
        tokens = list(sentences[i].tokens)
        marks = {word.form for word in sentences[i].words if word.tag == "PUNCT"}
        places = [k for k in range(1, len(tokens) - 1) if len({*tokens[k : k + 2]} - marks) == 2]
        if places:
            k, inverted = places[rng.randint(len(places))], len(items) % 2
            if inverted:
                tokens[k : k + 2] = tokens[k + 1], tokens[k]
            items.append(CandidateExample("inverted" if inverted else "original", tokens))
    return items


def _tense(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    """Of a main verb that is finite itself."""
    return [
        CandidateExample(word.feature("Tense"), each.tokens, word.form.casefold())
        for each in sentences
        for word in each.words
        if (word.head, word.tag) == (0, "VERB") and word.feature("VerbForm") in ("Fin", "_")
    ]


def _number(
    relation: str, sentences: Sequence[TaggedSentence], _: RandomState
) -> list[CandidateExample]:
    """Of the main clause's only subject or object, if that is a noun without a conjunct."""
    items = []
    for each in sentences:
        root = each.depths().index(0) + 1
        found = [
            (place, word)
            for place, word in enumerate(each.words, 1)
            if word.head == root and word.relation.partition(":")[0] == relation
        ]
        joined = {word.head for word in each.words if word.relation.startswith("conj")}
        if len(found) == 1 and found[0][1].tag == "NOUN" and found[0][0] not in joined:
            items.append(
                CandidateExample(
                    found[0][1].feature("Number"), each.tokens, found[0][1].form.casefold()
                )
            )
    return items


BUILDERS: dict[str, Callable[[Sequence[TaggedSentence], RandomState], list[CandidateExample]]] = {
    "length": _length,
    "word-content": _word_content,
    "tree-depth": _depth,
    "bigram-shift": _bigram_shift,
    "tense": _tense,
    "subj-number": partial(_number, "nsubj"),
    "obj-number": partial(_number, "obj"),
}
