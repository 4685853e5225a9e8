"""The function `layerprobe.export`. The command's tests cover the models that it writes."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import layerprobe


def test_it_writes_the_layer_and_checks_it_on_a_list(tiny_bert, computed, capsys):
    text = "the old cat sleeps"
    description = layerprobe.export(
        Path(tiny_bert), layers=-2, pooling="max", text=iter([text]), out="model", progress=False
    )
    assert not capsys.readouterr().out and text in computed
    assert "layer 2, pooling max" in description
    ids = AutoTokenizer.from_pretrained(tiny_bert)(text, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        states = AutoModel.from_pretrained(tiny_bert)(ids, output_hidden_states=True).hidden_states
    vector = SentenceTransformer("model", device="cpu").encode(text)
    np.testing.assert_allclose(vector, states[-2][0].amax(0), atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"encoder": torch.nn.Linear(1, 1)}, "name or folder"),
        ({"layers": [1, 2]}, "a name or a whole number"),
        ({"layers": "2.attn"}, "Use layers=2"),
        ({"out": None}, "a path"),
        ({"text": ["a", None]}, "Sentence 1 is None"),
    ],
)
def test_bad_arguments(keywords, message, tiny_bert):
    with pytest.raises(layerprobe.LayerprobeError, match=message):
        layerprobe.export(**{"encoder": tiny_bert, "layers": 1, "out": "model"} | keywords)
    assert not Path("model").exists()


def test_no_module_has_the_name_of_a_public_function():
    modules = {module.name for module in pkgutil.iter_modules(layerprobe.__path__)}
    assert "exporter" in modules and not modules & set(layerprobe.__all__)


def test_export_is_the_function_whichever_is_imported_first():
    script = """
import inspect, sys

def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "layerprobe"]:
        del sys.modules[name]

from layerprobe import export
import layerprobe.exporter.writing
assert inspect.isfunction(export) and layerprobe.export is export
forget()
import layerprobe.exporter.writing
from layerprobe import export
assert inspect.isfunction(export) and layerprobe.export is export
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
