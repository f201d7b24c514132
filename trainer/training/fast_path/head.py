"""The language-model loss from the base's last states, with only a few positions' logits in memory at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ....model.private import with_children

# In float32, 32 MB for a CPU's cache, and 270 MB on an accelerator, where reading the head's weight takes the time.
LOGITS_AT_ONCE, LOGITS_AT_ONCE_OFF_CPU = 2**23, 2**26


def logits_at_once(device: torch.device) -> int:
    return LOGITS_AT_ONCE if device.type == "cpu" else LOGITS_AT_ONCE_OFF_CPU


class _Decoded(nn.Module):
    """Stands in for a decoder, and returns its input as the last states."""

    def __init__(self, output_class: type) -> None:
        super().__init__()
        self.output_class = output_class

    def forward(self, *args: Any, inputs_embeds: Tensor, **kwargs: Any) -> Any:
        return self.output_class(last_hidden_state=inputs_embeds)


def head_of(base: PreTrainedModel, output_class: type) -> Callable[[Tensor], Tensor]:
    """From (K, d_b) last states to (K, V) logits. `output_class` is what the base's decoder returns."""
    # The base's own forward pass around a stand-in decoder is its head, with any scaling or capping of the logits.
    head = with_children(base, **{base.base_model_prefix: _Decoded(output_class)})
    return lambda states: type(base).forward(head, inputs_embeds=states[None]).logits[0]


def negative_log_likelihood(base: PreTrainedModel, output_class: type, states: Tensor, targets: Tensor) -> Tensor:
    """The sum over (K, d_b) states and their (K,) targets."""
    head = head_of(base, output_class)
    size = max(1, logits_at_once(states.device) // base.config.get_text_config().vocab_size)
    dtype = torch.promote_types(states.dtype, torch.float32)

    targets = targets.to(states.device)  # once: each copy waits for the device
    total, gradients = states.new_zeros((), dtype=dtype), []
    for chunk, wanted in zip(states.detach().split(size), targets.split(size), strict=True):
        chunk.requires_grad_(states.requires_grad)
        logits = head(chunk)
        logprobs, places = logits.detach().log_softmax(-1, dtype=dtype), wanted.to(logits.device)[:, None]
        own = logprobs.gather(1, places)
        total -= own.sum().to(total.device)
        if states.requires_grad:  # softmax minus one-hot, in place and taken at once, which frees the logits
            slopes = logprobs.exp_().scatter_(1, places, own.expm1())
            gradients.append(torch.autograd.grad(logits, chunk, slopes.to(logits))[0])
    if gradients:  # adds zero, and gives the sum its gradient
        total = total + ((states - states.detach()) * torch.cat(gradients)).sum()
    return total
