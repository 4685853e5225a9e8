"""Whole jobs on a real GPU, against the same on the CPU."""

import numpy as np
import pytest

import layerprobe
from tests.support.jobs import JOBS, Inputs
from tests.support.models import TINY

pytestmark = pytest.mark.gpu

GPU = "cuda"
ROWS = 300
TWO_EXAMPLES = 2 * 100 / (ROWS / 5)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"), ROWS, TINY | {"max_position_embeddings": 512})


def sweep(keywords, name, **changes):
    return layerprobe.sweep(**keywords | changes, out=name, cache=f"{name}-cache")


@pytest.mark.parametrize("job", JOBS)
def test_scores_are_the_cpus(job, inputs):
    keywords = JOBS[job](inputs)
    cpu, gpu = sweep(keywords, "cpu", device="cpu"), sweep(keywords, "gpu", device=GPU)
    assert cpu.scores().notna().all(axis=None)
    np.testing.assert_allclose(gpu.scores(), cpu.scores(), atol=TWO_EXAMPLES)


def test_workers_that_share_a_gpu_give_the_scores_of_one_process(inputs):
    pytest.importorskip("distributed")
    keywords = JOBS["logistic"](inputs) | {"device": GPU, "protocol": "senteval-fast"}
    alone, shared = sweep(keywords, "alone"), sweep(keywords, "shared", workers=2)
    np.testing.assert_allclose(shared.scores(), alone.scores(), atol=TWO_EXAMPLES)


def test_a_layer_that_is_recommended_and_exported_there_gives_the_cpus_vectors(inputs):
    library = pytest.importorskip("sentence_transformers")
    results = sweep(JOBS["logistic"](inputs), "run", device=GPU, layers="1,2")
    choice = results.recommend(device=GPU, tolerance=100).choice
    layerprobe.export(**choice.export_arguments, out="shipped", device=GPU)
    texts = [row["text"] for row in inputs.reviews[:20]]
    store = layerprobe.extract(inputs.bert, texts, device="cpu", dtype="float32")
    found = library.SentenceTransformer("shipped", device=GPU).encode(texts)
    np.testing.assert_allclose(found, store.pool(choice.layers, choice.pooling), atol=1e-4)
