"""Reading columns of spans."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.user.spans import locate_span
from tests.support.user_data import load

ROWS = [
    {"text": f"owl {i:02} saw a cat", "span": [0, 3], "span2": "cat", "label": "ab"[i % 2]}
    for i in range(12)
]


@given(text=st.text("ab", max_size=6), piece=st.text("ab", min_size=1, max_size=3))
def test_a_substring_must_occur_once(text, piece):
    starts = [i for i in range(len(text)) if text.startswith(piece, i)]
    if len(starts) == 1:
        assert locate_span(piece, text) == (starts[0], starts[0] + len(piece))
    else:
        with pytest.raises(ValueError, match="ambiguous" if starts else "does not occur"):
            locate_span(piece, text)


def test_every_source_gives_the_same_pair_of_spans():
    frame = pd.DataFrame(ROWS)
    frame.to_parquet("t.parquet")
    frame.rename(columns={"span": "head", "span2": "tail"}).to_parquet("named.parquet")
    padded = frame.assign(text="  " + frame["text"], span=[(2, 5)] * 12)
    padded.to_csv("t.csv", index=False)
    frame.assign(span2=" cat ").to_csv("spaced.csv", index=False)
    sources = [
        ROWS,
        "t.parquet",
        "spaced.csv",
        "named.parquet@span=head@span2=tail",
        pd.read_parquet("t.parquet"),
    ]
    for examples in map(load, [*sources, "t.csv@whitespace=trim", "t.csv@whitespace=keep"]):
        assert examples.plain_texts() == ["owl", "cat"] * 12
        assert examples.task.pairs == "directed" and not examples.unused_columns
        assert not examples.warnings
    assert load(ROWS).scored_texts()[1] == "[owl] and [cat] in: owl 01 saw a cat"
    assert load("t.parquet@span2=none").plain_texts() == ["owl"] * 12
    assert load(ROWS).subsample(4, 0).plain_texts() == ["owl", "cat"] * 4


def test_span_none_is_the_table_without_its_spans():
    pd.DataFrame(ROWS).to_parquet("t.parquet")
    plain = load([(row["text"], row["label"]) for row in ROWS])
    assert load("t.parquet@span=none").key == plain.key == load(ROWS).without_spans().key
    moved = [{**ROWS[0], "span": [0, 2]}, *ROWS[1:]]
    assert len({plain.key, load(ROWS).key, load(moved).key}) == 3


def test_in_a_pair_each_text_has_its_span():
    rows = [{**row, "text2": "a bat", "span2": "bat"} for row in ROWS]
    assert load(rows).plain_texts() == ["owl", "bat"] * 12
    assert load(rows).without_spans().task.pairs == "directed"
    lacking = load(pd.DataFrame(rows).drop(columns="span2"))
    assert lacking.spans is None and "the span2 has no column" in lacking.span_problem


def test_rows_that_share_a_text_stay_together():
    examples = load([*ROWS, {**ROWS[3], "span": "saw", "label": "a"}])
    assert examples.groups[12] == examples.groups[3] and len(set(examples.groups)) == 12


@pytest.mark.parametrize(
    ("span", "problem"),
    [
        ([10, 17], r"\[10, 17\] is out of range for 16 characters"),
        ([-3, 2], "out of range"),
        ([3, 3], "is empty, reversed"),
        ([3, 4], "only whitespace"),
        ([0, 1.5], "neither"),
        ([0, 1, 2], "neither"),
        ([False, True], "neither"),
        ("a", "'a' is ambiguous"),
        ("dog", "'dog' does not occur"),
        (None, "is empty"),
    ],
)
def test_a_bad_span_names_its_row(span, problem):
    frame = pd.DataFrame([*ROWS[:5], {**ROWS[5], "span": span}, *ROWS[6:]])
    ignored = load(frame)
    assert ignored.spans is None and not ignored.task.pairs
    assert ignored.warnings[0].startswith("table, row 5: the span ")
    frame.attrs["options"] = {"span": "span"}
    with pytest.raises(LayerprobeError, match=f"row 5: the span .*{problem}"):
        load(frame)


@pytest.mark.parametrize(
    ("text", "span", "piece"),
    [
        ("the old owl saw a cat", [2, 3], "e"),  # counts words
        ("the old owl saw a cat", [8, 10], "ow"),  # includes its stop
        ("él vio un búho ayer", [11, 16], "úho a"),  # counts bytes
        ("a category", "cat", "cat"),
        ("the old owl's cat", [8, 11], None),
        ("猫头鹰看见了猫", [0, 3], None),
    ],
)
def test_a_span_that_splits_a_word_gets_a_warning(text, span, piece):
    warnings = load([*ROWS, {"text": text, "span": span, "span2": text, "label": "a"}]).warnings
    assert len(warnings) == bool(piece)
    assert all(warning.endswith(f"First: {piece!r} in table, row 12.") for warning in warnings)
