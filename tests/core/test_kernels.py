import json

import pytest
import torch

from layerprobe.core import kernels

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.mark.parametrize("winner", ["onednn", "plain"])
def test_the_path_that_measured_faster_is_remembered_and_both_agree(winner, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_onednn_is_faster", kernels._onednn_is_faster.__wrapped__)
    inputs, weight, bias = torch.randn(5, 16), torch.randn(8, 16), torch.randn(8)
    kernels.packed_linear(weight, bias)
    (record,) = tmp_path.glob("downloads/kernels/*.json")
    record.write_text(json.dumps({"onednn": 2, "plain": 2, winner: 1}))
    linear = kernels.packed_linear(weight, bias)
    assert (linear.func is torch.nn.functional.linear) == (winner == "plain")
    torch.testing.assert_close(linear(inputs), inputs @ weight.T + bias)
