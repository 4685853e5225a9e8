import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import layerprobe
from layerprobe.report.files import report_runs
from tests.report import planted
from tests.support.runs import forge_results


@pytest.fixture
def copy(signal, tmp_path):
    return Path(shutil.copytree(signal.path, tmp_path / "copy"))


def edit_info(folder, change):
    info = json.loads((folder / "run.json").read_text())
    change(info)
    (folder / "run.json").write_text(json.dumps(info))


def test_a_moved_run_gives_the_same_report_again(cli, signal, tmp_path):
    moved = Path(shutil.copytree(signal.path, tmp_path / "run"))
    (moved / "report.html").unlink()
    status, out, _ = cli("report", moved)
    assert status == 0 and "at layer 2, which is best (chosen on validation data)." in out
    assert (moved / "report.html").read_bytes() == (signal.path / "report.html").read_bytes()


def test_runs_are_compared_and_the_better_encoder_wins(cli, signal, tmp_path):
    weak = planted.sweep(tmp_path / "weak", [0, 1.5], "Weak")
    status, out, err = cli("report", weak.path, signal.path, weak.path)
    lead = signal.best()["test"][0] - weak.best()["test"][0]
    assert status == 0 and "apart" not in err
    second = f"Weak ({weak.best()['test'][0]:.1f} at layer 1)"
    assert ") for Stack at layer 2, the highest of 2 encoders." in out
    assert f"Stack wins: it is significantly better than {second} by {lead:.1f} (95%" in out
    assert "All encoders" in Path("comparison.html").read_text(encoding="utf-8")
    equal = planted.sweep(tmp_path / "equal", [4], "Twin", weights_seed=1)
    out = cli("report", equal.path, signal.path, weak.path)[1]
    assert re.search(r"No encoder wins: (Stack|Twin) is not significantly different from [ST]", out)
    assert re.search(rf"(Stack|Twin) is significantly better than {re.escape(second)}\.", out)


def test_a_cell_that_two_runs_share_counts_once(cli, signal, copy):
    assert cli("report", signal.path, copy)[0] == 0
    assert "4 scores" in Path("comparison.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"protocol": "sklearn"}, "their protocols differ (quick and sklearn)"),
        ({"limit": 50}, "their data differ for table (--limit none and 50)"),
        ({"tasks": planted.table(90)}, "their data differ for table."),
        ({"seed": 7}, "different seeds (1111 and 7)"),
        ({"dtype": "float32"}, "other weights, options or precision"),
    ],
)
def test_runs_that_differ_are_shown_apart(cli, signal, tmp_path, options, reason):
    other = planted.sweep(tmp_path / "other", [0, 0, 4, 0], layers="2", **options)
    status, out, err = cli("report", signal.path, other.path)
    page = Path("comparison.html").read_text(encoding="utf-8")
    assert status == 0 and reason in err and reason in page
    assert "Part 2" in out and page.count("<article") == 2


def test_the_reason_for_showing_runs_apart_is_one_warning(cli, signal, copy):
    edit_info(copy, lambda info: info["protocol"].update(name="other"))
    with pytest.warns(layerprobe.LayerprobeWarning, match="shown apart: their protocols differ"):
        report_runs([str(signal.path), str(copy)], None, None)
    _, _, err = cli("report", signal.path, copy)
    assert err.count("Warning: ") == 1 and f"Warning: {signal.path} and {copy} are" in err


def test_runs_that_disagree_on_a_score_are_shown_apart(cli, signal, copy):
    table = pd.read_csv(copy / "results.csv", dtype=str)
    table.loc[0, "value"] = "1.0"
    forge_results(copy, table)
    assert "they give different scores" in cli("report", signal.path, copy)[2]


def test_a_killed_run_is_reported_as_far_as_it_goes(cli, copy):
    edit_info(copy, lambda info: info.update(finished_cells=0))  # as written before the first cell
    (copy / "results.csv").unlink()
    records = list(copy.glob("cells/*.json"))
    for record in records:
        if json.loads(record.read_text())["layers"] == "3":
            record.unlink()
    status, out, _ = cli("report", copy)
    page = (copy / "report.html").read_text(encoding="utf-8")
    assert status == 0 and "at layer 2, which is best" in out
    assert "Unfinished run" in out and "Unfinished run" in page and "3 scores" in page
    for record in records:
        record.unlink(missing_ok=True)
    assert cli("report", copy, "--export", "paper")[0] == 0
    assert "No cell is finished" in (copy / "report.html").read_text(encoding="utf-8")


def test_scores_still_print_without_their_predictions(cli, copy):
    for name in ("cells", "predictions"):
        shutil.rmtree(copy / name)
    shutil.copytree(copy, "bare")
    Path("bare/cells").mkdir()
    assert "test scores" in str(layerprobe.load_results("bare"))
    status, _, err = cli("report", "bare")
    assert status == 2 and "is missing" in err


def test_mistakes_get_one_message_and_change_nothing(cli, copy):
    before = (copy / "results.csv").read_bytes()
    for arguments, message in (
        (["nowhere"], "There is no run at nowhere"),
        ([copy, "--out", copy / "results.csv"], "ends in .html"),
        ([copy, "--export", copy / "results.csv"], "another place with --export"),
    ):
        status, _, err = cli("report", *arguments)
        assert status == 2 and message in err
    assert (copy / "results.csv").read_bytes() == before


def test_a_read_only_run_has_a_way_out(cli, copy, monkeypatch):
    def refuse(dir):  # permissions do not bind root, whom CI runs as
        if dir == copy:
            raise PermissionError(13, "Permission denied")
        return (dir / "probe").open("w")

    monkeypatch.setattr("layerprobe.report.files.TemporaryFile", refuse)
    before = {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}
    status, _, err = cli("report", copy)
    assert status == 2 and "Permission denied. Choose another place with --out" in err
    assert cli("report", copy, "--out", "new/mine.html")[0] == 0 and Path("new/mine.html").exists()
    assert before == {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}
