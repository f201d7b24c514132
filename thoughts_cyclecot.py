"""Thoughts that need no assistant, for the baselines. Shapes are as in `modeling_cyclecot`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .backbones_cyclecot import accepted, accepts, device_of
from .batches_cyclecot import SlottedBatch, pad_with_mask
from .configuration_cyclecot import CycleCoTConfig
from .errors_cyclecot import CycleCoTError


class StaticThoughts(nn.Module):
    """N learned vectors, the same for every question. They start as random tokens' embeddings, or as noise of RMS 1."""

    def __init__(self, config: CycleCoTConfig, base: Any) -> None:
        super().__init__()
        config.num_static_thoughts = count = config.num_static_thoughts or config.num_thoughts
        embed = base.get_input_embeddings()
        if config.initial_gain == "embedding":
            self.weight = nn.Parameter(embed(torch.randint(len(embed.weight), (count,)).to(device_of(base))))
        else:
            self.weight = nn.Parameter(torch.randn(count, embed.weight.shape[1]))

    def forward(self, rows: int, count: int) -> Tensor:
        if count > len(self.weight):
            raise CycleCoTError(f"This static prompt has {len(self.weight)} vectors. Ask for no more, not {count}.")
        return self.weight[:count].expand(rows, -1, -1)


def latent_thoughts(base: Any, batch: SlottedBatch) -> Tensor:
    """Coconut's, (B, N, d_b): each is the base's last state at the position before its slot."""
    real, starts = batch.attention_mask.bool(), batch.slots[:, 0].tolist()
    rows = [ids[:start][kept[:start]].tolist() for ids, kept, start in zip(batch.input_ids, real, starts, strict=True)]
    ids, mask = (tensor.to(device_of(base)) for tensor in pad_with_mask(rows, 0))
    cache_name = "cache" if accepts(base, "cache") else "past_key_values"
    new, cache, thoughts = base.get_input_embeddings()(ids), None, []
    for _ in range(batch.slots.shape[1]):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -new.shape[1] :]
        options = {cache_name: cache, **accepted(base, position_ids=positions, logits_to_keep=1)}
        output = base(inputs_embeds=new, attention_mask=mask, use_cache=True, output_hidden_states=True, **options)
        if (cache := output.get(cache_name)) is None:
            raise CycleCoTError(f"Coconut needs a base that caches keys and values, unlike {type(base).__name__}.")
        new, mask = output.hidden_states[-1][:, -1:].to(new), functional.pad(mask, (0, 1), value=1)
        thoughts.append(new)
    return torch.cat(thoughts, dim=1)
