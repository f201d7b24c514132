"""The two trained networks: F from the assistant's width to the base's, and G back."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .backbones_cyclecot import device_of
from .configuration_cyclecot import CycleCoTConfig


class ResidualProjector(nn.Module):
    """LayerNorm(skip(x) + W2 · ReLU(W1 · x)), from (..., d_in) to (..., d_out)."""

    def __init__(self, d_in: int, d_out: int, bottleneck: int, gain: float = 1.0) -> None:
        super().__init__()
        self.skip = nn.Identity() if d_in == d_out else nn.Linear(d_in, d_out, bias=False)
        self.w1 = nn.Linear(d_in, bottleneck, bias=False)
        self.w2 = nn.Linear(bottleneck, d_out, bias=False)
        self.norm = nn.LayerNorm(d_out)
        nn.init.constant_(self.norm.weight, gain)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.w1.weight)
        return self.norm(self.skip(x) + self.w2(functional.relu(self.w1(x))))


class LinearProjector(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight))


def embedding_rms(model: Any) -> float:
    """Through the module, not its weight, since some scale their rows. A few thousand rows tell enough."""
    embed = model.get_input_embeddings()
    ids = torch.arange(0, len(embed.weight), max(1, len(embed.weight) // 4096), device=device_of(model))
    return float(embed(ids).float().square().mean().sqrt())


def new_projectors(config: CycleCoTConfig, base: Any) -> tuple[nn.Module | None, nn.Module | None]:
    """F and G, where the method has them, for a config that its backbones have completed."""
    if not config.has_assistant:
        return None, None
    d_a, d_b, size = config.assistant_width, config.base_width, config.bottleneck_size
    assert d_a and d_b
    one_way = config.method == "softcot" or config.inference_only
    if config.projector == "linear":
        return LinearProjector(d_a, d_b), None if one_way else LinearProjector(d_b, d_a)
    gain = embedding_rms(base) if config.initial_gain == "embedding" else 1.0
    return ResidualProjector(d_a, d_b, size, gain), None if one_way else ResidualProjector(d_b, d_a, size)
