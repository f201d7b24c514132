"""bfloat16 linear layers on a CPU that has no bfloat16 instructions.

There, torch's own product is about eight times slower than its float32 one. The instructions themselves multiply
exactly, add in float32 and round once, so widening both sides for the product gives the same up to the sum's order.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

LEAST_ROWS = 4  # with fewer, widening the weight costs more than it saves


def _cpu_has(feature: str) -> bool:
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(feature))


def cpu_has_bfloat16() -> bool:
    return _cpu_has("avx512_bf16") or _cpu_has("amx_bf16")


def cpu_needs_widening() -> bool:
    return _cpu_has("avx2") and not cpu_has_bfloat16()  # other kinds of CPU have kernels of their own


def is_widened(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.bfloat16 and cpu_needs_widening()


def widen_products(model: nn.Module) -> None:
    """The weights stay in bfloat16, and only one at a time has a wide copy."""
    widened = {nn.Linear: WidenedLinear, Conv1D: WidenedConv1D}
    layers: Any = model.modules() if cpu_needs_widening() else ()
    for layer in layers:
        if type(layer) in widened and _is_narrow_on_cpu(layer.weight):
            layer.__class__ = widened[type(layer)]


def _is_narrow_on_cpu(weight: Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.dtype == torch.bfloat16 and weight.device.type == "cpu"


def _pays(layer: Any, x: Tensor) -> bool:
    frozen = not any(parameter.requires_grad for parameter in layer.parameters())
    many = x.numel() >= LEAST_ROWS * x.shape[-1]
    return frozen and many and x.dtype == torch.bfloat16 and _is_narrow_on_cpu(layer.weight)


class WidenedLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _WideProduct.apply(input, self.weight, self.bias) if _pays(self, input) else super().forward(input)


class WidenedConv1D(Conv1D):
    """GPT-2's linear layer, whose weight is transposed."""

    def forward(self, x: Tensor) -> Tensor:
        return _WideProduct.apply(x, self.weight.T, self.bias) if _pays(self, x) else super().forward(x)


class _WideProduct(torch.autograd.Function):
    """Keeps the narrow weight for the backward pass, where autograd would keep the wide copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        with torch.autocast("cpu", enabled=False):
            return functional.linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        with torch.autocast("cpu", enabled=False):
            return (gradient.float() @ ctx.saved_tensors[0].float()).to(gradient.dtype), None, None
