"""Tables with several labels in a row, in the forms that programs save them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.user.description import describe_examples
from layerprobe.datasets.user.label_lists import listed_labels
from tests.support.user_data import load

SETS = [["a", "b c"], ["a"], [], ["b c", "d"], ["d"], ["a", "b c", "d"]] * 3
FRAME = pd.DataFrame({"text": [f"text {i}" for i in range(len(SETS))], "labels": SETS})


def label_sets(examples):
    return [[examples.classes[i] for i in row.nonzero()[0]] for row in examples.labels]


def read(cells, options="", **columns):
    texts = [f"text {i}" for i in range(len(cells))]
    pd.DataFrame({"text": texts, "label": cells, **columns}).to_csv("t.csv", index=False)
    return load(f"t.csv@kind=multilabel{options}")


def test_lists_need_no_option_in_memory_json_and_parquet():
    FRAME.to_json("t.jsonl", orient="records", lines=True)
    FRAME.to_parquet("t.parquet")
    arrays = pd.read_parquet("t.parquet")
    in_memory = FRAME, arrays, FRAME.to_dict("list"), FRAME.to_dict("records")
    for source in (*in_memory, "t.jsonl", "t.parquet", "t.jsonl@kind=multilabel"):
        assert label_sets(load(source)) == SETS
    with pytest.raises(LayerprobeError, match=r"line 1: a cell holds several.*kind=multilabel"):
        load("t.jsonl@kind=classes")


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (str, ""),
        (json.dumps, ""),
        (np.array, ""),
        (tuple, ""),
        (set, ""),
        (lambda names: list(np.array(names)), ""),
        (lambda names: " , ".join(names * 2) + ",", "@separator=comma"),
        (",".join, "@unlabelled=keep"),
        ("|".join, "@unlabelled=keep@separator=pipe"),
    ],
)
def test_cells_as_programs_write_them(write, options):
    assert label_sets(read([str(write(names)) for names in SETS], options)) == SETS


@given(st.lists(st.text("ab,;'\"\\[]() é\n", min_size=1).map("x{}x".format), max_size=4))
@settings(max_examples=100)
def test_any_list_is_read_back(names):
    for write in (json.dumps, repr, lambda x: str(np.array(x)), lambda x: repr(tuple(x))):
        assert listed_labels(write(names)) == names


def test_numbers_fasttext_and_brackets_in_names():
    cells = ["8,20", "[ 8 20]", "[8.0, 3]", "3"]
    assert label_sets(read(cells)) == [["20", "8"], ["20", "8"], ["3", "8"], ["3"]]
    assert read(["[bug],[ui]", "[bug]", "(x) y"]).classes == ["(x) y", "[bug]", "[ui]"]
    Path("t.txt").write_text("__label__a __label__b,c x\n__label__a y\n__label__b,c z\n")
    assert label_sets(load("t.txt@kind=multilabel")) == [["a", "b,c"], ["a"], ["b,c"]]


def test_rows_of_zeros_and_ones_are_read_by_position():
    examples = read(["[1, 0, 1]", "[0, 0, 0]", "[0.0, 1.0, 1.0]"])
    assert label_sets(examples) == [["0", "2"], [], ["1", "2"]]
    assert "each position" in examples.warnings[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a,b", "a.", "b"], "both 'a' and 'a.'"),
        (["a,b", "\uff41", "b"], "read as two labels"),
        (["a,b", "A", "b"], "only in case"),
        (["1,2", "8.2", "2"], "line 3: the label '8.2'"),
        (["a b", "a", "b"], "has several labels"),
    ],
)
def test_doubtful_labels_get_a_warning(cells, message):
    assert message in read(cells).warnings[0]


def test_an_empty_cell_is_never_guessed_at():
    cells = ["a,b", "", "a", "[]", "b"]
    with pytest.raises(LayerprobeError, match=r"line 3 has an empty.*=keep.*=skip"):
        read(cells)
    assert label_sets(read(cells, "@unlabelled=keep")) == [["a", "b"], [], ["a"], [], ["b"]]
    assert read(cells, "@unlabelled=skip").source_rows.tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize("hidden", ["", "[]"])
def test_a_test_split_without_any_label_is_set_aside(hidden):
    splits = ["train"] * 30 + ["dev"] * 6 + ["test"] * 4
    examples = read(["a,b", "a", "b"] * 12 + [hidden] * 4, "@unlabelled=keep", split=splits)
    assert examples.source_rows[examples.splits == "test"].tolist() == list(range(30, 36))


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "a|b", "b"], "", "line 3.*@separator=pipe"),
        (["a", "['a', 'b", "b"], "", "line 3.*not a whole list"),
        (["a", "[a, b]", "b"], "", "line 3.*not a whole list"),
        (["a", '["a", null]', "b"], "", "line 3.*missing"),
        (["a", '[["a"]]', "b"], "", "line 3.*holds a list"),
        (["a", "a,a", "a"], "", "found 1 label"),
        (["a", "a,b", "b"], "@separator=;", "semicolon"),
        (["a", "a,b", "b"], "@positive=a", "no @positive"),
        (["a", "a,b", "b"], "@folds=2", "from 3"),
    ],
)
def test_bad_input_is_named(cells, options, message):
    with pytest.raises(LayerprobeError, match=message):
        read(cells, options)


def test_unquoted_labels_are_not_dropped_and_a_separator_needs_the_kind():
    Path("t.csv").write_text("text,label\nx,a\ny,a,c\nz,b\n")
    with pytest.raises(LayerprobeError, match="line 3: found 3 cells"):
        load("t.csv@kind=multilabel")
    with pytest.raises(LayerprobeError, match="Add @kind=multilabel"):
        load("t.csv@separator=pipe")


def test_splits_and_limits_keep_rare_labels_and_groups():
    cells = ["a,rare"] * 10 + ["a,once"] + ["a", "a,b", "[]"] * 700
    examples = read(cells, group=np.r_[:11, 11 + np.arange(2100) // 2])
    assert examples.task.scheme == "multilabel-split"
    rare = examples.labels[:, examples.classes.index("rare")]
    assert pd.Series(examples.splits[rare]).value_counts().to_dict() == {
        "train": 8,
        "dev": 1,
        "test": 1,
    }
    assert (pd.Series(examples.splits).groupby(examples.groups).nunique() == 1).all()
    assert any("'once', have no test example" in warning for warning in examples.warnings)
    assert any("'rare', have under 10" in warning for warning in examples.warnings)
    few = examples.subsample(20, 0)
    assert few.labels[few.splits == "train"].any(0).all() and len(few.labels) <= 62
    np.testing.assert_array_equal(few.labels, examples.labels[few.source_rows])
    assert "'text 0' -> ['a', 'rare']" in describe_examples(examples)
