"""Thoughts that need no assistant, and how large thoughts are. Shapes are as in `modeling_cyclecot`."""

import statistics
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .backbones import accepted, accepts, device_of, embedded_inputs, embeddings_of
from .batches import SlottedBatch, pad_with_mask
from .errors import CycleCoTError

if TYPE_CHECKING:
    from ..configuration_cyclecot import CycleCoTConfig

# The RMS at which anchors are stored. Only their direction counts, so a smaller one turns them faster: at a learning
# rate of 1e-3, which suits the other weights, a step moves them by up to a sixth of their length.
ANCHOR_RMS = 0.006
PROBE = "Tom has 12 apples and gives 5 of them to his sister. How many are left?"


def embedding_rms(model: PreTrainedModel) -> float:
    """Through the module, not its weight, since some scale their rows. A few thousand rows tell enough."""
    embed = embeddings_of(model)
    ids = torch.arange(0, len(embed.weight), max(1, len(embed.weight) // 4096), device=device_of(model))
    return float(embed(ids).float().square().mean().sqrt())


@torch.no_grad()
def layer_sizes(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> list[float]:
    """A usual token's RMS before each layer."""
    if all(weight.is_meta for weight in model.parameters()):  # a dry run
        return [1.0] * model.config.get_text_config().num_hidden_layers
    ids = torch.tensor([tokenizer(PROBE)["input_ids"][:24]], device=device_of(model))
    layers = model(ids, output_hidden_states=True, use_cache=False).hidden_states[:-1]  # the last is normalised
    # The median passes over the first token, whose states are huge in most models.
    return [float(layer.float().square().mean(-1).sqrt().median()) for layer in layers]


def hidden_rms(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> float:
    """A thought of this size is still heard in the deep layers."""
    return statistics.fmean(layer_sizes(model, tokenizer))


def thought_size(config: "CycleCoTConfig", base: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> float:
    """The RMS that `initial_gain` asks for, to two digits, so that devices and precisions agree on it."""
    if config.initial_gain == "one":
        return 1.0
    return float(f"{hidden_rms(base, tokenizer) if config.initial_gain == 'hidden' else embedding_rms(base):.2g}")


class Anchors(nn.Module):
    """N learned directions, which start as random tokens' embeddings. Their thoughts have the RMS `thought_size`."""

    def __init__(self, config: "CycleCoTConfig", base: PreTrainedModel) -> None:
        super().__init__()
        assert config.thought_size
        config.num_static_thoughts = count = config.num_static_thoughts or config.num_thoughts or 1
        self.size, embed = config.thought_size, embeddings_of(base)
        tokens = embed(torch.randint(len(embed.weight), (count,)).to(device_of(base))).float()
        tokens = torch.randn(tokens.shape) if tokens.is_meta else tokens  # a dry run has no weights
        self.weight = nn.Parameter(ANCHOR_RMS * functional.rms_norm(tokens, tokens.shape[-1:], eps=1e-20))

    def moved_by(self, offsets: Tensor) -> Tensor:
        """The thoughts, (..., N, d_b), for offsets of that shape. Slots beyond those of training repeat them."""
        slots = torch.arange(offsets.shape[-2], device=self.weight.device) % len(self.weight)
        return self.size * functional.layer_norm((self.weight[slots] + offsets) / ANCHOR_RMS, offsets.shape[-1:])

    def forward(self, rows: int, count: int) -> Tensor:
        """As a static prompt."""
        return self.moved_by(self.weight.new_zeros(count, self.weight.shape[1])).expand(rows, -1, -1)


class StaticThoughts(nn.Module):
    """N learned vectors, the same for every question. They start as random tokens' embeddings, or as noise of RMS 1."""

    def __init__(self, config: "CycleCoTConfig", base: PreTrainedModel) -> None:
        super().__init__()
        config.num_static_thoughts = count = config.num_static_thoughts or config.num_thoughts
        embed = embeddings_of(base)
        if config.initial_gain == "embedding":
            self.weight = nn.Parameter(embed(torch.randint(len(embed.weight), (count,)).to(device_of(base))))
        else:
            self.weight = nn.Parameter(torch.randn(count, embed.weight.shape[1]))

    def forward(self, rows: int, count: int) -> Tensor:
        if count > len(self.weight):
            raise CycleCoTError(f"This static prompt has {len(self.weight)} vectors. Ask for no more, not {count}.")
        return self.weight[:count].expand(rows, -1, -1)


def latent_thoughts(base: PreTrainedModel, batch: SlottedBatch) -> Tensor:
    """Coconut's, (B, N, d_b): each is the base's last state at the position before its slot."""
    real, starts = batch.attention_mask.bool(), batch.slots.int().argmax(1).tolist()
    rows = [ids[:start][kept[:start]].tolist() for ids, kept, start in zip(batch.input_ids, real, starts, strict=True)]
    ids, mask = (tensor.to(device_of(base)) for tensor in pad_with_mask(rows, 0))
    kinds = getattr(base.config.get_text_config(), "layer_types", None) or ()
    # A recurrent layer overwrites its cached state, which the backward pass needs. So there, each step starts anew.
    caches = accepts(base, "cache") or accepts(base, "past_key_values")
    caches &= set(kinds) <= {"full_attention", "sliding_attention", "chunked_attention"}
    cache_name = "cache" if accepts(base, "cache") else "past_key_values"
    new, cache, thoughts = base.get_input_embeddings()(ids), None, []
    for slot in batch.input_ids[batch.slots].view(len(ids), -1).to(ids).split(1, dim=1):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -new.shape[1] :]
        options = embedded_inputs(base, ids, new) | accepted(base, position_ids=positions, logits_to_keep=1)
        options |= {cache_name: cache} if cache is not None else {}
        output = base(attention_mask=mask, use_cache=caches, output_hidden_states=True, **options)
        thoughts.append(output.hidden_states[-1][:, -1:].to(new))
        cache, mask = output.get(cache_name) if caches else None, functional.pad(mask, (0, 1), value=1)
        ids, new = (
            (slot, thoughts[-1])
            if cache is not None
            else (torch.cat([ids, slot], 1), torch.cat([new, thoughts[-1]], 1))
        )
    return torch.cat(thoughts, dim=1)
