"""LoRA beside a frozen model's linear layers.

A checkpoint's code may not import peft. The arithmetic and the starting values are peft's, and a test holds them to it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from .backbones import device_of


class LowRank(nn.Module):
    """Adds alpha / rank · B · A · x to a layer's output. It starts at zero."""

    def __init__(self, layer: Any, rank: int, alpha: float) -> None:
        super().__init__()
        d_in, d_out = (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)
        self.lora_A, self.lora_B = nn.Linear(d_in, rank, bias=False), nn.Linear(rank, d_out, bias=False)
        nn.init.zeros_(self.lora_B.weight)
        self.scale, self.enabled = alpha / rank, True
        layer.register_forward_hook(self._add)

    def _add(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if not self.enabled:
            return output
        return output + self.lora_B(self.scale * self.lora_A(inputs[0].to(self.lora_A.weight))).to(output)


class Adapter(nn.Module):
    """A `LowRank` for every linear layer but the head. The backbone's own modules and weights stay as they are."""

    def __init__(self, backbone: PreTrainedModel, rank: int, alpha: float, dtype: torch.dtype) -> None:
        super().__init__()
        vars(backbone)["cyclecot_adapted"] = True  # so that no other task takes it
        for name, layer in backbone.named_modules():
            if isinstance(layer, nn.Linear | Conv1D) and layer is not backbone.get_output_embeddings():
                device = device_of(backbone) if layer.weight.is_meta else layer.weight.device
                self.add_module(name.replace(".", "-"), LowRank(layer, rank, alpha).to(device, dtype))

    @property
    def layers(self) -> dict[str, Any]:
        """By the names that their layers have in the backbone."""
        return {name.replace("-", "."): part for name, part in self.named_children()}

    @property
    def enabled(self) -> bool:
        return any(part.enabled for part in self.layers.values())

    @contextmanager
    def disabled(self) -> Iterator[None]:
        before = self.enabled
        try:
            for part in self.layers.values():
                part.enabled = False
            yield
        finally:
            for part in self.layers.values():
                part.enabled = before
