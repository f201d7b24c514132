"""Running rows of different lengths through a decoder as one sequence, with no padding.

Only attention mixes positions. So every other layer sees a plain run of packed tokens, and an attention function that
is registered with transformers lets each token attend to its own row. Training and generation differ only in where
they keep a row's keys and values.

Shapes: T packed tokens, H key/value heads, G query heads for each, D their width. One attention call covers B rows,
each with L queries and K keys.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from ...model.private import attention_set_to
from .probe import UnsupportedModelError, without_cudnn

ATTENTION = "cyclecot_packed"
HARMLESS_OPTIONS = {"dropout", "position_ids", "use_cache", "output_attentions", "output_hidden_states"}
HARMLESS_OPTIONS |= {"output_router_logits", "return_dict", "logits_to_keep", "sliding_window"}
HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
MASK_ALIGNMENT = 16  # a GPU's kernel would copy a mask with other strides in every layer


class Layer(NamedTuple):
    """How one layer attends."""

    number: int
    window: int | None
    scaling: float | None
    cap: float | None
    sinks: Tensor | None  # (H · G,) a score for each query head that takes weight from the keys

    def mask(self, positions: Tensor, keys: range, query: Tensor) -> Tensor:
        """(B, 1, L · G, K) to add to the scores, for (B, L) positions of a (T, H, G, D) query."""
        stop = keys.stop + -len(keys) % MASK_ALIGNMENT
        positions = positions.to(query.device).repeat_interleave(query.shape[2], dim=1)
        distance = positions[:, None, :, None] - torch.arange(keys.start, stop, device=query.device)
        hidden = (distance < 0) | (distance >= (self.window or stop))
        return query.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)[..., : len(keys)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """(B · L, H, G, D) for such a query, and for (B, H, K, D) keys and values."""
        # The G heads that share a key/value head attend as G more queries, so that the keys are read once, in place.
        groups, dtype = query.shape[2], query.dtype
        query = query.unflatten(0, (len(key), -1)).transpose(1, 2).flatten(2, 3)
        # A CPU's 16-bit kernel wins only with AMX, or for one token whose heads share keys. Never in a backward pass.
        is_slow = query.requires_grad or not (HAS_AMX or query.shape[2] == groups > 1)
        if query.device.type == "cpu" and dtype.itemsize < 4 and is_slow:
            query, key, value, mask = query.float(), key.float(), value.float(), None if mask is None else mask.float()
        if self.cap is None and self.sinks is None:
            with without_cudnn(query.device):
                output = functional.scaled_dot_product_attention(query, key, value, mask, scale=self.scaling)
        else:
            output = self._weights(query @ key.mT * (self.scaling or key.shape[-1] ** -0.5), mask).to(value) @ value
        return output.to(dtype).unflatten(2, (-1, groups)).transpose(1, 2).flatten(0, 1)

    def _weights(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        rows, heads, queries, keys = scores.shape
        if self.cap is not None:
            scores = self.cap * torch.tanh(scores / self.cap)
        if mask is not None:
            scores = scores + mask
        if self.sinks is not None:
            sinks = self.sinks.view(1, heads, -1, 1).to(scores)
            scores = torch.cat([scores, sinks.repeat(rows, 1, queries // sinks.shape[2], 1)], dim=-1)
        return scores.softmax(dim=-1, dtype=torch.promote_types(scores.dtype, torch.float32))[..., :keys]


class Packed(ABC):
    """One forward pass: where its tokens belong."""

    def __init__(self, model: PreTrainedModel, positions: Tensor) -> None:
        self.model, self.config = model, model.config.get_text_config()
        self.positions = positions  # (T,) each token's, in its own row

    @abstractmethod
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """(T, H, G, D) for such a query, with the new tokens' (T, H, D) keys and values."""

    def run(self, embeddings: Tensor, head: bool = False, **options: Any) -> Any:
        """The output of the decoder or, with `head`, of the whole model, for (T, width) embeddings."""
        options |= {"position_ids": self.positions.to(embeddings.device)[None], "use_cache": False, "packed": self}
        with attention_set_to(self.config, ATTENTION):
            return (self.model if head else self.model.base_model)(inputs_embeds=embeddings[None], **options)

    def check_all_attended(self, layers: int) -> None:
        if layers != self.config.num_hidden_layers:
            raise UnsupportedModelError("it has attention code of its own")


def _window(config: PreTrainedConfig, layer: int, options: dict[str, Any]) -> int | None:
    if kinds := getattr(config, "layer_types", None):
        return config.sliding_window if kinds[layer] == "sliding_attention" else None
    return options.get("sliding_window", getattr(config, "sliding_window", None))


def _packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    *,
    packed: Packed | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """As transformers calls it: from three of (1, heads, T, D) to (1, T, heads, D)."""
    if packed is None:
        raise UnsupportedModelError("its layers do not pass arguments on to their attention")
    for name, option in (options | {"a mask of its own": attention_mask}).items():
        if option is not None and name not in HARMLESS_OPTIONS:
            raise UnsupportedModelError(f"its attention takes {name}")
    number: Any = module.layer_idx
    layer = Layer(number, _window(packed.config, number, options) or None, scaling, softcap, s_aux)
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    return packed.attend(layer, query.unflatten(1, (key.shape[1], -1)), key, value).flatten(1, 2)[None], None


AttentionInterface.register(ATTENTION, _packed_attention)
