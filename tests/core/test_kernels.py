import json
from importlib.util import find_spec, module_from_spec

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def freshly_imported_kernels():
    """Return a copy of the module that has cached nothing, as in a new process."""
    spec = find_spec("layerprobe.core.kernels")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("winner", ["onednn", "plain"])
def test_the_path_that_measured_faster_is_remembered_and_both_agree(winner, tmp_path):
    inputs, weight, bias = torch.randn(5, 16), torch.randn(8, 16), torch.randn(8)
    freshly_imported_kernels().packed_linear(weight, bias)
    (record,) = tmp_path.glob("downloads/kernels/*.json")
    record.write_text(json.dumps({"onednn": 2, "plain": 2, winner: 1}))
    linear = freshly_imported_kernels().packed_linear(weight, bias)
    assert (linear.func is torch.nn.functional.linear) == (winner == "plain")
    torch.testing.assert_close(linear(inputs), inputs @ weight.T + bias)
