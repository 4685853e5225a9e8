"""Real users' files, from the test data, read as they should be."""

import pytest

from tests.support.user_data import load

STS = "data/raw/STS/stsbenchmark/sts-test.csv@header=none@text=6@text2=7@score=5"


@pytest.mark.parametrize(
    ("name", "sentences", "classes", "warning"),
    [
        ("cases/pair-column-dropped/answers.tsv", 80, 2, ""),
        ("cases/no-gold-label/inference.jsonl", 120, 4, "'-', which often means"),
        ("cases/no-gold-label/inference.jsonl@unlabelled=skip", 110, 3, ""),
        ("cases/whole-floats/labels.csv", 60, 2, ""),
        ("cases/edge-whitespace/prefixes.csv", 12, 2, "6 text(s) of prefixes.csv were trimmed"),
        ("cases/table-read-as-tags/reviews", 600, 2, ""),
        ("cases/untrained-tags/wild", 95, 4, "10 test words"),
        ("cases/bmes-tags/places", 95, 5, ""),
        ("cases/shared-side/pairs.csv", 1800, 2, "@group=sentence1"),
        ("cases/extra-cells/notes.csv@text=v2@label=v1", 30, 2, "2 row(s) have more cells"),
        ("cases/unlabelled-test-file/moods", 52, 2, "set aside"),
        ("cases/fasttext-labels/gear.train", 40, 5, ""),
        ("cases/minimal-pairs/agree.jsonl", 40, 2, ""),
        ("cases/parallel-label-files/wild.word@labels=wild.label", 30, 4, ""),
        ("data/banking77", 13_083, 77, "share their text with train"),
        ("data/truth/cities.csv@group=city", 1496, 2, ""),
        ("data/blimp/anaphor_gender_agreement.jsonl", 2000, 2, "too small"),
        (STS, 2 * 1379, 0, "more cells"),
    ],
)
def test_a_real_file(name, sentences, classes, warning, shared):
    examples = load(f"{shared}/{name}")
    assert (len(examples.sentences), len(examples.classes)) == (sentences, classes)
    assert warning in " ".join(examples.warnings)


@pytest.mark.parametrize(
    "name", ["cases/label-lists/ids.csv", "data/goemotions/dev.tsv@header=none@text=1@label=2"]
)
def test_lists_of_labels_get_a_message(name, shared, cli):
    status, _, error = cli("tasks", f"{shared}/{name}")
    assert status == 2 and "@kind=scores" in error and "@kind=classes" in error
