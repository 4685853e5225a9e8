"""The verdicts on a paper's prose claims, on results whose true ranking is planted."""

import csv
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from layerprobe import LayerprobeError
from layerprobe.reproduce.claims import judge_claims
from layerprobe.reproduce.paper import read_paper
from layerprobe.results.reading import Run
from tests.report import planted

PAPER = read_paper("perone2018")
ROWS = PAPER.rows["systems"]
# The strength of each layer. Accuracy is about 100, 87, 85 and 50.
STRENGTHS = {"perfect": 9, "good": 2.5, "nearly good": 2.1, "noise": 0}
TASKS = ["MR", "CR", "SUBJ", "MPQA", "SST2", "BigramShift", "WordContent"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    pd.DataFrame(planted.table(600)).to_csv(folder / "t.csv", index=False)
    tasks = [f"{folder / 't.csv'}@name={name}" for name in TASKS]
    return Run(planted.sweep(folder / "run", list(STRENGTHS.values()), tasks=tasks).path)


def variants(run, strengths):
    """Each row at the layer that `strengths` gives for the start of its title, or else at noise."""
    (label,) = run.info["encoders"]
    found = {}
    for row in ROWS:
        kind = next((x for start, x in strengths.items() if row.title.startswith(start)), "noise")
        found[row] = label, str(list(STRENGTHS).index(kind)), "mean"
    return found


def judge(run, words, strengths, paper=PAPER, rows=None):
    (claim,) = [claim for claim in paper.claims if words in claim.says]
    rows = variants(run, strengths) if rows is None else rows
    (judgement,) = judge_claims(replace(paper, claims=[claim]), rows, {"perone": run})
    return judgement


@pytest.mark.parametrize(
    ("words", "strengths", "verdict"),
    [
        ("on WC", {"p-mean": "perfect", "GloVe": "good"}, "agrees"),
        ("on WC", {"p-mean": "good", "GloVe": "perfect"}, "disagrees"),
        ("on WC", {"p-mean": "good", "GloVe": "nearly good"}, "cannot tell"),
        ("on WC", {"p-mean": "nearly good", "GloVe": "good"}, "cannot tell"),
        # One ELMo row is enough, but the lead must be clearly above five points.
        ("BShift", {"ELMo (original, top": "good"}, "agrees"),
        ("BShift", {"ELMo": "perfect", "GloVe": "perfect"}, "disagrees"),
        ("BShift", {"ELMo": "good", "GloVe": "nearly good"}, "cannot tell"),
        # Five rows may lead one that is in the upper half, but not six.
        (
            "on CR",
            {"USE (T": "good", "ELMo": "perfect", "fast": "perfect", "Gl": "perfect"},
            "agrees",
        ),
        (
            "on CR",
            {"USE (T": "good", **dict.fromkeys(["ELMo", "fast", "Gl", "word"], "perfect")},
            "disagrees",
        ),
        # Five of the nine tasks were run, which is just enough either way.
        ("five of the nine", {"ELMo (5.5B": "good"}, "agrees"),
        ("five of the nine", {"ELMo": "good", "InferSent": "perfect"}, "disagrees"),
        ("most tasks", {"p-mean": "good", "ELMo": "perfect"}, "agrees"),
        ("SentLen", {"ELMo": "perfect"}, "cannot tell"),
    ],
)
def test_verdicts(run, words, strengths, verdict):
    assert judge(run, words, strengths).verdict == verdict


def test_the_reason_gives_the_deciding_gap(run):
    reason = judge(run, "on WC", {"p-mean": "good", "GloVe": "perfect"}).reason
    found = re.fullmatch(r"Fails on WordContent: p-mean minus GloVe is (\S+) .*", reason)
    perfect, good, *_ = run.scores()["WordContent"]
    assert float(found[1]) == pytest.approx(good - perfect, abs=0.051)


def test_tasks_that_did_not_run_count_for_neither_side(run):
    claims = [replace(claim, at_least=6) for claim in PAPER.claims if "nine" in claim.says]
    judgement = judge(run, "nine", {"ELMo": "perfect"}, replace(PAPER, claims=claims))
    assert judgement.verdict == "cannot tell" and "holds in 5 and fails in 0" in judgement.reason
    assert "SST5, TREC, MRPC and SICKEntailment: scores are missing" in judgement.reason


def test_rows_that_are_not_the_papers_cannot_tell(run):
    rows, glove = variants(run, {"p-mean": "perfect"}), ROWS[4]
    stand_in = rows | {glove: ("glove@weights=unofficial-1234abcd", "0", "mean")}
    without = {row: labels for row, labels in rows.items() if row != glove}
    untrained = PAPER.adjusted([], ["elmo:random_init=true"], "all")
    for paper, given, reason in [
        (PAPER, stand_in, "Stand-in weights were used for GloVe."),
        (PAPER, without, "Scores are missing for GloVe."),
        (untrained, rows, "--set changed elmo:random_init, so these are not the paper's systems."),
    ]:
        assert judge(run, "on WC", {}, paper, given)[1:] == ("cannot tell", reason)
    open_choice = judge(run, "on WC", {}, PAPER.adjusted([], ["elmo:state=zero"], "all"), rows)
    assert open_choice.verdict == "agrees" and "elmo:state=zero" in open_choice.reason


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [("limit", 300, "a subsample"), ("data", "unofficial", "not SentEval's own files")],
)
def test_data_that_is_not_the_papers_cannot_tell(run, column, value, reason):
    marked = Run(run.path)
    marked.table[column] = value
    judgement = judge(marked, "on WC", {"p-mean": "perfect"})
    assert judgement.verdict == "cannot tell" and reason in judgement.reason


def test_lost_predictions_cannot_tell(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    damaged = Run(tmp_path / "run")
    for folder in ("cells", "predictions"):
        shutil.rmtree(tmp_path / "run" / folder)
    assert "missing or damaged" in judge(damaged, "on WC", {"p-mean": "perfect"}).reason


def test_every_published_claim_is_in_the_study(shared):
    with (shared / "reference/published/perone2018_claims.csv").open(encoding="utf-8") as file:
        published = list(csv.DictReader(file))
    for row, claim in zip(published, PAPER.claims, strict=True):
        assert claim.says.startswith(f"Table {row['table']}: ")
        assert claim.systems[0].split()[0] == row["system"].split()[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('systems = ["p-mean"]', 'systems = ["pmean"]', "Did you mean 'p-mean'"),
        ('systems = ["p-mean"]', 'systems = "p-mean"', "must be lists"),
        ('rivals = ["GloVe"', 'rivals = ["p-mean"', "a row twice"),
        ("top = 6", "top = 11", "number of rivals, 10"),
        ("at_least = 5", "at_least = 10", "up to 9"),
        ('table = "probing"', 'table = "probes"', "Unknown table 'probes'"),
    ],
)
def test_a_claim_that_cannot_be_tested_is_refused_before_the_run(old, new, message, tmp_path):
    (tmp_path / "mine.toml").write_text(PAPER.path.read_text().replace(old, new))
    with pytest.raises(LayerprobeError, match=f"cannot be tested.*{message}"):
        read_paper("mine.toml")


def test_a_study_file_without_claims_still_opens(tmp_path):
    (tmp_path / "old.toml").write_text(PAPER.path.read_text().partition("[[claims]]")[0])
    assert not read_paper("old.toml").claims
