"""The demo tasks, checked from their text alone: only the word lists are shared with them."""

import functools
import hashlib
import itertools
import re
from collections import Counter

import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from layerprobe.datasets.catalogue import select_tasks
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.starter import GENERATORS, lexicon
from layerprobe.datasets.starter.topics import TOPIC_NOUNS

SIZES = {"tr": 1200, "va": 600, "te": 600}
# The README's figure and stored scores depend on the exact text.
DIGESTS = {
    "demo-length": "b91ac87bef36a92b",
    "demo-word-order": "ef9e2f5040710aa5",
    "demo-who-acts": "420dee2eca0bf4c1",
    "demo-same-topic": "33860ee5c3d68bd0",
}
TOPICS = {noun: topic for topic, nouns in TOPIC_NOUNS.items() for noun in nouns}


@functools.cache
def rows(task):
    return GENERATORS[task]()


@pytest.mark.parametrize("task", select_tasks("demo"), ids=lambda task: task.name)
def test_a_task_is_pinned_balanced_and_names_its_classes(task):
    found = rows(task.generator)
    assert hashlib.sha256(repr(found).encode()).hexdigest()[:16] == DIGESTS[task.name]
    assert len({text for _, _, text in found}) == task.size
    assert Counter((split, label) for split, label, _ in found) == {
        (split, label): size // len(task.class_names)
        for split, size in SIZES.items()
        for label in task.class_names
    }


def test_who_acts_is_the_subject_of_an_active_and_the_by_phrase_of_a_passive():
    kinds = {
        form: kind for kind in ("person", "animal") for noun in lexicon.NOUNS[kind] for form in noun
    }
    first_nouns = Counter()
    for _, label, sentence in rows("demo-who-acts"):
        first, second = [kinds[word] for word in sentence.split() if word in kinds]
        is_passive = re.search(r"had been \w+ by", sentence)
        assert first != second and label == (second if is_passive else first), sentence
        first_nouns[first == label] += 1
    assert first_nouns[True] == pytest.approx(first_nouns[False], rel=0.1)


def test_same_topic_compares_two_nouns_that_no_other_split_has():
    assert len(TOPICS) == 8 * 40
    nouns = {split: set() for split in SIZES}
    for split, label, pair in rows("demo-same-topic"):
        (first,), (second,) = (TOPICS.keys() & side.split() for side in pair.split("\t"))
        assert first != second and (TOPICS[first] == TOPICS[second]) == (label == "same"), pair
        nouns[split] |= {first, second}
    for one, other in itertools.combinations(nouns.values(), 2):
        assert not one & other


def test_same_topic_is_loaded_as_pairs():
    examples = load_examples(select_tasks("demo-same-topic")[0])
    assert list(examples.sentences[:2]) == rows("demo-same-topic")[0][2].split("\t")
    assert len(examples.sentences) == 2 * len(examples.labels)


@pytest.mark.parametrize(
    ("task", "longest_ngram"),
    [("demo-word-order", 1), ("demo-who-acts", 2), ("demo-same-topic", 2)],
)
def test_a_bag_of_words_scores_no_better_than_chance(task, longest_ngram):
    _, labels, texts = zip(*rows(task), strict=True)
    vectorizer = CountVectorizer(token_pattern=r"\S+", ngram_range=(1, longest_ngram)).fit(texts)
    sides = zip(*(text.split("\t") for text in texts), strict=True)
    counts, *others = map(vectorizer.transform, sides)
    for other in others:  # a pair also gets the words that its sides share, and those they do not
        counts = sparse.hstack([counts, other, counts.multiply(other), abs(counts - other)], "csr")
    train, test = slice(SIZES["tr"]), slice(SIZES["tr"], None)
    model = LogisticRegression(solver="liblinear").fit(counts[train], labels[train])
    # Guessing on 1,200 rows has a standard deviation of 0.014.
    assert model.score(counts[test], labels[test]) == pytest.approx(0.5, abs=0.045)
