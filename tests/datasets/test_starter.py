"""The starter suite, checked from its text alone: only the word lists are shared with it."""

import functools
import hashlib
import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from layerprobe.datasets import starter
from layerprobe.datasets.starter import lexicon
from layerprobe.datasets.starter.tasks import STARTER_GENERATORS as GENERATORS

SIZES = {"tr": 2400, "va": 600, "te": 900}
CLASSES = {"length": 6, "word-content": 60, "bigram-shift": 2, "tense": 2, "subj-number": 2}

# Stored scores depend on the exact text, so any change to it must be deliberate.
DIGESTS = {
    "length": "ae0c4baf9e6baeac",
    "word-content": "4a4b104e4e093c72",
    "bigram-shift": "e6fd4d4b2927eb35",
    "tense": "d4e4008fd5360702",
    "subj-number": "546a76b791dd6637",
}

NOUNS = [noun for nouns in lexicon.NOUNS.values() for noun in nouns]
VERBS = [(verb, frame) for frame, verbs in lexicon.VERBS.items() for verb in verbs]
LEMMAS = {form: entry[0] for entry in NOUNS + [verb for verb, _ in VERBS] for form in entry}


def tagged_words():
    """Yield (word, tag). A tag ends in 1 if singular, 2 if plural, and 0 if it suits either."""
    for noun in NOUNS:
        yield from zip(noun, ("N1", "N2"), strict=True)
    for verb, frame in VERBS:
        valency = {lexicon.NOTHING: "I", lexicon.CLAUSE: "C"}.get(frame.complement, "T")
        yield from zip(verb, (f"V{valency}{number}" for number in "210"), strict=True)
    prepositions = {word for pairs in lexicon.ATTACHMENTS.values() for word, _ in pairs}
    classes = {
        "D0": ["the", "our", "their"],
        "D1": ["a", "an", "this"],
        "D2": ["some", "several", "two", "these"],
        "PRO1": ["he", "she"],
        "PRO2": ["we", "they"],
        "ADJ": set().union(*lexicon.ADJECTIVES.values()),
        "VERY": set(lexicon.INTENSIFIERS),
        "ADV": lexicon.ADVERBS,
        "MANNER": lexicon.MANNER_ADVERBS,
        "OPENER": lexicon.OPENERS,
        "P": prepositions | set(lexicon.LOCATIVES),
        "CONJ": {*lexicon.CONJUNCTIONS, *lexicon.TEMPORAL_CONJUNCTIONS},
        **{word: [word] for word in ("who", "that", ",", ".")},
    }
    for tag, words in classes.items():
        yield from ((word, tag) for word in words)


TAGS = dict(tagged_words())

# "#" stands for a number on which the symbols of a rule agree.
RULES = {
    symbol.replace("#", number): [option.split() for option in body.replace("#", number).split("|")]
    for number in "12"
    for symbol, body in {
        "Sentence": "Body . | Front , Body .",
        "Front": "Sub | PP | OPENER",
        "Body": "Clause | Clause Sub",
        "Sub": "CONJ Clause",
        "Clause": "Subject1 VP1 | Subject2 VP2",
        "Subject#": "PRO# | NP#",
        "NP": "NP1 | NP2",
        "NP#": "Head# | Head# PP | Head# who VP# | Head# that VP# | Head# Gap | Head# Gap PP",
        "Gap": "that Subject1 Trans1 | that Subject2 Trans2",
        "Head#": "Det# N# | Det# ADJ N# | Det# VERY ADJ N#",
        "Det#": "D0 | D#",
        "PP": "P NP",
        "VP#": "Core# | Core# PP | ADV Core# | ADV Core# PP",
        "Core#": "Intrans# | Intrans# MANNER | Trans# NP | VC0 that Clause | VC# that Clause",
        "Intrans#": "VI0 | VI#",
        "Trans#": "VT0 | VT#",
    }.items()
}


def parses(tokens):
    """Whether the tokens form a sentence, agreement included."""
    tags = [TAGS[token.lower()] for token in tokens]

    @functools.cache
    def ends(symbol, start):
        if symbol not in RULES:
            return {start + 1} if tags[start : start + 1] == [symbol] else set()
        found = set()
        for option in RULES[symbol]:
            positions = {start}
            for part in option:
                positions = {end for position in positions for end in ends(part, position)}
            found |= positions
        return found

    return len(tags) in ends("Sentence", 0)


def main_subject_and_verb(sentence):
    """Skip any fronted phrase, then one verb for each "who" or "that"."""
    tokens = sentence.lower().split(" , ")[-1].split()
    subject = next(token for token in tokens if TAGS[token] in ("N1", "N2"))
    open_clauses = 0
    for token in tokens:
        if token in ("who", "that"):
            open_clauses += 1
        elif TAGS[token].startswith(("VI", "VT", "VC")):
            if not open_clauses:
                return subject, token
            open_clauses -= 1
    raise AssertionError(f"no main verb in {sentence!r}")


@functools.cache
def rows(task):
    return GENERATORS[task]()


def digest(task):
    return hashlib.sha256(repr(rows(task)).encode()).hexdigest()[:16]


def test_the_suite_has_five_tasks():
    assert list(GENERATORS) == list(CLASSES)


def test_no_word_has_two_readings():
    counts = Counter(word for word, _ in tagged_words())
    assert [word for word, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("task", GENERATORS)
def test_splits_are_in_order_balanced_and_shuffled(task):
    blocks = [
        (split, [label for _, label, _ in block])
        for split, block in itertools.groupby(rows(task), key=lambda row: row[0])
    ]
    assert [(split, len(labels)) for split, labels in blocks] == list(SIZES.items())
    classes = sorted(set(blocks[0][1]))
    assert len(classes) == CLASSES[task]
    for _, labels in blocks:
        assert Counter(labels) == dict.fromkeys(classes, len(labels) // len(classes))
        assert labels[len(classes) :] != labels[: -len(classes)]


@pytest.mark.parametrize("task", GENERATORS)
def test_sentences_are_distinct_and_tokenised(task):
    sentences = [sentence for _, _, sentence in rows(task)]
    assert len(set(sentences)) == len(sentences)
    for sentence in sentences:
        assert re.fullmatch(r"[A-Z][a-z]*( [a-z]+| ,)+ \.", sentence)


@pytest.mark.parametrize("task", GENERATORS)
def test_sentences_are_grammatical_unless_inverted(task):
    intact = [sentence for _, label, sentence in rows(task) if label != "I"]
    for sentence in intact[::5]:
        assert parses(sentence.split()), sentence
    for sentence in intact:
        for article, word in re.findall(r"\b(an?) (\w+)", sentence.lower()):
            assert (article == "an") == (word[0] in "aeiou" or word == "honest"), sentence


@pytest.mark.parametrize("task", [task for task in GENERATORS if task != "length"])
def test_length_says_nothing_about_the_label(task):
    for wanted in SIZES:
        lengths = {}
        for split, label, sentence in rows(task):
            if split == wanted:
                lengths.setdefault(label, []).append(len(sentence.split()))
        assert len({tuple(sorted(values)) for values in lengths.values()}) == 1
    assert 11.5 < sum(len(row[2].split()) for row in rows(task)) / len(rows(task)) < 12.5


def test_length_labels_are_bins_of_four_tokens():
    found = {(label, len(sentence.split())) for _, label, sentence in rows("length")}
    assert found == {(str((length - 5) // 4), length) for length in range(5, 29)}


def test_each_sentence_holds_its_target_once_and_no_other():
    targets = {label for _, label, _ in rows("word-content")}
    for _, label, sentence in rows("word-content"):
        assert [word for word in sentence.lower().split() if LEMMAS.get(word) in targets] == [label]


def test_inverted_sentences_are_one_inner_swap_from_grammatical():
    inverted = [sentence.split() for _, label, sentence in rows("bigram-shift") if label == "I"]
    for tokens in inverted[::5]:
        assert not parses(tokens), tokens
        repairs = (
            [*tokens[:i], tokens[i + 1], tokens[i], *tokens[i + 2 :]]
            for i in range(1, len(tokens) - 2)
            if "," not in tokens[i : i + 2]
        )
        assert any(map(parses, repairs)), tokens


def test_tense_labels_describe_the_main_verb():
    for _, label, sentence in rows("tense"):
        _, verb = main_subject_and_verb(sentence)
        present = verb in (LEMMAS[verb], LEMMAS[verb][:-1] + "ies") or verb.endswith("s")
        assert label == ("PRES" if present else "PAST"), sentence


def test_number_labels_describe_the_main_subject():
    for _, label, sentence in rows("subj-number"):
        subject, _ = main_subject_and_verb(sentence)
        assert label == ("NN" if subject == LEMMAS[subject] else "NNS"), sentence


@pytest.mark.parametrize(("task", "target"), [("subj-number", 0), ("tense", 1)])
def test_target_lemmas_stay_in_one_split(task, target):
    lemmas = {split: set() for split in SIZES}
    for split, _, sentence in rows(task):
        lemmas[split].add(LEMMAS[main_subject_and_verb(sentence)[target]])
    assert all(len(found) >= 25 for found in lemmas.values())
    for first, second in itertools.combinations(lemmas.values(), 2):
        assert not first & second


@pytest.mark.parametrize("task", ["bigram-shift", "tense", "subj-number"])
def test_a_bag_of_words_does_not_solve_the_task(task):
    _, labels, sentences = zip(*rows(task), strict=True)
    counts = CountVectorizer(token_pattern=r"\S+").fit_transform(sentences)
    train, test = slice(SIZES["tr"]), slice(-SIZES["te"], None)
    model = LogisticRegression(solver="liblinear").fit(counts[train], labels[train])
    assert 0.44 < model.score(counts[test], labels[test]) < 0.65


@pytest.mark.parametrize("task", GENERATORS)
def test_the_text_is_pinned_and_calls_share_no_state(task):
    assert digest(task) == DIGESTS[task]
    assert GENERATORS[task]() == rows(task)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_bare_interpreter_with_another_hash_seed_agrees(hash_seed):
    script = (
        "import hashlib, starter\n"
        "for generate in starter.tasks.STARTER_GENERATORS.values():\n"
        "    print(hashlib.sha256(repr(generate()).encode()).hexdigest()[:16])"
    )
    # Importing it as a top-level package under -S shows that it needs only the standard library.
    parent = Path(starter.__file__).parents[1]
    script = f"import sys; sys.path.append({str(parent)!r})\n{script}"
    result = subprocess.run(
        [sys.executable, "-S", "-c", script],
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.split() == [digest(task) for task in GENERATORS]
