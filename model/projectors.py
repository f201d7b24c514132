"""The two trained networks: the forward projector, from the assistant's width to the base's, and the reverse one."""

from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from ..configuration_cyclecot import CycleCoTConfig
from .anchored import AnchoredProjector, BottleneckProjector
from .classifier import Classifier
from .thoughts import Anchors, embedding_rms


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


def new_projectors(config: CycleCoTConfig, base: PreTrainedModel) -> tuple[nn.Module, nn.Module | None]:
    """The forward and reverse projectors, where the method has them, for a config that its backbones have completed."""
    d_a, d_b, size = config.assistant_width, config.base_width, config.bottleneck_size
    assert d_a and d_b
    one_way = not config.traits.has("reverse") or config.inference_only
    forward: nn.Module
    reverse: nn.Module | None
    if config.projector == "linear":
        forward, reverse = LinearProjector(d_a, d_b), None if one_way else LinearProjector(d_b, d_a)
    elif config.is_anchored:
        classifier = Classifier(config.num_classes or 0, d_a) if config.projector == "classifier" else None
        forward = AnchoredProjector(Anchors(config, base), d_a, size, classifier)
        reverse = None if one_way else BottleneckProjector(d_b, d_a, size)
    else:
        gain = config.thought_size or (embedding_rms(base) if config.initial_gain == "embedding" else 1.0)
        forward, reverse = (
            ResidualProjector(d_a, d_b, size, gain),
            None if one_way else ResidualProjector(d_b, d_a, size),
        )
    return forward, reverse
