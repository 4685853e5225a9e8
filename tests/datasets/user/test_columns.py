"""Which column is read as what, and what is said of the rest."""

from pathlib import Path

import pandas as pd
import pytest

from layerprobe import LayerprobeError
from layerprobe.datasets.user.selection import resolve_tasks
from tests.support.user_data import content, load

FIRST = [f"Where is owl number {i}?" for i in range(12)]
SECOND = [f"The owl sits on branch {i}." for i in range(12)]
LABELS = ["no", "yes"] * 6
PAIRS = [text for pair in zip(FIRST, SECOND, strict=True) for text in pair]


def saved(**columns):
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    return "t.csv"


@pytest.mark.parametrize("names", [("question", "sentence"), ("text", "text_pair")])
def test_pairs_under_other_usual_names(names):
    name = saved(**dict(zip(names, (FIRST, SECOND), strict=True)), label=LABELS)
    assert load(name).sentences == PAIRS and not load(name).warnings
    alone = load(f"{name}@text={names[1]}")
    assert alone.sentences == SECOND and f"'{names[0]}'" in alone.warnings[0]


@pytest.mark.parametrize("other", [SECOND, ["猫头鹰坐在树枝上"] * 12])
def test_an_unused_column_of_long_text_is_named(other):
    name = saved(text=FIRST, label=LABELS, context=other, when=["2020-01-01 10:00 UTC"] * 12)
    (warning,) = load(name).warnings
    assert "unused column(s) 'context'. " in warning
    assert not load(f"{name}@text2=none").warnings


@pytest.mark.parametrize("column", ["statement", "prompt", "Review", "Beschreibung"])
def test_the_only_long_text_needs_no_option(column):
    frame = pd.DataFrame({"title": "Owls", column: SECOND, "label": LABELS, "image": [[1]] * 12})
    frame.to_parquet("t.parquet"), frame.to_excel("t.xlsx"), frame.to_csv("t.csv", sep=";")
    for source in (frame, "t.parquet", "t.xlsx", "t.csv"):
        assert load(source).sentences == SECOND


def test_two_long_texts_need_an_option():
    with pytest.raises(LayerprobeError, match="'prompt' and 'reply' could each be the text"):
        load(saved(prompt=FIRST, reply=SECOND, label=LABELS))


def test_usual_names_win_over_likely_ones():
    examples = load(saved(review=FIRST, text=SECOND, topic=["a", "b", "c"] * 4, label=LABELS))
    assert content(examples) == list(zip(SECOND, LABELS, strict=True))


def test_minimal_pairs_are_two_classes_and_stay_together():
    for name, classes in (
        (
            saved(sentence_good=FIRST, sentence_bad=SECOND, a=FIRST, b=SECOND),
            "sentence_good sentence_bad",
        ),
        ("t.csv@contrast=a+b", "a b"),
    ):
        examples = load(name)
        assert content(examples) == list(zip(PAIRS, classes.split() * 12, strict=True))
        assert examples.groups.tolist() == [i // 2 for i in range(24)]
    with pytest.raises(LayerprobeError, match="must name two columns"):
        load("t.csv@contrast=a+c")


def write(header, rows):
    Path("t.csv").write_text("\n".join([header, *rows]))
    return "t.csv"


def test_extra_cells_after_the_text_may_have_cut_it():
    rows = [f"{label},{text}" for label, text in zip(LABELS, SECOND, strict=True)]
    examples = load(write("label,text", [*rows, "no,Well, it left"]))
    assert examples.sentences == [*SECOND, "Well"]
    assert "1 row(s) have more cells" in examples.warnings[0] and "line 14" in examples.warnings[0]
    assert "may have been cut at a comma" in examples.warnings[0]


def test_extra_cells_after_the_label_are_ignored_unless_it_may_have_moved():
    rows = [f"{text},{label}" for label, text in zip(LABELS, SECOND, strict=True)]
    examples = load(write("text,label", [*rows, "It left,no,checked twice"]))
    assert content(examples)[-1] == ("It left", "no") and "cut" not in examples.warnings[0]
    for header, more in (
        ("text,label", [*rows, "Well,no,yes"]),
        ("text,score", ["a,1", "b,2", "c,3,5"]),
        ("score,text", ["1,2.5,a", "2,3.5,b"]),  # R writes row names without a heading
    ):
        with pytest.raises(LayerprobeError, match="found 3 cells"):
            load(write(header, more))


def test_a_folder_that_is_named_like_a_task(capsys):
    Path("trec").mkdir()
    assert resolve_tasks("trec")[0].name == "TREC" and "write ./trec" in capsys.readouterr().err
    Path("trec/train.csv").write_text("text,label")
    assert resolve_tasks("./trec")[0].root and resolve_tasks(Path("trec"))[0].root
    assert not capsys.readouterr().err


def test_the_tasks_command_shows_what_was_understood(cli):
    splits = ["train"] * 6 + ["dev"] * 2 + ["test"] * 4
    texts = ["Clear \x1b[2J it", *SECOND[1:]]
    status, out, _ = cli("tasks", saved(id=range(12), text=texts, label=LABELS, split=splits))
    assert status == 0
    assert out.splitlines()[-6:] == [
        "  classes: 'no' 6, 'yes' 6",
        "  positive class: 'yes'",
        "  splits: train 6, dev 2, test 4",
        "  unused columns: 'id'",
        r"  example: 'Clear \x1b[2J it' -> 'no'",
        "  example: 'The owl sits on branch 1.' -> 'yes'",
    ]
