import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import layerprobe
from layerprobe.report.markdown import plain
from layerprobe.reproduce.paper import read_paper
from tests.support.use_models import save_use

TASKS = "CR,SST5,SICKRelatedness,STS16,Tense"


@pytest.fixture
def reproduce(cli, shared):
    def run(*arguments, study="perone2018", tasks=TASKS):
        common = ["--data", shared / "data/senteval", "--limit", 60, "--out", "out"]
        return cli("reproduce", study, "--tasks", tasks, *common, *arguments)

    return run


def table(name):
    return pd.read_csv(f"out/tables/{name}.csv", index_col=0)


def test_small_weights_fill_all_eleven_rows(reproduce, shared, tiny_elmo, tmp_path, computed):
    fixtures, vectors = shared / "fixtures", shared / "fixtures/wordvectors/glove6b50d_sample"
    own = {
        "elmo-5.5b": tiny_elmo,
        "glove": f"{vectors}.txt",
        "fasttext": f"{vectors}.vec",
        "word2vec": f"{vectors}.bin",
        "use-dan": save_use(tmp_path / "dan", "dan", 1),
        "use-transformer": save_use(tmp_path / "large", "transformer", 1),
    }
    weights = [f"--weights={name}={path}" for name, path in own.items()] + [f"--weights={fixtures}"]
    status, report, errors = reproduce(*weights)
    assert status == 0, errors
    assert errors.index("On disk: up to") < errors.index("Extracting")
    for name in ("classification", "classification-logreg", "probing", "probing-logreg"):
        assert len(table(name)) == 11 and table(name).notna().all(axis=None)
    assert table("relatedness").shape == (11, 2) and table("elmo-layers").shape == (6, 5)
    for name in ("classification", "relatedness", "probing"):
        assert imread(f"out/figures/{name}.png").std() > 0.1
    assert "Tense (unofficial, subsample)" in report and "GloVe (unofficial weights)" in report
    assert report.count("**Cannot tell.**") == report.count("Stand-in weights were used") == 12

    settings = {"data": shared / "data/senteval", "limit": 60, "weights": fixtures / "elmo"}
    alone = layerprobe.sweep("elmo", tasks="CR,STS16", layers=2, protocol="perone", **settings)
    row = "ELMo (original, top layer) (unofficial weights)"
    assert table("classification").loc[row].iloc[0] == alone.scores()["CR"].iloc[0]
    expected = alone.scores("pearson_mean")["STS16"].iloc[0]
    assert table("relatedness").loc[row].iloc[1] == pytest.approx(expected, abs=0.01)

    assert not list(tmp_path.glob("out/stores/*/parts/*/pooled"))
    computed.clear()
    assert reproduce(*weights)[:2] == (0, report) and not computed


def test_missing_systems_are_listed_and_the_rest_run(reproduce, shared, tmp_path):
    shutil.copytree(shared / "fixtures/pmean", "weights/pmean")
    shutil.copy(shared / "fixtures/pmean/vectors.txt", "weights")  # it is nobody's official file
    status, report, _ = reproduce(
        *("--weights", "weights", "--weights", "elmo=nowhere", "--set", "pmean:lowercase=tables"),
        tasks="Tense",
    )
    assert status == 0
    scores = table("probing").iloc[:, 0]
    assert scores.dropna().index.tolist() == ["p-mean (lowercase=tables, unofficial weights)"]
    assert sum(title.endswith("(missing)") for title in scores.index) == 10
    assert "elmo is missing: --weights nowhere does not exist" in report
    lines = [[cell.strip() for cell in line.split("|")[1:4]] for line in report.splitlines()]
    assert ["p-mean's lower-casing", "tables", "changed by --set"] in lines
    assert ["Folds", "10", "assumed"] in lines
    assert ["USE (DAN) version", "1", "stated by the paper"] in lines


def test_a_copy_of_the_study_changes_the_protocol_and_fills_retrieval(
    cli, reference, shared, tmp_path
):
    text = read_paper("perone2018").path.read_text().replace("folds = 10", "folds = 3")
    (tmp_path / "mine.toml").write_text(text)
    shutil.copytree(shared / "fixtures/pmean", "weights/pmean")
    data = ["--data", reference.retrieval_data, "--tasks", "retrieval", "--limit", 250]
    status, _, errors = cli("reproduce", "mine.toml", "--weights", "weights", "--out", "out", *data)
    assert status == 0, errors
    saved = layerprobe.load_results("out/perone-3-folds").table.set_index("metric")["value"]
    row = table("retrieval").dropna().iloc[0]
    assert len(row) == 8
    np.testing.assert_allclose(row, saved[[name.split()[0] for name in row.index]])


def test_the_full_study_fits_in_200_gb_and_says_so_without_downloading(cli, tmp_path):
    status, plan, _ = cli("reproduce", "perone2018", "--dry-run")
    assert status == 0 and not list(tmp_path.iterdir())
    size, unit = plan.split("On disk: up to ")[1].split()[:2]
    assert unit == "GB," and 100 < float(size) < 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("perone", "Did you mean 'perone2018'"),
        ("perone2018 --weights glov=x", "Did you mean 'glove'"),
        ("perone2018 --weights nowhere", "is no folder"),
        ("perone2018 --set state=zero", "Write --set ENCODER:KEY=VALUE"),
        ("perone2018 --tasks starter", "has none of --tasks starter"),
        ("perone2018 --weights .", "No system of the study can run"),
        (
            "perone2018 --weights . --weights elmo=. --set elmo:stat=zero",
            "Error: Unknown elmo option",
        ),
        ("empty.toml", "it lacks 'encoders'"),
    ],
)
def test_mistakes_are_explained(arguments, message, cli, tmp_path):
    (tmp_path / "empty.toml").touch()
    status, _, errors = cli("reproduce", *arguments.split())
    assert status == 2 and message in errors


def test_text_stays_text_in_markdown():
    assert plain("<eos> a|b\n*c* _d_ i2t_r1 [e](f)") == r"\<eos> a\|b \*c\* \_d\_ i2t_r1 \[e](f)"
