"""Device logic without a GPU. Fake tensors refuse to mix devices, or to be read by the host."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from layerprobe.encoders.elmo import characters
from layerprobe.encoders.elmo.files import read_options, read_weights
from layerprobe.encoders.elmo.network import ElmoNetwork
from layerprobe.extraction.compute import BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.pooler import Pooler
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.pooling.sif import WordCounts
from layerprobe.probes.batched import BatchedEngine
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training, initial_parameters
from layerprobe.probes.mixing import initial_mix
from layerprobe.store.part import ArrayName

# A build without CUDA cannot index even a fake CUDA tensor, so another device stands in.
GPU = torch.device("meta")


def test_a_batch_stays_on_its_device_and_is_never_read_there(tiny_elmo, sentences, monkeypatch):
    monkeypatch.setattr(
        "layerprobe.extraction.compute.HostCopy",
        lambda tensors, _: SimpleNamespace(on_gpu=tensors),
    )
    monkeypatch.setitem(characters._WORDS_PER_BLOCK, GPU.type, 16)
    encoder = Settings(weights=tiny_elmo, device="cpu").open_encoder("elmo")
    plan = make_plan(Corpus.of_text([*sentences[:2], "", "a"], True), encoder)
    architecture = read_options(next(tiny_elmo.glob("*options.json")))
    weights = read_weights(next(tiny_elmo.glob("*weights.hdf5")), architecture)
    wanted = {ArrayName("1"): OutputSpec("float16")}
    for name in POOLINGS:
        pooler = Pooler.named(name, ("skip-first",), True, lambda: WordCounts({"a": 1}, ""))
        wanted[ArrayName("2", name)] = OutputSpec("float16", pooler)
    with FakeTensorMode(allow_non_fake_inputs=True):
        network = ElmoNetwork(architecture, {k: v.to(GPU) for k, v in weights.items()}, "zero")
        (batch,) = BatchRunner(network, plan, encoder.layer_spec, False).run(0, 4, wanted)
    outputs = batch.outputs.on_gpu
    assert {values.device for values in outputs.values()} == {GPU}
    assert outputs[ArrayName("1")].shape == (plan.offsets[-1], 16)
    assert outputs[ArrayName("1")].dtype == torch.float16
    assert outputs[ArrayName("2", "pmean")].shape == (4, 64)


@pytest.mark.parametrize(("classes", "hidden", "mixed"), [(3, 0, 0), (3, 4, 2), (None, 0, 0)])
def test_probe_steps_could_be_captured_in_a_graph(classes, hidden, mixed):
    """They update in place, on one device, and never read a value back."""
    objective = Objective(np.arange(100) % 3, classes)
    lanes = [FitSpec(each, np.arange(80), np.arange(80, 100), (0.1, 0.2)) for each in (0, 1)]
    with FakeTensorMode(allow_non_fake_inputs=True):
        features = Features(torch.empty(2, 200, 8, device=GPU), "symmetric", GPU, mixed)
        initial = initial_parameters(features.width, hidden, objective.outputs, None)
        initial += initial_mix(mixed) if mixed else []
        block = BatchedEngine(features, objective, lanes, initial, Training(hidden=hidden))
        before = list(block.parameters)
        block.train_pass(np.arange(80))
        assert all(old is new for old, new in zip(before, block.parameters, strict=True))
        block.narrow(np.array([1]), np.array([0]))
        block.train_pass(np.arange(80))
    assert {(each.device, each.shape[:2]) for each in block.parameters} == {(GPU, (1, 1))}
