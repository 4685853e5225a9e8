"""AllenNLP itself against our ELMo. `make test-allennlp` builds an environment for these."""

import json
import sys
from importlib.util import find_spec

import h5py
import numpy as np
import pytest

import layerprobe
from layerprobe.encoders.elmo.allennlp import AllenNlpNetwork, allennlp_elmo
from tests.support.models import save_elmo

pytestmark = [
    pytest.mark.allennlp,
    pytest.mark.skipif(find_spec("allennlp") is None, reason="run `make test-allennlp`"),
]

ODD = ["", "owls hunt", "naïve 猫 <S> </S>", "", "x" * 60, "é" * 30, "owls hunt", ""]


def tokens(weights, text, options, **settings):
    """(layers, tokens, width), with the rows end to end."""
    store = layerprobe.extract(
        f"elmo@{options}", text, weights=weights, pretokenized=True, dtype="float32", **settings
    )
    rows = range(len(text))
    return np.stack([np.concatenate([store.sentence(i, k).values for i in rows]) for k in range(3)])


@pytest.mark.parametrize("random_init", ["false", "true"])
@pytest.mark.parametrize("state", ["warm", "zero", "carry"])
def test_it_agrees_with_our_elmo(state, random_init, tiny_elmo, sentences, monkeypatch):
    monkeypatch.setattr(AllenNlpNetwork, "cpu_batch_tokens", 100)
    text, options = [*ODD, *sentences[:30]], f"state={state}@random_init={random_init}"
    calls, forward = [], allennlp_elmo()._ElmoBiLm.forward
    monkeypatch.setattr(
        allennlp_elmo()._ElmoBiLm, "forward", lambda *args: calls.append(1) or forward(*args)
    )
    ours = tokens(tiny_elmo, text, options)
    assert not calls
    theirs = tokens(tiny_elmo, text, f"{options}@backend=allennlp")
    assert len(calls) > 2
    np.testing.assert_allclose(theirs, ours, atol=1e-5, rtol=0)


def test_it_agrees_at_the_original_size(tmp_path, sentences):
    folder = save_elmo(tmp_path / "elmo")
    theirs = tokens(folder, sentences[:8], "backend=allennlp")
    np.testing.assert_allclose(
        theirs, tokens(folder, sentences[:8], "state=warm"), atol=1e-5, rtol=0
    )


def test_carry_matches_tensorflow(shared):
    fixture = shared / "fixtures" / "elmo"
    text = json.loads((fixture / "sentences.json").read_text())[0]
    with h5py.File(fixture / "lm_embeddings_0.hdf5") as file:
        expected = np.concatenate([np.hstack(file[str(row)][...]) for row in range(len(text))])
    found = tokens(fixture, text, "backend=allennlp@state=carry")[2]
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_close(precision, tiny_elmo, sentences):
    half = tokens(tiny_elmo, sentences[:5], "backend=allennlp", precision=precision)
    assert 0 < np.abs(half - tokens(tiny_elmo, sentences[:5], "backend=allennlp")).max() < 0.1


def test_importing_it_leaves_no_stand_in_behind():
    allennlp_elmo()
    assert "torchvision" not in sys.modules
