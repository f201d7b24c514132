"""Linear layers with their weights laid out once, in 16 bits, for a CPU.

A product of few rows spends much of its time on reading the weight and rearranging it. With bfloat16 instructions,
oneDNN multiplies. Elsewhere FBGEMM reads a float16 weight and multiplies in float32. That serves bfloat16, and float32
weights that came from a 16-bit checkpoint, as most do. A weight that float16 would round stays as it is.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...model.widening import WidenedLinear
from ..system.memory import free_cpu_memory
from .fast_layers import Forwards

TUNED_ROWS = 256  # a hint for oneDNN's layout, which serves any number of rows
CHECKED_ROWS = 128  # at once, which stay in the CPU's cache
BYTES_PER_WEIGHT = 2

Product = Callable[[Tensor], Tensor]  # x -> x · weightᵀ + bias


def prepacked_linears(model: nn.Module, for_training: bool = False) -> Forwards:
    """With copies of its linear weights, which are made only where they take under a quarter of the free memory.

    `for_training` leaves out the trained layers, and makes a transposed copy of the others for the backward pass.
    """
    layers: list[Any] = list(filter(_is_plain_linear, model.modules()))
    if for_training:
        layers = [layer for layer in layers if not any(weight.requires_grad for weight in layer.parameters())]
    forwards: Forwards = {}
    size = (1 + for_training) * BYTES_PER_WEIGHT * sum(layer.weight.numel() for layer in layers)
    for layer in layers if size and 4 * size < free_cpu_memory() else ():
        if _takes_onednn(layer.weight.dtype) or all(map(_fits_float16, layer.weight.detach().split(CHECKED_ROWS))):
            backward = _pack(layer.weight.T, None) if for_training else None
            forwards[layer] = functools.partial(_linear, layer, _pack(layer.weight.detach(), layer.bias), backward)
    return forwards


def _is_plain_linear(module: Any) -> bool:
    """Not quantised, sharded, offloaded or wrapped by a hook."""
    if type(module) not in (nn.Linear, WidenedLinear) or "forward" in vars(module):
        return False
    return type(module.weight) is nn.Parameter and module.weight.device.type == "cpu" and can_pack(module.weight.dtype)


def can_pack(dtype: torch.dtype) -> bool:
    if _takes_onednn(dtype):
        return True
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm") and torch.cpu.get_capabilities().get("avx2")
    is_there = has_fbgemm and hasattr(torch.ops.quantized, "linear_prepack_fp16")
    return dtype in (torch.float32, torch.bfloat16) and bool(is_there)


def _takes_onednn(dtype: torch.dtype) -> bool:
    is_there = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_bf16")
    return dtype == torch.bfloat16 and bool(is_there)


@torch.no_grad()
def _pack(weight: Tensor, bias: Tensor | None) -> Product:
    if _takes_onednn(weight.dtype):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TUNED_ROWS)
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")
    packed = torch.ops.quantized.linear_prepack_fp16(
        weight.contiguous().float(), bias if bias is None else bias.detach().float()
    )
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda x: product(x.float(), packed).to(x.dtype)


def _fits_float16(weight: Tensor) -> bool:
    """It loses no more than float32's own rounding: only the last bits of the few values that are nearly zero."""
    wide = weight.float()
    return bool(wide.half().float().sub_(wide).norm() <= torch.finfo(wide.dtype).eps * wide.norm())


def _linear(layer: nn.Linear, forward: Product, backward: Product | None, x: Tensor) -> Tensor:
    if x.dtype != layer.weight.dtype or not x.numel() or torch.is_autocast_enabled("cpu"):
        return type(layer).forward(layer, x)
    return _Frozen.apply(x, forward, backward) if x.requires_grad and torch.is_grad_enabled() else forward(x)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Product, backward: Product) -> Tensor:
        ctx.product = backward
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.product(gradient), None, None
