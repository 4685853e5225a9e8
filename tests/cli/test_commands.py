import hashlib
import io
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from layerprobe.datasets.catalogue import catalogue
from tests.support.plain_transformer import hidden_states


def test_extract_info_pool_verify(cli, tiny_bert, tmp_path):
    text = ["The owl hunts .", "", "café", "The owl hunts ."]
    (tmp_path / "text.txt").write_bytes("\r\n".join(text).encode("utf-16"))
    status, out, error = cli(
        "extract", tiny_bert, "--text", "text.txt", "--layers", "1,-1", "--out", "s"
    )
    assert (status, out) == (0, "s\n")
    assert "tokens/s" in error
    assert re.search(
        r"4 rows, 3 sentences.*\n  layers 1, 3: tokens.*float16.*complete", cli("info", "s")[1]
    )
    assert cli("pool", "s", "--layers", "avg:all", "--pooling", "max", "--out", "v.npy")[0] == 0
    expected = [(row[1].max(0) + row[3].max(0)) / 2 for row in hidden_states(tiny_bert, text)]
    np.testing.assert_allclose(np.load("v.npy"), expected, atol=2e-3)
    assert cli("verify", "s")[:2] == (0, "s is whole.\n")

    assert cli("pool", "s", "--layers", "1", "--out", "text.txt")[0] == 2
    saved = (tmp_path / "v.npy").read_bytes()
    next(tmp_path.glob("s/parts/*/layers/3/c/0/0")).unlink()
    status, out, _ = cli("verify", "s")
    assert (status, "is missing" in out) == (1, True)
    for layers, message in (("3", "is missing"), ("2", "--layers 2"), ("1,3", "one variant")):
        status, _, error = cli("pool", "s", "--layers", layers, "--out", "v.npy")
        assert (status, message in error) == (2, True)
    assert [path.read_bytes() for path in tmp_path.glob("*.npy")] == [saved]


def test_sweep_prints_its_table_on_standard_output(cli, tiny_elmo, tmp_path):
    status, out, _ = cli(
        "sweep", "elmo", "--weights", tiny_elmo, "--set", "state=zero", "--limit", 60
    )
    assert status == 0
    assert len(re.findall(r"^ +[012] +mean(?: +\d+\.\d\d){5}$", out, re.MULTILINE)) == 3
    assert "synthetic" in out
    assert "Probing" not in out
    assert len(list(tmp_path.glob("runs/*/results.csv"))) == 1


def test_layers(cli, tiny_elmo):
    lines = cli("layers", "elmo", "--weights", tiny_elmo)[1].splitlines()
    assert [line.split() for line in lines[1:]] == [[layer, "16", "tokens"] for layer in "012"]


@pytest.mark.parametrize("command", ["extract", "sweep"])
def test_a_dry_run_writes_nothing_and_gives_the_size(command, cli, tiny_bert, tmp_path):
    arguments = [command, tiny_bert, "--tasks", "starter-length", "--layers", "0,1"]
    planned = float(re.search(r"about ([\d.]+) MB on disk", cli(*arguments, "--dry-run")[1])[1])
    assert {path.name for path in tmp_path.iterdir()} <= {"downloads"}
    cli(*arguments)
    written = sum(path.stat().st_size for path in tmp_path.glob("cache/*/parts/*/layers/*/c/*/0"))
    assert planned * 1e6 == pytest.approx(written, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep elmoo", r"Did you mean 'elmo'\? Valid choices: elmo, elmo-5.5b"),
        ("sweep bert-base-uncsed", "Did you mean 'bert-base-uncased'"),
        ("sweep ./no/such/folder", "No such folder"),
        ("sweep MODEL --layers 9", r"Did you mean '3'\? Valid choices: 0, 1"),
        ("sweep MODEL --tasks Tens", "Did you mean 'Tense'"),
        ("sweep MODEL --pooling men", "Did you mean 'mean'"),
        ("sweep MODEL --protocol sentevl", "Did you mean 'senteval'"),
        ("sweep MODEL --keep token", "Did you mean 'tokens'"),
        ("sweep MODEL --device gpu", "Valid choices: auto, cpu, cuda"),
        ("sweep MODEL --device cuda:99", "not available"),
        ("sweep MODEL --tasks Tense --data nowhere", "nowhere/probing/past_present.txt"),
        ("sweep MODEL --set max_length", "not KEY=VALUE"),
        ("sweep MODEL --seed -1", "--seed"),
        ("sweep MODEL --limit 0", "--limit"),
        ("sweep MODEL --out s3://bucket", "is a URL"),
        ("extract MODEL --text none.txt", "Cannot read none.txt"),
        ("extract MODEL --text a --tasks Tense", "not both"),
        ("info nowhere", "no store at nowhere"),
    ],
)
def test_a_mistake_exits_2_with_one_message(arguments, message, cli, tiny_bert, hub, tmp_path):
    status, out, error = cli(*arguments.replace("MODEL", str(tiny_bert)).split())
    assert (status, out) == (2, "")
    assert re.search(message, error)
    assert error.count("Error:") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"hub"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "layerprobe", "sweep", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--pooling" in done.stdout
    assert not re.search(r"\| +(torch|numpy|pandas|transformers|zarr)$", done.stderr, re.MULTILINE)


def test_tasks_lists_what_is_present(cli, shared):
    lines = cli("tasks", "--data", shared / "data/senteval")[1].splitlines()
    rows = {line.split()[0]: re.split(" {2,}", line)[1:] for line in lines if line[:1].strip()}
    assert rows.keys() >= catalogue().keys()
    assert rows["SICKEntailment"][:3] == ["9,927", "acc", "yes, official"]
    present = [rows[task][2] for task in ("SNLI", "ImageCaptionRetrieval", "starter-tense")]
    assert present == ["yes, unofficial", "no", "yes, synthetic"]


def test_download_goes_on_after_a_dead_link(cli, server, monkeypatch, tmp_path):
    for name in ("Length", "Tense"):
        checksums = {"all": f"sha256:{hashlib.sha256(b'text').hexdigest()}"}
        task = replace(
            catalogue()[name], sources=[{"url": f"{server.url}/{name}"}], checksums=checksums
        )
        monkeypatch.setitem(catalogue(), name, task)
    server.files["/Tense"] = b"text"
    status, out, error = cli("download", "Length,Tense", "--data", "here")
    assert (status, out) == (2, "Tense: official, in here\n")
    assert f"{server.url}/Length" in error
    assert [path.name for path in (tmp_path / "here/probing").iterdir()] == ["past_present.txt"]


def test_results_print_on_a_terminal_that_knows_only_ascii(cli, monkeypatch, tmp_path):
    (tmp_path / "café.csv").write_text(
        "text,label\n" + "".join(f"w{i},{i % 2}\n" for i in range(60))
    )
    monkeypatch.setattr(sys, "stdout", narrow := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli("sweep", "random-vectors", "--tasks", "café.csv", "--protocol", "quick")[0] == 0
    assert rb"caf\xe9: Test accuracy" in narrow.buffer.getvalue()
