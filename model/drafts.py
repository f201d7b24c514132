"""The assistant's draft: the first tokens that it writes in reply to a question."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from .backbones import accepted, accepts, device_of
from .batches import IGNORE, pad_with_mask


def longest_draft(slots: int) -> int:
    """A quarter of the slots, rounded down, is left for learned vectors."""
    return slots - slots // 4


def draft_states(assistant: PreTrainedModel, prompts: Sequence[list[int]], slots: int, end_id: int | None) -> Tensor:
    """The assistant's states, (B, N, d_a): the embeddings of each draft's tokens, and then zeros."""
    return embed_drafts(assistant, write_drafts(assistant, prompts, longest_draft(slots), end_id), slots)


def embed_drafts(assistant: PreTrainedModel, drafts: Tensor, slots: int) -> Tensor:
    drafts = functional.pad(drafts, (0, slots - drafts.shape[1]), value=IGNORE)
    return assistant.get_input_embeddings()(drafts.clamp(min=0)) * (drafts != IGNORE)[..., None]


@torch.no_grad()
def write_drafts(assistant: PreTrainedModel, prompts: Sequence[list[int]], count: int, end_id: int | None) -> Tensor:
    """(B, count) ids, with IGNORE from the end of the turn on. Greedy, whatever the assistant's own settings are."""
    ids, mask = (tensor.to(device_of(assistant)) for tensor in pad_with_mask(prompts, 0))
    cache_name = "cache" if accepts(assistant, "cache") else "past_key_values"
    drafts, ended, cache = ids.new_full((len(ids), count), IGNORE), torch.zeros_like(mask[:, 0], dtype=torch.bool), None
    for place in range(count):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        options = {cache_name: cache, **accepted(assistant, position_ids=positions, logits_to_keep=1)}
        output = assistant(ids, attention_mask=mask, use_cache=True, **options)
        new = output.logits[:, -1:].argmax(-1).to(ids)
        if end_id is not None and (ended := ended | (new[:, 0] == end_id)).all():
            break
        drafts[:, place] = new[:, 0].masked_fill(ended, IGNORE)
        cache, mask = output.get(cache_name), torch.cat([mask, torch.ones_like(new)], dim=1)
        ids = torch.cat([ids, new], dim=1) if cache is None else new
    return drafts
