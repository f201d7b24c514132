"""The anchored projector: a static prompt, moved by what sets this question's states apart from the others'.

    z    = whiten(T)
    F(T) = size · LayerNorm(anchor + W2 · ReLU(W1 · z))

Shapes and symbols are as in `modeling_cyclecot`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .batches import PerRow, resized
from .classifier import Classifier
from .errors import CycleCoTError
from .thoughts import Anchors

# AdamW moves every weight by about the learning rate, so a layer's output by that times its inputs' number. Divided by
# that number, a layer moves the thoughts at this multiple of the anchors' pace, whatever the models' widths are.
PACE = 3.0
MOST_AXES = 1024  # further ones hold little variance, and would make a checkpoint larger
LARGEST_RMS = 2.0  # of z. A question unlike all training rows would otherwise drown the anchors.
LEAST_SHARE = 1e-4  # of a feature's size: less variation than this is rounding


def unit_rms(vectors: Tensor) -> Tensor:
    return functional.rms_norm(vectors, vectors.shape[-1:], eps=1e-12)


class Whitening(nn.Module):
    """Standardises each slot's states, and multiplies them by (C + I)^(-1/2), where C is their correlation matrix."""

    mean: Tensor  # (N, d_a)
    scale: Tensor  # (N, d_a)
    axes: Tensor  # (d_a, K): C's main eigenvectors
    shrinkage: Tensor  # (K,)
    rows: Tensor  # how many questions it was fitted on

    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(slots, width))
        self.register_buffer("scale", torch.ones(slots, width))
        self.register_buffer("axes", torch.zeros(width, min(width, MOST_AXES)))
        self.register_buffer("shrinkage", torch.zeros(min(width, MOST_AXES)))
        self.register_buffer("rows", torch.zeros(()))

    @torch.no_grad()
    def fit(self, given: PerRow, decorrelate: bool = True) -> None:
        """From the states of distinct questions, (B, N, d_a), which then have an RMS of 1 once whitened."""
        # Each slot's states depend only on those before it, so further ones are not needed, and missing ones repeat.
        states = torch.stack([resized(row, len(self.mean)) for row in given]).cpu().double()
        deviation, mean = torch.std_mean(states, dim=0, correction=0)
        varies = deviation > LEAST_SHARE * states.square().mean(0).sqrt()
        # In a few rows, a feature may vary little by chance. It must not be blown up in all later ones.
        scale = torch.where(varies, 1 / deviation.clamp(min=0.1 * float(deviation.median())), 0)
        standard = ((states - mean) * scale).flatten(0, 1)
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        kept = slice(-len(self.shrinkage), None)
        factors = torch.ones_like(variances)
        if decorrelate:
            factors[kept] = (variances[kept].clamp(min=0) + 1).rsqrt()
        rms = float((variances * factors.square()).mean().clamp(min=0).sqrt())
        self.mean.copy_(mean)
        self.scale.copy_(scale / (rms or 1))
        self.axes.copy_(axes[:, kept])
        self.shrinkage.copy_(1 - factors[kept])
        self.rows.fill_(len(states))

    def forward(self, states: Tensor) -> Tensor:
        """The whitened states, (..., N, d_a). Slots beyond those of training repeat them."""
        slots = torch.arange(states.shape[-2], device=self.mean.device) % len(self.mean)
        with torch.autocast(self.mean.device.type, enabled=False):  # the result is a small difference of large terms
            z = (states.to(self.mean)[..., slots, :] - self.mean[slots]) * self.scale[slots]
            z = z - (z @ self.axes * self.shrinkage) @ self.axes.T
            return z * LARGEST_RMS / z.square().mean(-1, keepdim=True).clamp(min=LARGEST_RMS**2).sqrt()


class AnchoredProjector(nn.Module):
    """The forward projector, (..., N, d_a) to (..., N, d_b). With `w2` at zero, it is a static prompt."""

    def __init__(self, anchors: Anchors, d_a: int, bottleneck: int, classifier: Classifier | None = None) -> None:
        super().__init__()
        slots, d_b = anchors.weight.shape
        self.anchors, self.whiten, self.classifier = anchors, Whitening(slots, d_a), classifier
        self.w1 = nn.Linear(d_a, bottleneck, bias=False)
        self.w2 = nn.Linear(bottleneck, d_b, bias=False)
        nn.init.zeros_(self.w2.weight)
        self.w2.weight.register_post_accumulate_grad_hook(self._check_fitted)

    def forward(self, states: Tensor) -> Tensor:
        return self.anchors.moved_by(self.moves(states))

    def moves(self, states: Tensor) -> Tensor:
        z = self.whiten(states)
        inner = functional.relu(self.w1(z if self.classifier is None else self.classifier(z)))
        return PACE * self.w2(inner) / inner.shape[-1]

    @torch.no_grad()
    def shrink(self, share: float, mean_move: Tensor) -> None:
        """Keep this share of what sets a question's thoughts apart from the mean. With 0, it is a static prompt."""
        self.anchors.weight.add_((1 - share) * mean_move)
        self.w2.weight.mul_(share)

    def _check_fitted(self, _: Tensor) -> None:
        """Without statistics, training would run, and give thoughts that hardly depend on the question."""
        if not self.whiten.rows or (self.classifier is not None and not len(self.classifier.codes)):
            raise CycleCoTError(
                "This anchored projector has no statistics yet, so it cannot be trained. Use CycleCoTTrainer, "
                "or first call model.fit_projector(model.assistant_states(questions, num_thoughts))"
                + ("." if self.classifier is None else " and model.fit_classifier.")
            )


class BottleneckProjector(nn.Module):
    """The reverse projector: LayerNorm(W2 · ReLU(W1 · x))."""

    def __init__(self, d_in: int, d_out: int, bottleneck: int) -> None:
        super().__init__()
        self.w1 = nn.Linear(d_in, bottleneck, bias=False)
        self.w2 = nn.Linear(bottleneck, d_out, bias=False)
        self.norm = nn.LayerNorm(d_out)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.w2(functional.relu(self.w1(x.to(self.w1.weight)))))
