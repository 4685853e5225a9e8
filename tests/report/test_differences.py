"""The differences between two encoders, on the page and in the export."""

import numpy as np
import pandas as pd
import pytest

from layerprobe.analysis.layer_gaps import layer_gaps
from layerprobe.report import paper_files
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.files import report_runs
from tests.report import planted


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Encoders that end at layers 2 and 4. The first is better half-way, the second at the end."""
    folder = tmp_path_factory.mktemp("pair")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("layerprobe.runner.running.write_report", lambda results: None)
        return (
            planted.sweep(folder / "a", [0, 4, 0], "Short", pooling="first,mean,max"),
            planted.sweep(folder / "b", [0, 0, 0, 0, 4], "Tall", None, 1, pooling="mean,max"),
        )


def test_the_gaps_are_those_of_a_plain_max_t_over_the_matched_layers(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(paper_files, "_write_tables", lambda *_: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **kw: path.touch())
    report_runs([results.path for results in pair], tmp_path / "page.html", tmp_path / "paper")
    found = pd.read_csv(tmp_path / "paper/differences.csv")
    assert list(found) == list(pd.read_csv(tmp_path / "paper/comparisons.csv"))
    matched = [(a, 2 * a, pooling) for pooling in ("mean", "max") for a in range(3)]
    assert list(found[["layers_a", "layers_b", "pooling_b"]].itertuples(index=False)) == matched

    def hits(results, layer, pooling):
        rows = results.predictions(layers=layer, pooling=pooling).query("split == 'test'")
        return 100.0 * (rows["label"] == rows["prediction"]).to_numpy()

    gaps = np.array([hits(pair[0], a, p) - hits(pair[1], b, p) for a, b, p in matched])
    rng, step = np.random.default_rng(0), 100 / gaps.shape[1]
    resamples = rng.integers(gaps.shape[1], size=(4000, gaps.shape[1]))
    noise = np.array([gaps[:, rows].mean(1) - gaps.mean(1) for rows in resamples])
    errors = np.sqrt(noise.var(0) + step**2)
    margins = step + np.quantile((abs(noise) / errors).max(1), 0.95) * errors
    np.testing.assert_allclose(found["gap"], gaps.mean(1), atol=1e-3)
    np.testing.assert_allclose(found["ci_high"] - found["gap"], margins, rtol=0.06)
    assert found["clear"].tolist() == [False, True, True] * 2

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    short, tall = ComparableRuns([results._run for results in pair]).encoder_names.values()
    assert f"{short} is better at layer 1. {tall} is better at layer 4." in page
    assert "matched by their share of the depth" in page and "layers 1 and 2: " in page


def test_encoders_without_a_shared_pooling_are_taken_at_their_first(pair):
    short, tall = (results._analysis.cells for results in pair)
    found = layer_gaps([cell for cell in short if cell.pooling == "first"], tall)
    assert [(gap.a.pooling, gap.b.pooling) for gap in found] == [("first", "mean")] * 3
    assert layer_gaps([], tall) == []
