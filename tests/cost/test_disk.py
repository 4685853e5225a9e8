import re
import shutil
from pathlib import Path

import pytest

import layerprobe
from layerprobe.core.errors import LayerprobeError
from layerprobe.evaluation.protocols import get_protocol
from layerprobe.extraction.settings import Settings
from layerprobe.reproduce.run import check_sweeps_fit
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.sweep_planning import plan_sweep
from tests.cost.measuring import disk_usage, stated
from tests.support.models import generated_sentences, save_overflowing_gpt2

TASK = ["--tasks", "starter-tense"]


@pytest.fixture
def free(monkeypatch):
    """Sets the free space that the system reports."""
    usage = shutil.disk_usage(".")
    return lambda size: monkeypatch.setattr(
        "shutil.disk_usage", lambda _: usage._replace(free=size)
    )


def assert_foreseen(cli, *arguments):
    folders = Path("cache"), Path("runs")
    status, plan, error = cli(*arguments, "--dry-run")
    assert status == 0, error
    assert not any(folder.exists() for folder in folders)
    assert cli(*arguments)[0] == 0
    assert stated(plan, "Disk:") == pytest.approx(disk_usage(*folders), rel=0.1)
    assert stated(plan, "Memory:") > 0 and stated(plan, "Time:") > 0
    return plan


def test_a_sweep_with_controls_and_seeds(cli, tiny_bert):
    options = ["--controls", "majority,shuffled", "--seeds", 2, "--protocol", "senteval-fast"]
    plan = assert_foreseen(
        cli, "sweep", tiny_bert, *TASK, "--layers", "1,2", "--limit", 300, *options
    )
    assert "7 of 7 cells" in plan
    assert stated(plan, "in stores,") == pytest.approx(disk_usage(Path("runs")), rel=0.1)


def test_a_store_that_is_mostly_index(cli, vectors):
    Path("text").write_text("\n".join(generated_sentences(12_000)))  # three times the sample
    arguments = "--text", "text", "--pretokenized", "--keep", "pooled"
    plan = assert_foreseen(cli, "extract", "glove", "--weights", vectors, *arguments)
    known = {line.split()[0] for line in vectors.read_text().splitlines()}
    tokens = sum(word in known for word in Path("text").read_text().split())
    said = re.search(r"([\d,]+) tokens", plan)[1].replace(",", "")
    assert int(said) == pytest.approx(tokens, rel=0.03)


def test_a_store_that_is_mostly_small_files_and_then_what_it_lacks(cli, tiny_elmo):
    command = "extract", "elmo", "--weights", tiny_elmo, *TASK, "--limit", 100
    assert_foreseen(cli, *command, "--layers", "0,1")
    before, plan = disk_usage(Path("cache")), cli(*command, "--dry-run")[1]
    cli(*command)
    assert stated(plan, "Disk:") == pytest.approx(disk_usage(Path("cache")) - before, rel=0.1)
    assert stated(cli(*command, "--dry-run")[1], "Disk:") == 0


def test_a_layer_that_overflows_counts_as_float32(cli, tokenizer, tmp_path):
    model = save_overflowing_gpt2(tmp_path / "gpt2", tokenizer)
    assert_foreseen(cli, "extract", model, *TASK, "--limit", 300, "--layers", "1,2")


def test_every_option_that_a_refusal_names_does_fit(cli, tiny_elmo, free):
    command = "extract", "elmo", "--weights", tiny_elmo, *TASK, "--dtype", "float32"
    free(room := 7_000_000)
    status, _, error = cli(*command)
    assert status == 2 and "7.0 MB is free" in error and not Path("cache").exists()
    assert f"It would be refused. {error.removeprefix('Error: ')}" in cli(*command, "--dry-run")[1]
    assert stated(error, "--cache on a disk with") == stated(error, "needs") > room
    options = re.findall(r"^  (--\w+) (\S+)( \(.*\))?: ", error, re.MULTILINE)
    assert [each[0] for each in options] == ["--keep", "--dtype", "--layers", "--limit"]
    for flag, value, remark in options:
        assert cli(*command, flag, value, "--cache", flag[2:])[0] == 0
        said = stated(error, re.escape(f"{flag} {value}{remark}:"))
        assert room > disk_usage(Path(flag[2:])) == pytest.approx(said, rel=0.1)


def test_options_that_would_not_fit_go_unnamed_and_pruning_is_offered(
    cli, tiny_elmo, free, vectors
):
    other = layerprobe.extract("glove", tasks="starter-tense", weights=vectors, dtype="float32")
    free(100_000)
    error = cli("extract", "elmo", "--weights", tiny_elmo, *TASK)[2]
    assert f"layerprobe cache prune {other.path.name} " in error
    assert not re.search("--keep|--dtype|--layers|--limit", error)


def test_a_sweep_is_refused_before_its_folder_is_made(tiny_elmo, free):
    free(3_000_000)
    with pytest.raises(LayerprobeError, match='keep="pooled"'):
        layerprobe.sweep("elmo", weights=tiny_elmo, tasks="starter-tense", keep="tokens")
    assert not Path("cache").exists() and not Path("runs").exists()


def test_a_paper_that_empties_its_stores_needs_only_the_largest(tiny_elmo, free):
    settings = Settings(weights=tiny_elmo, keep="tokens")
    entries = [
        EncoderEntry(name, settings, "starter-tense") for name in ("elmo", "elmo@state=zero")
    ]
    sweep = plan_sweep(entries, get_protocol("quick"), None)
    free(8_000_000)  # each takes 5 MB
    check_sweeps_fit([sweep], emptied=True)
    with pytest.raises(LayerprobeError, match="of disk"):
        check_sweeps_fit([sweep], emptied=False)
