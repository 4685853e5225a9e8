"""Generating the five starter tasks, with balanced labels in every split."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from . import lexicon
from .grammar import (
    NUMBERS,
    OPPOSITE,
    TENSES,
    Grammar,
    GrammarToken,
    spell,
)
from .rng import PortableRandom

GeneratedRow = tuple[str, str, str]
"""An example as (split, label, sentence). A tab separates the sentences of a pair."""

_SentenceDraw = Callable[[str, str, int], list[str] | None]
"""Given a split, a label and a length, returns tokens, or None to be called again."""

K = TypeVar("K")
T = TypeVar("T")

SPLIT_SIZES = {"tr": 2400, "va": 600, "te": 900}

# SentEval's bins, which count punctuation.
LENGTH_BINS = {
    "0": range(5, 9),
    "1": range(9, 13),
    "2": range(13, 17),
    "3": range(17, 21),
    "4": range(21, 25),
    "5": range(25, 29),
}

# Many are close in meaning, so that the topic of a sentence does not identify its target.
_TARGETS = {
    "person": """
        teacher professor student doctor nurse dentist writer poet editor reporter singer musician
        artist painter guest visitor tourist stranger officer inspector detective captain uncle aunt
    """,
    "animal": "dog puppy cat kitten horse pony donkey mule lion tiger rat mouse",
    "thing": "box basket bag suitcase bottle jar cup bowl lamp lantern coat jacket",
    "place": "village town city church chapel temple castle palace hotel inn cafe restaurant",
}

_LENGTHS = range(8, 17)

# Which split gets each of ten consecutive words.
_SPLIT_CYCLE = ("tr", "te", "va", "tr", "te", "tr", "va", "tr", "te", "tr")

# At this rate, a sentence with two distractors, at least one of them contrary, is as likely to
# hold a majority against its label as for it. Counting forms then says nothing.
_CONTRARY_RATE = 2 / 3

# The other sentences are unconstrained, which leaves some easy ones with no distractor at all.
_CONTRARY_SHARE = 0.75


def fill_splits(
    rng: PortableRandom,
    labels: Sequence[str],
    attempt: _SentenceDraw,
    lengths: Sequence[int] = _LENGTHS,
    sizes: Mapping[str, int] = SPLIT_SIZES,
) -> list[GeneratedRow]:
    """Fill the splits with distinct sentences, giving every label the same list of lengths."""
    rows: list[GeneratedRow] = []
    seen: set[str] = set()
    for split, size in sizes.items():
        block: list[GeneratedRow] = []
        for index in range(size // len(labels)):
            for label in labels:
                sentence = ""
                while not sentence or sentence in seen:
                    sentence = " ".join(attempt(split, label, lengths[index % len(lengths)]) or ())
                seen.add(sentence)
                block.append((split, label, sentence))
        rows += rng.shuffled(block)
    return rows


def _words_of_split(groups: Mapping[K, Sequence[T]], split: str) -> dict[K, list[T]]:
    """Return one split's words from every group.

    Distractors come from the same share as targets. Otherwise a word that signals one label in
    training would turn up in test sentences only as a distractor, signalling the other.
    """
    return {
        key: [
            word
            for index, word in enumerate(words)
            if _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)] == split
        ]
        for key, words in groups.items()
    }


def _with_distractor(
    rng: PortableRandom, label: str, draw: Callable[[], list[GrammarToken]]
) -> list[str]:
    """Draw a sentence that usually has a word of the opposite tense or number to ``label``."""
    required = rng.flip(_CONTRARY_SHARE)
    words = draw()
    while required and all(word.tag != OPPOSITE[label] for word in words):
        words = draw()
    return spell(words)


def sentence_length(seed: int = 1, sizes: Mapping[str, int] = SPLIT_SIZES) -> list[GeneratedRow]:
    """Generate the task whose label, 0 to 5, is the bin of the sentence's number of tokens."""
    rng = PortableRandom(seed)
    grammar = Grammar(rng)

    def attempt(split: str, label: str, length: int) -> list[str]:
        return spell(grammar.sentence(rng.pick(LENGTH_BINS[label])))

    return fill_splits(rng, list(LENGTH_BINS), attempt, sizes=sizes)


def word_content() -> list[GeneratedRow]:
    """Generate the task whose label is the one of 60 target nouns that the sentence contains."""
    rng = PortableRandom(2)
    kinds = {target: kind for kind, targets in _TARGETS.items() for target in targets.split()}
    fillers = {
        kind: [noun for noun in nouns if noun.singular not in kinds]
        for kind, nouns in lexicon.NOUNS.items()
    }
    grammar = Grammar(rng, nouns=fillers, number_shift=0.3)
    # A sentence with no slot for one target is kept for another, which saves most of the draws.
    spare: dict[tuple[str, int], list[list[GrammarToken]]] = {}

    def attempt(split: str, label: str, length: int) -> list[str] | None:
        waiting = spare.get((kinds[label], length))
        words = waiting.pop() if waiting else grammar.sentence(length, number="NN")
        slots = [i for i, word in enumerate(words) if word.tag == "NN" and word.kind in _TARGETS]
        fitting = [i for i in slots if words[i].kind == kinds[label]]
        if fitting:
            words[rng.pick(fitting)] = GrammarToken(label)
            return spell(words)
        if slots:
            spare.setdefault((words[rng.pick(slots)].kind, length), []).append(words)
        return None

    return fill_splits(rng, list(kinds), attempt)


def _swappable(first: GrammarToken, second: GrammarToken) -> bool:
    """Return whether swapping two neighbours is sure to make the sentence ungrammatical."""
    # Adverbs move freely, and two verbs can often trade places.
    if first.tag in ("PUNCT", "ADV") or second.tag in ("PUNCT", "ADV"):
        return False
    return first.text != second.text and not (first.tag in TENSES and second.tag in TENSES)


def bigram_shift(seed: int = 3, sizes: Mapping[str, int] = SPLIT_SIZES) -> list[GeneratedRow]:
    """Generate the task whose label is O for the original order, or I if two words are swapped."""
    rng = PortableRandom(seed)
    grammar = Grammar(rng)

    def attempt(split: str, label: str, length: int) -> list[str] | None:
        words = grammar.sentence(length)
        starts = [i for i in range(1, length - 1) if _swappable(words[i], words[i + 1])]
        # Both labels pass this filter, so that they differ in nothing but the swap.
        if not starts:
            return None
        tokens = spell(words)
        if label == "I":
            i = rng.pick(starts)
            tokens[i], tokens[i + 1] = tokens[i + 1], tokens[i]
        return tokens

    return fill_splits(rng, ("O", "I"), attempt, sizes=sizes)


def tense() -> list[GeneratedRow]:
    """Generate the task whose label is the main verb's tense, PAST or PRES.

    No verb occurs in two splits.
    """
    rng = PortableRandom(4)
    grammars = {
        split: Grammar(rng, verbs=_words_of_split(lexicon.VERBS, split), tense_shift=_CONTRARY_RATE)
        for split in SPLIT_SIZES
    }

    def attempt(split: str, label: str, length: int) -> list[str]:
        grammar = grammars[split]
        return _with_distractor(rng, label, lambda: grammar.sentence(length, tense=label))

    return fill_splits(rng, TENSES, attempt)


def subject_number() -> list[GeneratedRow]:
    """Generate the task whose label is the main subject's number: NN (singular) or NNS.

    No noun occurs in two splits.
    """
    rng = PortableRandom(5)
    grammars = {
        split: Grammar(
            rng, nouns=_words_of_split(lexicon.NOUNS, split), number_shift=_CONTRARY_RATE
        )
        for split in SPLIT_SIZES
    }

    def attempt(split: str, label: str, length: int) -> list[str]:
        grammar = grammars[split]
        return _with_distractor(rng, label, lambda: grammar.sentence(length, number=label))

    return fill_splits(rng, NUMBERS, attempt)


STARTER_GENERATORS: dict[str, Callable[[], list[GeneratedRow]]] = {
    "length": sentence_length,
    "word-content": word_content,
    "bigram-shift": bigram_shift,
    "tense": tense,
    "subj-number": subject_number,
}
