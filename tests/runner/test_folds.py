"""Cross-validation of users' tables, from the file to the finding."""

import numpy as np
import pandas as pd
import pytest

import layerprobe
from tests.report import planted


def table(count, **columns):
    return pd.DataFrame(planted.table(count)).drop(columns="split").assign(**columns)


def scored_rows(results, layer=0):
    return results.predictions(layers=layer).query("split == 'test'")


@pytest.mark.parametrize("folds", [2, 4])
def test_folds_test_every_row_of_a_large_table(folds, tmp_path):
    table(2100).to_csv("t.csv")
    rows = scored_rows(planted.sweep(tmp_path / "run", [3], tasks=f"t.csv@folds={folds}"))
    assert rows["row"].tolist() == list(range(2100)) and rows["fold"].nunique() == folds


@pytest.mark.parametrize(("groups", "protocol"), [(10, "quick"), (3, "quick"), (4, "sklearn")])
def test_few_groups_are_each_tested_once(groups, protocol, tmp_path):
    frame = table(2100, group=np.arange(2100) * groups // 2100)
    results = planted.sweep(tmp_path / "run", [0, 6], tasks=frame, protocol=protocol)
    rows = scored_rows(results)
    assert len(rows) == 2100 and rows.groupby("group")["fold"].nunique().max() == 1
    assert "at layer 1, which is best (chosen on validation data)" in str(results)


def test_scores_are_cross_validated_over_few_groups_too(tmp_path):
    frame = table(2100, group=np.arange(2100) // 525, label=np.arange(2100) % 2 + 0.5)
    results = planted.sweep(tmp_path / "run", [6], tasks=frame)
    assert len(scored_rows(results)) == 2100 and results.scores().iloc[0, 0] > 90


def test_one_test_group_allows_no_test(tmp_path):
    frame = pd.DataFrame(planted.table()).assign(group=np.arange(600) // 200)
    said = str(planted.sweep(tmp_path / "run", [0, 6], tasks=frame))
    assert "No test is possible" in said and "stands out" not in said


def test_accuracy_is_the_share_of_rows_however_unequal_the_groups(tmp_path):
    frame = table(600, group=np.r_[[0] * 420, 1 + np.arange(180) // 20])
    frame.loc[:419, "label"] = np.random.RandomState(0).choice(["even", "odd"], 420)
    results = planted.sweep(tmp_path / "run", [6], tasks=frame)
    rows, (best,) = scored_rows(results), results.best().to_dict("records")
    share = 100 * (rows["label"] == rows["prediction"]).mean()
    by_fold = (rows["label"] == rows["prediction"]).groupby(rows["fold"]).mean()
    assert best["test"] == pytest.approx(share, abs=0.005) and abs(100 * by_fold.mean() - share) > 3
    dev = results.predictions().query("split == 'dev'")
    assert best["dev"] == pytest.approx(100 * dev["correct"].mean(), abs=0.01)
    (cell,) = (tmp_path / "run/cells").glob("*.npz")
    assert np.load(cell)["test"][1] == pytest.approx(share, abs=0.005)  # what the interval is about


def test_middle_tags_count_as_inside_tags(tmp_path):
    scores = []
    for middle in "IM":
        (tmp_path / middle).mkdir()
        for seed, split in enumerate(["train", "dev", "test"]):
            words = np.random.RandomState(seed).randint(30, size=(40, 4)) // [3, 2, 1, 1]
            text = "".join(
                f"a{a} B-X\nb{b} {middle}-X\nc{c} E-X\nc{d} O\n\n" for a, b, c, d in words
            )
            (tmp_path / middle / f"{split}.char.bmes").write_text(text)
        results = layerprobe.sweep("random-vectors", tasks=middle, protocol="quick")
        scores.append(results.scores("span_f1").iloc[0, 0])
    assert 0 < scores[0] == scores[1] < 100
