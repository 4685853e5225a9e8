"""Keys stay as they are: what a released version has finished is never computed again."""

import json
import shutil
from dataclasses import make_dataclass, replace
from itertools import compress
from pathlib import Path

import pytest

from layerprobe.evaluation.protocols import PROTOCOLS, Protocol
from layerprobe.probes.fit_types import Training
from tests.promises.freeze_sweeps import run

ARCHIVES = sorted(Path(__file__).with_name("sweeps").glob("*.zip"))
NEW_WORK = {"0.1.0": {("scores.csv", ""), ("split.csv", "tfidf")}}
"""The (task, role) of the cells that the changelog lists as corrected, or that `all` has gained."""


def saved_work():
    """Every cell and stored array, with the time at which it was written."""
    files = [*Path("run/cells").iterdir(), *Path("cache").glob("*/parts/*/*/**/c/**/*")]
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_released_versions_sweeps_resume_without_any_work(archive, computed):
    shutil.unpack_archive(archive)
    before, expected = saved_work(), NEW_WORK.get(archive.stem, set())
    for sweep in json.loads(Path("sweeps.json").read_text()):
        table = run(sweep["options"]).table.dropna(subset="value")
        scores = table[["task", "metric", "value"]].to_numpy().tolist()
        is_old = [cell not in expected for cell in zip(table.task, table.control, strict=True)]
        old_scores = [row for row in sweep["scores"] if (row[0], "") not in expected]
        assert list(compress(scores, is_old)) == old_scores
    after = saved_work()
    assert not computed and before.items() <= after.items()
    added = [
        json.loads(path.read_text()) for path in after.keys() - before if path.suffix == ".json"
    ]
    assert {(cell["task"], cell["role"]) for cell in added} == expected


def test_a_new_field_changes_keys_only_away_from_its_default(monkeypatch):
    def with_new_field(old, **values):
        fields = [("momentum", float, 0.0)]
        return make_dataclass("New", fields, bases=(type(old),), frozen=True)(**vars(old) | values)

    shutil.unpack_archive(ARCHIVES[0])
    before, options = saved_work(), {"tasks": "split.csv", "protocol": "senteval"}
    protocol = with_new_field(Protocol("senteval"), training=with_new_field(Training()))
    monkeypatch.setitem(PROTOCOLS, "senteval", protocol)
    run(options)
    assert saved_work() == before
    changed = replace(protocol, training=replace(protocol.training, momentum=0.9))
    monkeypatch.setitem(PROTOCOLS, "senteval", changed)
    run(options)
    assert len([path for path in saved_work().keys() - before if path.suffix == ".json"]) == 1
