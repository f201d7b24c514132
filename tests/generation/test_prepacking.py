"""Packed weights against the layers that they stand for."""

import pytest
import torch

from cyclecot.model.widening import widen_products
from cyclecot.trainer.generation import prepacking
from cyclecot.trainer.generation.prepacking import PrepackedLinears

DTYPES = [torch.float32, torch.bfloat16]


def from_16_bits(dtype=torch.float32):
    if not prepacking.can_pack(dtype):
        pytest.skip(f"This CPU has no packed product in {dtype}.")
    torch.manual_seed(0)
    layer = torch.nn.Linear(96, 200).bfloat16().to(dtype).requires_grad_(False)
    widen_products(layer)
    return layer


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [0, 1, 4, 33, 700])
def test_products_and_gradients_are_the_same(dtype, rows):
    layer = from_16_bits(dtype)
    linears = PrepackedLinears(layer, for_training=True)
    assert linears.forwards
    x, slope = torch.randn(1, 96, rows, dtype=dtype).mT.requires_grad_(), torch.randn(1, rows, 200, dtype=dtype)
    with linears.in_use():
        packed = layer(x)
    results = [(one, *torch.autograd.grad(one, x, slope)) for one in (packed, layer(x))]
    torch.testing.assert_close(*results, **({"atol": 0.02, "rtol": 0.02} if dtype.itemsize < 4 else {}))


@pytest.mark.parametrize("change", [lambda w: w * 1.0001, lambda w: w * 2**-16, lambda w: w * 2**24, lambda w: w / 0])
def test_a_weight_that_float16_would_change_is_left_alone(change):
    layer = from_16_bits()
    layer.weight.copy_(change(layer.weight))
    assert not PrepackedLinears(layer).forwards


def test_a_trained_layer_gets_no_copy_that_would_go_stale():
    layer = from_16_bits().requires_grad_()
    assert PrepackedLinears(layer).forwards and not PrepackedLinears(layer, for_training=True).forwards


def test_copies_take_under_a_quarter_of_the_free_memory(monkeypatch):
    layer = from_16_bits()
    monkeypatch.setattr(prepacking, "free_cpu_memory", lambda: 5 * 2 * layer.weight.numel())
    assert PrepackedLinears(layer).forwards and not PrepackedLinears(layer, for_training=True).forwards
