import shutil

import pytest

import layerprobe

STUDY = """
tasks = "starter-length"
protocol = "quick"
limit = 30
layers = 1
out = "run"

[[encoders]]
name = "./bert"

[[encoders]]
name = "elmo"
weights = "elmo"
layers = ["concat:all", 2]
set = { state = "zero" }

[[encoders]]
name = "./bert"
tasks = "starter-tense"
pooling = "cls"
"""


def test_a_study_file_gives_each_encoder_its_options(cli, tiny_bert, tiny_elmo, tmp_path):
    shutil.copytree(tiny_bert, "study/bert")
    shutil.copytree(tiny_elmo, "study/elmo")
    (tmp_path / "study/study.toml").write_text(STUDY, "utf-8-sig", newline="\r\n")
    status, _, errors = cli("sweep", "--config", "study/study.toml", "--limit", 40)
    assert status == 0, errors
    table = layerprobe.load_results("study/run").table.query("metric == 'acc'")
    assert table[["layers", "pooling", "task"]].to_numpy().tolist() == [
        ["1", "mean", "starter-length"],
        ["1", "first", "starter-tense"],
        ["concat:all", "mean", "starter-length"],
        ["2", "mean", "starter-length"],
    ]
    assert table["encoder"].iloc[2].startswith("elmo@state=zero@weights=unofficial")
    assert (set(table["limit"]), set(table["protocol"])) == ({40}, {"quick"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'encoders = ["elmo"]\nlayer = 1',
            "study.toml: Unknown key 'layer'. Did you mean 'layers'",
        ),
        ('[[encoders]]\nname = "elmo"\nseed = 1', "encoder 1: Unknown key 'seed'"),
        ("[[encoders]]\nlayers = 1", "encoder 1 has no name"),
        ('limit = "5"', "Make it a whole number"),
        ("tasks = probing", "not valid TOML: Invalid value (at line 1"),
        ("", "No encoder given"),
    ],
)
def test_mistakes_are_explained(text, message, cli, tmp_path):
    (tmp_path / "study.toml").write_text(text)
    status, _, errors = cli("sweep", "--config", "study.toml")
    assert status == 2 and message in errors
