"""The two trained networks: the forward projector, from the assistant's width to the base's, and the reverse one."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from ..configuration_cyclecot import CycleCoTConfig
from .anchored import AnchoredProjector, BottleneckProjector
from .errors import CycleCoTError
from .thoughts import Anchors, StaticThoughts, embedding_rms

RIDGE = 1e-6  # as a share of the mean square
CORRECTION = 0.02  # at a learning rate that suits the learned vectors, a full-sized one would make a draft unreadable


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


class DraftProjector(nn.Module):
    """Projects a draft's embeddings, (..., N, d_a), to the base's own for the same tokens, with a small correction.

    A slot that the draft leaves empty, where the state is zero, gets a learned vector. Those teach the base to use it.
    """

    translation: Tensor

    def __init__(self, network: nn.Module, shared: StaticThoughts, d_a: int) -> None:
        super().__init__()
        self.network, self.shared = network, shared
        self.register_buffer("translation", torch.zeros(d_a, shared.weight.shape[1]))

    def fit(self, ours: Tensor, theirs: Tensor) -> None:
        """Least squares, from the assistant's embeddings of some tokens, (K, d_a), to the base's, (K, d_b)."""
        ours, theirs = ours.cpu().double(), theirs.cpu().double()
        gram = ours.T @ ours
        gram += RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
        self.translation = torch.linalg.solve(gram, ours.T @ theirs).to(self.translation).contiguous()

    def forward(self, states: Tensor) -> Tensor:
        count, states = states.shape[-2], states.to(self.translation)
        if count not in (0, slots := len(self.shared.weight)):
            raise CycleCoTError(f"This model's draft takes {slots} thoughts. Ask for those or for 0, not {count}.")
        written = states @ self.translation + CORRECTION * self.network(functional.normalize(states, p=1, dim=-1))
        return torch.where(states.any(-1, keepdim=True), written, self.shared.weight[:count])


def new_projectors(config: CycleCoTConfig, base: PreTrainedModel) -> tuple[nn.Module | None, nn.Module | None]:
    """The forward and reverse projectors, where the method has them, for a config that its backbones have completed."""
    d_a, d_b, size = config.assistant_width, config.base_width, config.bottleneck_size
    assert d_a and d_b
    one_way = not config.traits.has("reverse") or config.inference_only
    forward: nn.Module
    reverse: nn.Module | None
    if config.projector == "linear":
        forward, reverse = LinearProjector(d_a, d_b), None if one_way else LinearProjector(d_b, d_a)
    elif config.projector == "anchored":
        forward = AnchoredProjector(Anchors(config, base), d_a, size)
        reverse = None if one_way else BottleneckProjector(d_b, d_a, size)
    else:
        gain = config.thought_size or (embedding_rms(base) if config.initial_gain == "embedding" else 1.0)
        forward, reverse = (
            ResidualProjector(d_a, d_b, size, gain),
            None if one_way else ResidualProjector(d_b, d_a, size),
        )
    if config.has_draft:
        forward = DraftProjector(forward, StaticThoughts(config, base), d_a)
    return forward, reverse
