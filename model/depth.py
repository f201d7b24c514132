"""Thoughts at every layer: a learned vector is added at each slot before each of the base's later layers.

They act only while the slots are read, so decoding is the plain base's. Shapes are as in `modeling_cyclecot`, with S
slots in a pass and K layers after the first.
"""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .errors import CycleCoTError

PACE = 5.0  # at a learning rate of 1e-3, a step moves a vector by 0.5 % of its layer's RMS


def later_layers(base: PreTrainedModel) -> list[nn.Module]:
    count = base.config.get_text_config().num_hidden_layers
    for part in base.get_decoder().modules():
        if isinstance(part, nn.ModuleList) and len(part) == count:
            return list(part)[1:]
    raise CycleCoTError(f"{type(base).__name__} has no plain stack of layers. Leave thought_layers out.")


class LayerThoughts(nn.Module):
    """The same for every question. They start at zero."""

    sizes: Tensor  # (K, 1) a usual token's RMS before each layer

    def __init__(self, slots: int, width: int, sizes: Sequence[float]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(slots, len(sizes), width))
        self.register_buffer("sizes", torch.tensor(sizes)[:, None])

    def forward(self, counts: Sequence[int]) -> Tensor:
        """(S, K, d_b) for rows with these numbers of slots. Slots beyond those of training repeat them."""
        slots = torch.cat([torch.arange(count) for count in counts]) % len(self.weight)
        return (PACE * self.sizes * self.weight)[slots]


@contextmanager
def added_at_layers(base: PreTrainedModel, places: Tensor, vectors: Tensor | None) -> Iterator[None]:
    """In this thread's passes, add (S, K, d_b) `vectors` at (S,) `places`, which count along the flattened batch."""
    thread = threading.get_ident()

    def add(vector: Tensor, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if threading.get_ident() != thread:  # another task, on a shared base
            return None
        states = inputs[0].flatten(-3, -2)
        added = vector.to(states).expand(*states.shape[:-2], -1, -1)
        return states.index_add(-2, places.to(states.device), added).view_as(inputs[0]), *inputs[1:]

    with ExitStack() as hooks:
        if vectors is not None and len(vectors):
            for layer, vector in zip(later_layers(base), vectors.unbind(1), strict=True):
                hooks.enter_context(layer.register_forward_pre_hook(functools.partial(add, vector)))
        yield
