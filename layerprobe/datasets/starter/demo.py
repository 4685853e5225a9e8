"""Generating the four demo tasks, which go from a sentence's surface to its meaning.

The sentences' words alone predict no label but the length. Each generator takes a seed, so that
what the demo shows can be checked on other sentences.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

from . import lexicon, topics
from .rng import PortableRandom
from .tasks import GeneratedRow, bigram_shift, fill_splits, sentence_length

SPLIT_SIZES = {"tr": 1200, "va": 600, "te": 600}

# People and animals can both do these, and both have them done to them.
_PARTICIPLES = (
    *("followed", "chased", "watched", "frightened", "startled", "seen"),
    *("found", "ignored", "approached", "noticed", "avoided", "heard"),
)
_ADJECTIVES = ("young", "old", "small", "tired", "nervous", "lazy", "noisy", "thin")

# Where each split's nouns lie in a topic's shuffled list of 40.
_NOUNS_OF_SPLIT = {"tr": slice(0, 20), "va": slice(20, 30), "te": slice(30, 40)}


def _tokens(*phrases: str) -> list[str]:
    """Return the phrases as a sentence's tokens, with a capital and a full stop."""
    return [*" ".join(phrases).strip().capitalize().split(), "."]


def who_acts(seed: int = 8) -> list[GeneratedRow]:
    """Generate the task whose label says whether the person or the animal does the action.

    Every sentence has one of each, and half are passive, so neither the words nor the first noun
    give the label: in "the dog had been chased by the farmer", the person acts.
    """
    rng = PortableRandom(seed)

    def noun_phrase(kind: str) -> str:
        adjective = rng.pick(_ADJECTIVES) if rng.flip(0.4) else ""
        noun = rng.pick(lexicon.NOUNS[kind])
        return f"the {adjective} {noun.plural if rng.flip(0.3) else noun.singular}"

    def attempt(split: str, label: str, length: int) -> list[str]:
        agent = noun_phrase(label)
        patient = noun_phrase("animal" if label == "person" else "person")
        verb = rng.pick(_PARTICIPLES)
        # "Had" agrees with any subject, where "was" and "were" would point to one of the nouns.
        if rng.flip(0.5):
            clause = f"{agent} had {verb} {patient}"
        else:
            clause = f"{patient} had been {verb} by {agent}"
        opening = f"{rng.pick(lexicon.OPENERS)} ," if rng.flip(0.5) else ""
        place = f"near the {rng.pick(lexicon.NOUNS['place']).singular}" if rng.flip(0.4) else ""
        return _tokens(opening, clause, place)

    return fill_splits(rng, ("person", "animal"), attempt, sizes=SPLIT_SIZES)


class _TopicSentence(NamedTuple):
    """A sentence that would suit any topic, but for one noun."""

    topic: str
    noun: str
    text: str


def _topic_sentence(rng: PortableRandom, topic: str, nouns: Sequence[str]) -> _TopicSentence:
    noun = rng.pick(nouns)
    tokens = _tokens(
        f"{rng.pick(topics.OPENINGS)} ,",
        rng.pick(topics.SPEAKERS),
        rng.pick(topics.VERBS),
        f"the {noun}",
        rng.pick(topics.ENDINGS),
    )
    return _TopicSentence(topic, noun, " ".join(tokens))


def same_topic(seed: int = 9) -> list[GeneratedRow]:
    """Generate the task whose label says whether two sentences are on the same topic.

    One noun sets a sentence's topic. A pair never has the same noun twice, and no noun occurs in
    two splits, so a probe must compare what they mean. Each sentence is the first of one pair, and
    second sentences are drawn from the same list, which halves the text to extract.
    """
    rng = PortableRandom(seed)
    nouns = {topic: rng.shuffled(words) for topic, words in topics.TOPIC_NOUNS.items()}
    rows: list[GeneratedRow] = []
    for split, size in SPLIT_SIZES.items():
        sentences = [
            _topic_sentence(rng, topic, nouns[topic][_NOUNS_OF_SPLIT[split]])
            for topic in nouns
            for _ in range(size // len(nouns))
        ]
        block = []
        for first, same in zip(sentences, cycle((True, False))):
            second = first
            while second.noun == first.noun or (second.topic == first.topic) != same:
                second = rng.pick(sentences)
            block.append((split, "same" if same else "different", f"{first.text}\t{second.text}"))
        rows += rng.shuffled(block)
    return rows


DEMO_GENERATORS: dict[str, Callable[..., list[GeneratedRow]]] = {
    "demo-length": partial(sentence_length, seed=6, sizes=SPLIT_SIZES),
    "demo-word-order": partial(bigram_shift, seed=7, sizes=SPLIT_SIZES),
    "demo-who-acts": who_acts,
    "demo-same-topic": same_topic,
}
