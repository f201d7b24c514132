"""For a task with labels: a logistic regression on the assistant's states, whose probabilities become the thoughts.

Shapes are as in `modeling_cyclecot`, with K labels.
"""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

PENALTIES = (1e4, 3e3, 1e3, 300, 100, 30, 10, 3, 1, 0.3)  # on the squared weights, against the summed loss
HELD_OUT = 5  # one row in this many chooses the penalty


def regress(inputs: Tensor, targets: Tensor, penalty: float, start: Tensor, prior: Tensor) -> Tensor:
    """The (K, d + 1) weights, of which the last column is the bias. The penalty draws the others to the `prior`."""
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        nll = functional.cross_entropy(logits_of(inputs, weights), targets)
        total = nll + penalty / 2 / len(inputs) * (weights - prior)[:, :-1].square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach()


def logits_of(inputs: Tensor, weights: Tensor) -> Tensor:
    return functional.linear(inputs, weights[:, :-1], weights[:, -1])


class Classifier(nn.Module):
    """From whitened states to the mean of the labels' codes, weighted by their probabilities. Both are (..., N, d_a).

    A code is a random vector that follows from the label's text. So a projector still fits when labels are added.
    """

    weights: Tensor  # (K, d_a + 1)
    codes: Tensor  # (K, d_a)

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(labels, width + 1))
        self.register_buffer("codes", torch.zeros(labels, width))

    def fit(self, states: Tensor, labels: Sequence[str]) -> Tensor:
        """From (B, N, d_a) states. Returns the probability that it then gives each row's own label, (B,)."""
        numbers = {name: number for number, name in enumerate(sorted(set(labels)))}
        inputs, targets = states.mean(-2).cpu().float(), torch.tensor([numbers[label] for label in labels])
        held = torch.zeros(len(targets), dtype=torch.bool)
        held[targets.argsort(stable=True)[HELD_OUT - 1 :: HELD_OUT]] = True
        held &= torch.isin(targets, targets[~held])
        seeds = (torch.Generator().manual_seed(zlib.crc32(name.encode())) for name in numbers)
        codes = torch.stack([torch.randn(inputs.shape[1], generator=seed) for seed in seeds])
        is_same = torch.isclose(codes[:, None, :4], self.codes[:, :4].to(codes), atol=1e-4).all(-1)
        weights = prior = is_same.float() @ self.weights.to(codes)  # what an earlier fit learned of these labels
        best = torch.inf, PENALTIES[-1]
        for penalty in PENALTIES if held.any() else ():
            weights = regress(inputs[~held], targets[~held], penalty, weights, prior)
            if (loss := float(functional.cross_entropy(logits_of(inputs[held], weights), targets[held]))) > best[0]:
                break
            best = loss, penalty
        self.weights = regress(inputs, targets, best[1], weights, prior).to(self.weights)
        self.codes = codes.to(self.codes)
        return self.probabilities(states).cpu()[range(len(targets)), targets]

    def probabilities(self, states: Tensor) -> Tensor:
        return logits_of(states.mean(-2), self.weights).softmax(-1)

    def forward(self, states: Tensor) -> Tensor:
        return (self.probabilities(states) @ self.codes).unsqueeze(-2).expand_as(states)
