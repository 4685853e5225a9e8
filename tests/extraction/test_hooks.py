import pytest
import torch
from torch import nn

from layerprobe import LayerprobeError
from layerprobe.encoders.base import Tap
from layerprobe.extraction.hooks import run_tapped


def taken(forward, taps):
    values = {}
    run_tapped(forward, taps, lambda layer, tensor: values.update({layer: tensor.clone()}))
    return values


def test_the_pass_stops_after_the_deepest_tap_and_leaves_no_hooks():
    model, x, reached = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Sigmoid()), torch.randn(4, 3), []
    model[2].register_forward_pre_hook(lambda *_: reached.append(True))
    values = taken(lambda: model(x), {"in": Tap(model[0], "input"), "out": Tap(model[1])})
    assert torch.equal(values["in"], x)
    assert torch.equal(values["out"], x.tanh().relu())
    assert not reached
    assert torch.equal(model(x), x.tanh().relu().sigmoid())


def test_a_reused_module_is_tapped_at_the_right_call():
    step, x = nn.Tanh(), torch.randn(4, 3)
    values = taken(lambda: step(step(step(x))), {"2": Tap(step, call=1, calls=3)})
    assert torch.equal(values["2"], x.tanh().tanh())


def test_a_hook_that_never_fires_is_an_error():
    child = nn.Tanh()
    with pytest.raises(LayerprobeError, match=r"layer 'inner' fired 0 time.*expected 1"):
        taken(lambda: child.forward(torch.ones(1)), {"inner": Tap(child)})
    assert not child._forward_hooks


def test_a_hook_that_fires_too_often_is_an_error():
    first, second = nn.Tanh(), nn.ReLU()
    with pytest.raises(LayerprobeError, match="fired 2 time"):
        taken(lambda: second(first(first(torch.ones(1)))), {"1": Tap(first), "2": Tap(second)})


@torch.no_grad()
def test_attention_inside_torchs_fused_encoder_layer_is_reached():
    layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.randn(2, 3, 8)
    values = taken(lambda: layer(x), {"attention": Tap(layer.self_attn)})
    torch.testing.assert_close(values["attention"], layer.self_attn(x, x, x)[0])
