"""Packed weights against the layers that they stand for."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from cyclecot.model.widening import widen_products
from cyclecot.trainer.generation import prepacking
from cyclecot.trainer.generation.fast_layers import fused_norms, replaced
from cyclecot.trainer.generation.prepacking import prepacked_linears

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
    linears = prepacked_linears(layer, for_training=True)
    assert linears
    x, slope = torch.randn(1, 96, rows, dtype=dtype).mT.requires_grad_(), torch.randn(1, rows, 200, dtype=dtype)
    with replaced(linears):
        packed = layer(x)
    results = [(one, *torch.autograd.grad(one, x, slope)) for one in (packed, layer(x))]
    torch.testing.assert_close(*results, **({"atol": 0.02, "rtol": 0.02} if dtype.itemsize < 4 else {}))


@pytest.mark.parametrize("change", [lambda w: w * 1.0001, lambda w: w * 2**-16, lambda w: w * 2**24, lambda w: w / 0])
def test_a_weight_that_float16_would_change_is_left_alone(change):
    layer = from_16_bits()
    layer.weight.copy_(change(layer.weight))
    assert not prepacked_linears(layer)


def test_a_trained_layer_gets_no_copy_that_would_go_stale():
    layer = from_16_bits().requires_grad_()
    assert prepacked_linears(layer) and not prepacked_linears(layer, for_training=True)


def test_copies_take_under_a_quarter_of_the_free_memory(monkeypatch):
    layer = from_16_bits()
    monkeypatch.setattr(prepacking, "free_cpu_memory", lambda: 5 * 2 * layer.weight.numel())
    assert prepacked_linears(layer) and not prepacked_linears(layer, for_training=True)


@pytest.mark.parametrize(("family", "count"), [("llama", 5), ("qwen2", 5), ("gemma2", 0), ("gpt2", 0)])
def test_only_norms_that_compute_the_same_are_fused(backbones, family, count):
    model, ids = AutoModelForCausalLM.from_pretrained(backbones[family]), torch.arange(20, 40)[None]
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data = torch.linspace(0.5, 2, len(weight))
    plain, fused = model(ids).logits, fused_norms(model, "cpu")
    with replaced(fused):
        torch.testing.assert_close(model(ids).logits, plain)
    assert len(fused) == count
    for layer in fused:  # as if its class were another kind of norm under that name
        layer.register_forward_hook(lambda _, args, output: output + 0.01)
    assert not fused_norms(model, "cpu")
