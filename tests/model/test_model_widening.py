import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from cyclecot.model import widening


def pair(monkeypatch, bias=True, dtype=torch.bfloat16, needed=True):
    monkeypatch.setattr(widening, "cpu_needs_widening", lambda: needed)
    torch.manual_seed(0)
    plain = nn.Linear(48, 80, bias=bias, dtype=dtype).requires_grad_(False)
    widened = copy.deepcopy(plain)
    widening.widen_products(widened)
    return plain, widened


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(1,), (9,), (2, 5)])
def test_a_widened_product_and_its_gradient_are_the_plain_ones(monkeypatch, shape, bias, autocast):
    results = []
    for layer in pair(monkeypatch, bias):
        torch.manual_seed(1)
        x = torch.randn(*shape, 48, dtype=torch.bfloat16, requires_grad=True)
        with torch.autocast("cpu", enabled=autocast):
            y = layer(x)
        results.append((y, *torch.autograd.grad(y, x, torch.randn_like(y))))
    torch.testing.assert_close(*results, rtol=2**-7, atol=1e-3)  # one step of bfloat16


def test_gpt2s_layers_are_widened_too(monkeypatch):
    monkeypatch.setattr(widening, "cpu_needs_widening", lambda: True)
    layer = Conv1D(80, 48).bfloat16().requires_grad_(False)
    x, slope = torch.randn(2, 5, 48).bfloat16().requires_grad_(), torch.randn(2, 5, 80).bfloat16()
    plain = layer(x)
    widening.widen_products(layer)
    wide = layer(x)
    assert "WideProduct" in wide.grad_fn.name()
    results = [(y, *torch.autograd.grad(y, x, slope)) for y in (wide, plain)]
    torch.testing.assert_close(*results, rtol=2**-7, atol=1e-3)


def test_the_backward_pass_keeps_no_wide_weight(monkeypatch):
    _, layer = pair(monkeypatch)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        y = layer(torch.randn(9, 48, dtype=torch.bfloat16, requires_grad=True))
    assert "WideProduct" in y.grad_fn.name()
    assert [tensor.data_ptr() for tensor in kept] == [layer.weight.data_ptr()]


def test_a_layer_that_is_later_unfrozen_gets_its_gradient(monkeypatch):
    layers = pair(monkeypatch)
    x = torch.randn(9, 48, dtype=torch.bfloat16)
    for layer in layers:
        layer.requires_grad_()(x).sum().backward()
    assert torch.equal(layers[0].weight.grad, layers[1].weight.grad)


@pytest.mark.parametrize(("dtype", "needed"), [(torch.float32, True), (torch.bfloat16, False)])
def test_other_precisions_and_other_cpus_are_left_alone(monkeypatch, dtype, needed):
    assert type(pair(monkeypatch, dtype=dtype, needed=needed)[1]) is nn.Linear
