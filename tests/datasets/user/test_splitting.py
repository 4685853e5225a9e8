import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.user.splitting import connected_groups, stratified_split
from layerprobe.evaluation.folds import make_folds
from tests.support.user_data import load

SHARES = {"train": 0.8, "dev": 0.1, "test": 0.1}


@given(st.lists(st.integers(0, 15), min_size=1, max_size=60).map(np.array), st.integers(0, 9))
def test_groups_stay_whole_and_every_split_gets_each_stratum(groups, seed):
    frame = pd.DataFrame({"group": groups, "stratum": groups % 2})
    frame["split"] = stratified_split(groups % 2, groups, SHARES, seed)
    assert frame.groupby("group")["split"].nunique().max() == 1
    counts = frame.groupby("stratum").nunique()
    assert (counts["split"][counts["group"] >= 3] == 3).all()


def test_groups_link_through_shared_texts():
    assert connected_groups(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])).tolist() == [0, 0, 0, 1]


def table(count):
    rows = np.arange(count)
    texts = [f"Text {i // 2}" if i % 2 else f"text  {i // 2}" for i in rows]  # each comes twice
    return pd.DataFrame({"text": texts, "label": rows // 2 % 20 == 0, "group": (rows + 1) // 200})


def test_a_large_table_gets_a_seeded_stratified_split(capsys):
    frame = table(4000).drop(columns="group")
    examples = load(frame)
    assert (examples.splits[::2] == examples.splits[1::2]).all()
    shares = pd.crosstab(examples.labels, examples.splits, normalize="index")
    np.testing.assert_allclose(shares[list(SHARES)], [list(SHARES.values())] * 2, atol=0.011)
    assert examples.key == load(frame).key != load(frame, 2).key
    assert "is imbalanced" in capsys.readouterr().err


@pytest.mark.parametrize("count", [400, 4000])
def test_no_group_is_on_two_sides(count):
    frame = table(count).assign(group=np.arange(count) // 8)
    examples = load(frame)
    if examples.task.scheme == "nested":
        sides = make_folds(examples, examples.rows("all"), 5, 1)
    else:
        sides = [(examples.rows("train"), examples.rows(split)) for split in ("dev", "test")]
    assert (examples.task.scheme == "nested") == (count == 400)
    for kept, held in sides:
        assert len(held) and not set(frame["group"][kept]) & set(frame["group"][held])


def test_given_splits_are_kept_and_shared_text_is_reported(capsys):
    frame = table(200).assign(split=["Train"] * 161 + ["validation"] * 39).drop(columns="group")
    frame["label"] = np.arange(200) // 2 % 2
    splits = load(frame).splits
    assert set(splits[:161]) == {"train", "dev"} and set(splits[161:]) == {"test"}
    assert "1 test example(s) of table share their text with train" in capsys.readouterr().err


def warnings_of(table):
    return " ".join(load(table).warnings)


def plain(count, **columns):
    return pd.DataFrame(
        {"text": [f"t{i}" for i in range(count)], "label": np.arange(count) % 2, **columns}
    )


def test_a_small_test_split_is_pointed_out_and_folds_test_every_row():
    plain(2000).to_csv("t.csv")
    assert re.search(r"only 200 example.*too small.*@folds=5", warnings_of("t.csv"))
    assert not warnings_of("t.csv@folds=4") + warnings_of(plain(1999)) + warnings_of(plain(6000))
    assert set(load("t.csv@folds=4").splits) == {"all"}
    assert load("t.csv@folds=4").key != load("t.csv@folds=5").key
    frame = plain(60, split=["train", "train", "test"] * 20)
    frame.attrs["options"] = {"folds": 3}
    assert set(load(frame).splits) == {"all"}


@pytest.mark.parametrize("folds", ["1", "five", "-2", "2.5"])
def test_a_wrong_number_of_folds_is_explained(folds):
    plain(60).to_csv("t.csv")
    with pytest.raises(LayerprobeError, match="whole number from 2"):
        load(f"t.csv@folds={folds}")


def test_few_groups_are_cross_validated_unless_the_user_says_otherwise():
    plain(2400, group=np.arange(2400) // 200).to_csv("t.csv")
    assert set(load("t.csv").splits) == {"all"}
    assert set(load("t.csv@folds=none").splits) == {"train", "dev", "test"}
    assert "in 1 group(s)" in warnings_of("t.csv@folds=none")
    with pytest.raises(LayerprobeError, match=r"12 group.*needs 13.*fewer @folds"):
        load("t.csv@folds=13")


@pytest.mark.parametrize(
    "groups", [np.arange(60) // 30, np.arange(60) % 2 + 2 * (np.arange(60) == 0)]
)
def test_groups_that_allow_no_test_are_refused(groups):
    with pytest.raises(LayerprobeError, match="no test is possible"):
        load(plain(60, group=groups))


@pytest.mark.parametrize("count", [120, 6000])
def test_a_premise_in_several_pairs_is_a_leak_until_rows_are_grouped_by_it(count):
    rows = np.arange(count)
    premises = [f"Premise {i // 4}{'.!?,'[i % 4]}" for i in rows]
    pd.DataFrame({"sentence1": premises, "sentence2": rows, "label": rows % 2}).to_csv("t.csv")
    assert re.search(r"share one text.*leak.*@group=sentence1", warnings_of("t.csv"))
    grouped = load("t.csv@group=sentence1")
    assert grouped.sides == 2 and grouped.groups.tolist() == (rows // 4).tolist()
    assert not grouped.warnings


def test_texts_that_differ_only_in_punctuation_are_a_leak():
    frame = plain(40)
    frame.loc[:3, "text"] = ["It's well-known.", "its well known", "?", "!"]
    assert "2 example(s) of table share their text, apart from punctuation" in warnings_of(frame)
    frame["split"] = ["train", "test", "train", "test"] + ["train", "train", "dev", "test"] * 9
    assert "1 test example(s) of table share their text, apart from" in warnings_of(frame)
