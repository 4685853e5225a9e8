"""Search on a real GPU."""

import numpy as np
import pytest
import torch

from layerprobe.evaluation.cosines import best_documents, dense_cosines, in_blocks

pytestmark = pytest.mark.gpu


def test_the_ranking_is_the_cpus_with_its_ties():
    rng = np.random.default_rng(0)
    distinct = torch.from_numpy(rng.normal(size=(2, 1500, 64)).astype(np.float32))
    queries, documents = distinct[:, :700], distinct[:, rng.integers(0, 1500, 5000)]
    order = rng.permutation(5000)
    on_cpu, on_gpu = (
        best_documents(dense_cosines(list(queries), in_blocks(documents), device), 700, order, 100)
        for device in map(torch.device, ("cpu", "cuda"))
    )
    np.testing.assert_equal(on_gpu, on_cpu)
