"""Faster stand-ins for a frozen model's layers. Between two passes, the model is exactly as it was."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]


@contextmanager
def replaced(forwards: Forwards) -> Iterator[None]:
    try:
        for layer, forward in forwards.items():
            vars(layer)["forward"] = forward
        yield
    finally:
        for layer in forwards:
            vars(layer).pop("forward", None)


@torch.no_grad()
def fused_norms(model: nn.Module, device_type: str = "cuda") -> Forwards:
    """torch's RMS norm, which is one kernel on a GPU, for each layer that computes the same in eight."""
    forwards: Forwards = {}
    layers: Any = (one for one in model.modules() if hasattr(one, "variance_epsilon") and "forward" not in vars(one))
    for layer in layers:
        weight = getattr(layer, "weight", None)
        if type(layer).__name__.endswith("RMSNorm") and weight is not None and weight.device.type == device_type:
            fused = functools.partial(_rms_norm, layer)
            trial = torch.linspace(-1, 2, weight.numel(), device=weight.device).to(weight).view_as(weight)[None]
            if torch.allclose(fused(trial), layer(trial), rtol=4 * torch.finfo(weight.dtype).eps):
                forwards[layer] = fused
    return forwards


def _rms_norm(layer: Any, x: Tensor) -> Tensor:
    if x.dtype != layer.weight.dtype or torch.is_autocast_enabled(x.device.type):
        return type(layer).forward(layer, x)
    return functional.rms_norm(x, layer.weight.shape, layer.weight, layer.variance_epsilon)
