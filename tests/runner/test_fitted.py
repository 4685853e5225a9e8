import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.datasets.catalogue import catalogue
from layerprobe.extraction.job import load_task
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.runner import scoring


@pytest.fixture
def sweep(tiny_bert):
    def run(encoder=tiny_bert, **changes):
        arguments = {"tasks": "starter-length", "limit": 100, "protocol": "senteval-fast"}
        return layerprobe.sweep(encoder, **arguments | changes)

    return run


@pytest.fixture
def fitted_on(monkeypatch):
    """The rows of each fit."""
    fits, finish = [], Variant.finish

    def spy(self, raw, training, out):
        fits.append(sorted(training.tolist()))
        finish(self, raw, training, out)

    monkeypatch.setattr(Variant, "finish", spy)
    monkeypatch.setattr(scoring, "cka_arrays", lambda *_: {})  # CKA is no score
    return fits


@pytest.mark.parametrize("task", ["Tense", "TREC", "SICKRelatedness-cosine", "CR", "STS16"])
def test_no_fit_sees_test_data(task, sweep, shared, fitted_on):
    data = shared / "data/senteval"
    results = sweep(tasks=task, data=data, layers=1, pooling="mean/standardize", protocol="quick")
    examples = load_task(catalogue()[task], Settings(data=data, limit=100))
    if task == "CR":
        rows = examples.rows("all")
        folds = StratifiedKFold(3, shuffle=True, random_state=1111).split(
            rows, examples.labels[rows]
        )
        in_folds = [sorted(rows[train].tolist()) for train, _ in folds]
        assert fitted_on == [*in_folds, sorted(rows.tolist())]  # the last is for the saved probe
    elif task == "STS16":
        assert fitted_on == [list(range(len(examples.sentences)))]
        assert "fitted on the scored sentences" in results.table["note"][0]
    else:
        splits = np.repeat(examples.splits, examples.sides)
        assert fitted_on == [np.flatnonzero(splits == "train").tolist()]


def test_pool_fits_on_a_tasks_training_rows(tiny_bert):
    store = layerprobe.extract(tiny_bert, tasks="starter-tense", limit=50, layers=2)
    training = load_task(catalogue()["starter-tense"], Settings(limit=50)).splits == "train"
    plain = store.pool(2)
    expected = StandardScaler().fit(plain[training]).transform(plain)
    np.testing.assert_allclose(store.pool(2, "mean/standardize"), expected, atol=1e-4)


def test_keep_changes_no_score_and_other_counts_are_other_cells(sweep, tmp_path):
    (tmp_path / "counts").write_text("the 900\na 300\n")
    pooling = "sif,pmean/skip-first,weighted-mean/l2"
    settings = {
        "pooling": pooling,
        "layers": "1,avg:all",
        "protocol": "quick",
        "word_counts": "counts",
    }
    tokens, pooled = (
        sweep(keep=k, cache=k, out=f"{k}-run", **settings) for k in ("tokens", "pooled")
    )
    np.testing.assert_allclose(tokens.scores(), pooled.scores())
    (tmp_path / "counts").write_text("the 1\n. 5000\n")
    other = sweep(keep="pooled", cache="pooled", out="pooled-run", **settings)
    changed = other.table["predictions"] != pooled.table["predictions"]
    assert changed.tolist() == (other.table["pooling"] == "sif").tolist()
    assert "your word counts" in other.table["note"][0]
    assert "of the words have a count" in other.table["note"][0]


def test_a_mix_saves_its_weights_and_is_an_average_where_nothing_is_trained(sweep, shared):
    results = sweep(
        layers="mix:all,avg:all", tasks="CR,TREC,SICK-E,STS16", data=shared / "data/senteval"
    )
    weights = results.table[results.table["metric"].str.startswith("mix_weight:")]
    assert set(weights["metric"]) == {f"mix_weight:{layer}" for layer in range(4)}
    sums = weights.groupby("task")["value"].sum().to_dict()
    assert sums == pytest.approx({"CR": 1, "TREC": 1, "SICKEntailment": 1})
    assert (weights.groupby("task")["value"].std() > 1e-4).all()
    mixed, averaged = results.scores()["STS16"]
    assert mixed == pytest.approx(averaged, abs=0.01)
    assert "layers are averaged" in results.table.query("task == 'STS16'")["note"].iloc[0]


def test_a_mix_is_refused_where_it_cannot_be_trained(sweep, tiny_bert):
    with pytest.raises(LayerprobeError, match="quick cannot train the weights of mix:all"):
        sweep(layers="mix:all", protocol="quick")
    with pytest.raises(LayerprobeError, match="only a sweep can give it"):
        layerprobe.extract(tiny_bert, ["a"]).pool("mix:all")


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_gpt2s_first_token_gets_a_warning_that_names_the_step(keep, sweep, capsys):
    pooling = "mean,mean/skip-first,mean/standardize"
    for _ in range(2):  # saved cells warn too
        results = sweep(
            "openai-community/gpt2",
            layers="0,6",
            pooling=pooling,
            limit=30,
            protocol="quick",
            keep=keep,
        )
        warning = "layer(s) 6 of gpt2, under mean pooling, the first token's norm"
        assert warning in capsys.readouterr().err
    notes = results.table.set_index(["layers", "pooling"])["note"].to_dict()
    assert "mean/skip-first" in notes["6", "mean"] and "mean/standardize" in notes["6", "mean"]
    assert "mean/skip-first/standardize" in notes["6", "mean/standardize"]
    assert "one dimension" not in notes["6", "mean/standardize"]
    assert notes["6", "mean/skip-first"] == notes["0", "mean"] == ""
