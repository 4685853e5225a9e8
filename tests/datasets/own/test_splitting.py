import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.own.selection import resolve_tasks
from layerprobe.datasets.own.splitting import deal, linked
from layerprobe.evaluation.folds import make_folds

SHARES = {"train": 0.8, "dev": 0.1, "test": 0.1}


def load(table, seed=1):
    return load_examples(resolve_tasks(table)[0], seed=seed)


@given(st.lists(st.integers(0, 15), min_size=1, max_size=60).map(np.array), st.integers(0, 9))
def test_groups_stay_whole_and_every_split_gets_each_stratum(groups, seed):
    frame = pd.DataFrame({"group": groups, "stratum": groups % 2})
    frame["split"] = deal(groups % 2, groups, SHARES, seed)
    assert frame.groupby("group")["split"].nunique().max() == 1
    counts = frame.groupby("stratum").nunique()
    assert (counts["split"][counts["group"] >= 3] == 3).all()


def test_groups_link_through_shared_texts():
    assert linked(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])).tolist() == [0, 0, 0, 1]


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
