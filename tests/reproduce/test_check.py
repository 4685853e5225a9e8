import json
from dataclasses import replace

import numpy as np
import pytest

from layerprobe.encoders.elmo.encoder import Elmo
from layerprobe.reproduce.known_values import KNOWN, WIDTHS
from tests.support.use_models import save_use


def statuses(output):
    return [line.split()[0] for line in output.splitlines()]


@pytest.mark.parametrize(
    ("start", "last_status"), [("0.27204 -0.06203 -0.1884", "ok"), ("1 2 3", "unsure")]
)
def test_glove(start, last_status, cli, tmp_path):
    (tmp_path / "glove.txt").write_text(f"the {start}{' 0.5' * 297}\ncat{' 1' * 300}\n")
    status, output, _ = cli("check", "glove", "--weights", "glove.txt")
    assert (status, statuses(output)) == (0, ["ok", "ok", last_status])


@pytest.mark.parametrize("name", ["skipthought", "infersent", "use-dan"])
def test_weights_that_are_not_the_official_ones_fail(name, cli, shared, tmp_path):
    weights = save_use(tmp_path / "dan") if name == "use-dan" else shared / "fixtures" / name
    status, output, _ = cli("check", name, "--weights", weights)
    assert (status, statuses(output)) == (1, ["ok", "FAILED", "FAILED"])


def test_weights_that_give_the_recorded_values_pass(cli, shared, monkeypatch):
    """The fixture and its authors' outputs stand in for the official model."""
    folder = shared / "fixtures/skipthought"
    outputs = json.loads((folder / "expected.json").read_text())
    vectors = np.array(outputs["expected"]["use_norm=1,use_eos=0"][:3])
    cosines = vectors[1:] @ vectors[0] / 2
    known = replace(
        KNOWN["skipthought"], sentences=outputs["sentences"][:3], expected={"": [cosines.max()]}
    )
    monkeypatch.setitem(KNOWN, "skipthought", known)
    monkeypatch.setitem(WIDTHS, "skipthought", 16)
    status, output, _ = cli("check", "skipthought@eos=true", "--weights", folder)
    assert (status, statuses(output)) == (0, ["ok", "ok", "ok"])


def test_a_hugging_face_model_has_only_its_batches_checked(cli, tiny_bert):
    status, output, _ = cli("check", tiny_bert)
    assert (status, statuses(output)) == (0, ["ok", "skipped"])


def test_state_that_leaks_between_sentences_is_caught(cli, tiny_elmo, monkeypatch):
    def open_without_declaring_state(self, request, hardware, *, open_elmo=Elmo.__init__):
        open_elmo(self, request, hardware)
        self.stateful = False

    monkeypatch.setattr(Elmo, "__init__", open_without_declaring_state)
    status, output, _ = cli("check", "elmo@state=carry", "--weights", tiny_elmo)
    assert status == 1 and output.startswith("FAILED  batch independence")
