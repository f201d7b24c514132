"""Linear layers with their weights laid out once: for MKL in float32, and for oneDNN in bfloat16.

On a CPU, both rearrange a weight for every matrix product. With the few dozen rows of a decoding step, that is a large
part of the product's cost. The operators are those of torch's own compiler, and the engine's probe checks their result.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..system.memory import free_cpu_memory

LEAST_ROWS = 4  # with fewer, MKL reads the plain weight directly
TUNED_ROWS = 256  # a hint for the layout, which serves any number of rows


class PrepackedLinears:
    """A second copy of a model's linear weights, made only where it takes under a quarter of free memory."""

    def __init__(self, model: nn.Module, wanted: bool = True) -> None:
        layers: list[Any] = list(filter(_is_plain_linear, model.modules())) if wanted else []
        self.forwards: dict[nn.Linear, Callable[[Tensor], Tensor]] = {}
        if layers and 4 * sum(layer.weight.nbytes for layer in layers) < free_cpu_memory():
            for layer in layers:
                self.forwards[layer] = functools.partial(_linear, layer, _pack(layer.weight.detach()))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            for layer, forward in self.forwards.items():
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in self.forwards:
                vars(layer).pop("forward", None)


def _is_plain_linear(module: nn.Module) -> bool:
    """Not quantised, sharded, offloaded or wrapped by a hook."""
    if type(module) is not nn.Linear or "forward" in vars(module) or type(module.weight) is not nn.Parameter:
        return False
    return module.weight.device.type == "cpu" and can_pack(module.weight.dtype)


@functools.cache
def can_pack(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return dtype == torch.float32 and torch.backends.mkl.is_available() and hasattr(torch.ops.mkl, "_mkl_linear")


def _pack(weight: Tensor) -> Tensor:
    if weight.dtype == torch.bfloat16:
        return torch.ops.mkldnn._reorder_linear_weight(weight, TUNED_ROWS)
    return torch.ops.mkl._mkl_reorder_linear_weight(weight, TUNED_ROWS)


def _linear(layer: nn.Linear, packed: Tensor, x: Tensor) -> Tensor:
    rows = x.numel() // layer.in_features
    if rows < LEAST_ROWS or x.dtype != layer.weight.dtype or torch.is_autocast_enabled("cpu"):
        return functional.linear(x, layer.weight, layer.bias)
    if x.dtype == torch.bfloat16:
        return torch.ops.mkldnn._linear_pointwise(x, packed, layer.bias, "none", [], "")
    return torch.ops.mkl._mkl_linear(x, packed, layer.weight, layer.bias, rows)
