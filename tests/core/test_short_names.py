from itertools import combinations

import pytest

from layerprobe.core.short_names import short_encoder_names, short_task_names, with_short_names

TASKS = [
    {"tickets.csv@label=intent@text=ticket": "tickets", "Tense": "Tense"},
    {
        "tickets.csv@label=intent@text=ticket": "tickets (intent)",
        "tickets.csv@label=priority@text=ticket": "tickets (priority)",
    },
    {
        "t.csv@label=a@text=body": "t (a; text=body)",
        "t.csv@label=a@text=title": "t (a; text=title)",
        "t.csv@label=b@text=body": "t (b)",
    },
    {"t.csv": "t", "t.csv@group=user": "t (group=user)"},
    {"a.csv": "a.csv", "a.tsv": "a.tsv", "b.jsonl.gz": "b"},
    {"tense.csv": "tense.csv", "Tense": "Tense"},
    {"UD_English-EWT@target=upos": "UD_English-EWT (upos)", "v1.5": "v1.5", ".csv": ".csv"},
    {"mteb:STS17@subsets=en-en": "mteb:STS17 (en-en)"},
    {"t.csv@label=a": "t.csv@label=a", "t.csv@label=b": "t (b)", "t (a)": "t (a)"},
]
ENCODERS = [
    {"sentence-transformers/all-MiniLM-L6-v2@max_length=64": "all-MiniLM-L6-v2"},
    {"/work/a/final": "a/final", "/work/b/final/": "b/final", "./gpt2": "./gpt2", "gpt2": "gpt2"},
    {"org/bert": "bert", "org/bert@precision=bf16": "bert (precision=bf16)"},
    {"org/bert": "bert", "org/bert@random_init=true": "bert (random weights)"},
    {"elmo@weights=unofficial-0123abcd": "elmo (unofficial weights)"},
    {
        "elmo@weights=unofficial-0123abcd": "elmo (unofficial weights; 0123abcd)",
        "elmo@weights=unofficial-ffff0000": "elmo (unofficial weights; ffff0000)",
    },
    {"org/pythia@revision=step1000": "pythia (revision=step1000)", "Net@id=0a": "Net"},
    {"infersent@vectors=unofficial-01": "infersent (unofficial vectors)"},
    {"Net@id=0a": "Net (id=0a)", "Net@id=0b": "Net (id=0b)"},
    {"Net@id=0a": "Net", "Net@max_length=8@id=0b": "Net (max_length=8)"},
    {label: label for label in (f"m@template={'x' * 20}{i}{'x' * 20}" for i in (1, 2))},
]
KINDS = [(short_task_names, TASKS), (short_encoder_names, ENCODERS)]


@pytest.mark.parametrize(
    ("shorten", "expected"), [(shorten, case) for shorten, cases in KINDS for case in cases]
)
def test_a_name_has_only_what_tells_it_apart(shorten, expected):
    assert shorten(expected) == expected


@pytest.mark.parametrize(("shorten", "cases"), KINDS)
def test_no_name_is_anothers_name_or_label(shorten, cases):
    for first, second in combinations(cases, 2):
        names = shorten([*first, *second])
        assert len(set(names.values())) == len(names)
        assert all(name == label or name not in names for label, name in names.items())


def test_a_given_name_keeps_the_marks_and_is_unique():
    labels = ["org/bert@max_length=8", "elmo@random_init=true@weights=unofficial-01"]
    names = short_encoder_names(labels, dict(zip(labels, ["Mine", "ELMo"], strict=True)))
    assert list(names.values()) == ["Mine", "ELMo (random weights; unofficial weights)"]
    assert short_encoder_names(["a", "b"], {"a": "same", "b": "same"}) == {"a": "a", "b": "b"}
    assert short_encoder_names(["a", "org/b"], {"a": "b"}) == {"a": "b", "org/b": "org/b"}


def test_a_message_keeps_paths_and_longer_labels():
    names = {"org/bert": "bert", "t.csv@label=a": "t"}
    assert with_short_names("On t.csv@label=a, with org/bert.", names) == "On t, with bert."
    for text in ("org/bert/config.json", "my/org/bert", "org/bert-2", "org/bert@long=windows"):
        assert with_short_names(text, names) == text
