"""Labelling a treebank's sentences for each of SentEval's probing tasks, before any split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from layerprobe.datasets.user.conll import TaggedSentence

MIN_PER_CLASS = 20
_LENGTH_BINS = 6
_MAX_TARGET_WORDS = 1000
_CONTENT_TAGS = ("NOUN", "VERB", "ADJ", "ADV")


class CandidateExample(NamedTuple):
    """A labelled sentence, which balancing the classes may still drop."""

    label: str
    tokens: Sequence[str]
    target: str = ""
    """A word that must not be a target in two splits."""


def _length_bins(sentences: Sequence[TaggedSentence]) -> list[str]:
    """Return each sentence's bin of length, such as '5-8 words'. The bins are quantiles."""
    lengths = np.array([len(sentence.tokens) for sentence in sentences])
    lows = np.unique(np.quantile(lengths, np.arange(_LENGTH_BINS) / _LENGTH_BINS, method="lower"))
    stops = [*lows[1:], lengths.max() + 1]
    names = [f"{low}-{stop - 1} words" for low, stop in zip(lows, stops, strict=True)]
    return [names[i] for i in np.searchsorted(lows, lengths, "right") - 1]


def _length(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    """Label each sentence with its bin of length."""
    return [
        CandidateExample(name, sentence.tokens)
        for name, sentence in zip(_length_bins(sentences), sentences, strict=True)
    ]


def _word_content(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    """Label the sentences that have exactly one target word with that word.

    The targets are the rarest content words that are frequent enough to make a class.
    """
    content = {
        word.form for sentence in sentences for word in sentence.words if word.tag in _CONTENT_TAGS
    }
    counts = Counter(token for sentence in sentences for token in set(sentence.tokens) & content)
    frequent = sorted((n, token) for token, n in counts.items() if n >= 1.5 * MIN_PER_CLASS)
    # More targets would leave too few sentences with only one of them.
    within = np.cumsum([n for n, _ in frequent]) <= len(sentences) / 2
    targets = {token for _, token in frequent[: min(_MAX_TARGET_WORDS, int(within.sum()))]}
    examples = []
    for sentence in sentences:
        found = [token for token in sentence.tokens if token in targets]
        if len(found) == 1:
            examples.append(CandidateExample(found[0], sentence.tokens))
    return examples


def _depth(sentences: Sequence[TaggedSentence], rng: RandomState) -> list[CandidateExample]:
    """Label sentences with their tree's depth, for as many neighbouring depths as the data allows.

    Every depth gets the same number of sentences from each bin of length.
    """
    bins = _length_bins(sentences)
    by_depth_and_bin: defaultdict[tuple[int, str], list[TaggedSentence]] = defaultdict(list)
    for i in rng.permutation(len(sentences)):
        by_depth_and_bin[max(sentences[i].depths()), bins[i]].append(sentences[i])
    depths = sorted({depth for depth, _ in by_depth_and_bin})

    def matched_in_length(window: list[int]) -> list[CandidateExample]:
        counts = {
            length: min(len(by_depth_and_bin[depth, length]) for depth in window)
            for length in sorted(set(bins))
        }
        return [
            CandidateExample(str(depth), sentence.tokens)
            for depth in window
            for length, count in counts.items()
            for sentence in by_depth_and_bin[depth, length][:count]
        ]

    best: list[CandidateExample] = []
    for classes in range(2, 9):
        windows = [depths[start : start + classes] for start in range(len(depths) - classes + 1)]
        largest = max(map(matched_in_length, windows), key=len, default=[])
        if classes == 2 or len(largest) >= 2 * classes * MIN_PER_CLASS:
            best = largest
    return best


def _bigram_shift(sentences: Sequence[TaggedSentence], rng: RandomState) -> list[CandidateExample]:
    """Swap two adjacent words in every other sentence, and label each as inverted or original.

    Neither the first word nor punctuation moves.
    """
    examples: list[CandidateExample] = []
    for i in rng.permutation(len(sentences)):
        tokens = list(sentences[i].tokens)
        marks = {word.form for word in sentences[i].words if word.tag == "PUNCT"}
        starts = [k for k in range(1, len(tokens) - 1) if len({*tokens[k : k + 2]} - marks) == 2]
        if starts:
            k = starts[rng.randint(len(starts))]
            inverted = len(examples) % 2 == 1
            if inverted:
                tokens[k], tokens[k + 1] = tokens[k + 1], tokens[k]
            examples.append(CandidateExample("inverted" if inverted else "original", tokens))
    return examples


def _tense(sentences: Sequence[TaggedSentence], _: RandomState) -> list[CandidateExample]:
    """Label sentences with the tense of their main verb, if that verb is itself finite."""
    return [
        CandidateExample(word.feature("Tense"), sentence.tokens, word.form.casefold())
        for sentence in sentences
        for word in sentence.words
        if (word.head, word.tag) == (0, "VERB") and word.feature("VerbForm") in ("Fin", "_")
    ]


def _number(
    relation: str, sentences: Sequence[TaggedSentence], _: RandomState
) -> list[CandidateExample]:
    """Label sentences with the number of the main clause's subject or object, as `relation` says.

    It must be the only one, and a noun without a conjunct.
    """
    examples = []
    for sentence in sentences:
        root = sentence.depths().index(0) + 1
        dependents = [
            (position, word)
            for position, word in enumerate(sentence.words, 1)
            if word.head == root and word.relation.partition(":")[0] == relation
        ]
        if len(dependents) != 1:
            continue
        position, noun = dependents[0]
        conjoined = {word.head for word in sentence.words if word.relation.startswith("conj")}
        if noun.tag == "NOUN" and position not in conjoined:
            examples.append(
                CandidateExample(noun.feature("Number"), sentence.tokens, noun.form.casefold())
            )
    return examples


BUILDERS: dict[str, Callable[[Sequence[TaggedSentence], RandomState], list[CandidateExample]]] = {
    "length": _length,
    "word-content": _word_content,
    "tree-depth": _depth,
    "bigram-shift": _bigram_shift,
    "tense": _tense,
    "subj-number": partial(_number, "nsubj"),
    "obj-number": partial(_number, "obj"),
}
