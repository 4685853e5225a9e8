"""Cutting long texts or splitting them into windows, against running each piece alone."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import layerprobe

TEXT = ["a b c d e f g h i j k", "a b", "", "a b c d e f g h"]


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("template", ["", "x {text}"])
@pytest.mark.parametrize("long", ["head", "tail", "windows"])
def test_each_policy_gives_what_its_pieces_give_alone(
    long, template, packed, tiny_bert, monkeypatch, capsys
):
    if not packed:
        monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_packing", lambda *_: None)
    options = {"max_length": 6, "long": long, "template": template}
    store = layerprobe.extract(tiny_bert, TEXT, layers=3, options=options, dtype="float32")
    model, tokenizer = (
        AutoModel.from_pretrained(tiny_bert),
        AutoTokenizer.from_pretrained(tiny_bert),
    )
    capacity, lost, read = 3 if template else 4, 0, 0
    for row, text in enumerate(TEXT):
        words = text.split()
        windows = [words[i : i + capacity] for i in range(0, max(len(words), 1), capacity)]
        pieces = {"head": windows[:1], "tail": [words[-capacity:]], "windows": windows}[long]
        texts = [(template or "{text}").format(text=" ".join(piece)) for piece in pieces]
        with torch.no_grad():
            expected = torch.cat([model(**tokenizer(t, return_tensors="pt"))[0][0] for t in texts])
        found = store.sentence(row, 3)
        np.testing.assert_allclose(found.values, expected, atol=1e-4)
        kept = [word for piece in pieces for word in piece]
        assert [words[i] for i in found.token_word[~found.special]] == kept
        lost, read = lost + len(words) - len(kept), read + len(expected)
    said = f"{lost / (lost + read):.2%} of the tokens are lost" in capsys.readouterr().err
    assert said == (long != "windows")
