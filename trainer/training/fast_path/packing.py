"""Running rows of different lengths through a decoder as one sequence, with no padding.

Only attention mixes positions. So every other layer sees a plain run of P packed tokens, and an attention function
that is registered with transformers lets each row attend to itself and to the stored keys and values before it.
"""

import contextlib
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from ....model.backbones import device_of
from ....model.private import attention_of, attention_set_to
from ...generation.probe import UnsupportedModelError, without_cudnn

ATTENTION = "cyclecot_packed"
HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))  # without it, a CPU attends faster in float32


@dataclass(frozen=True, eq=False)
class Past:
    """The keys and values of some consecutive tokens, in one tensor, so that they move to a device in one copy."""

    table: Tensor  # (tokens, all layers' keys and values side by side)
    layout: dict[tuple[int, int], tuple[slice, torch.Size]]  # (layer, 0 or 1): its columns, and (heads, head width)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, tokens: slice) -> "Past":
        return Past(self.table[tokens], self.layout)

    def to(self, device: torch.device | str) -> "Past":
        return Past(self.table.to(device), self.layout)

    def part(self, layer: int, which: int) -> Tensor:
        columns, shape = self.layout[layer, which]
        return self.table[:, columns].unflatten(1, shape)


class _KeysComplete(Exception):
    """The last layer has its keys and values, so the rest of the pass is not needed."""


def pads_attention(device: torch.device) -> bool:
    """An accelerator is fastest with one padded call for all rows, and a CPU with an exact call for each."""
    return device.type != "cpu"


class Pack:
    """Rows of `lengths` new tokens, each of which follows its `pasts`."""

    def __init__(self, base: PreTrainedModel, lengths: Sequence[int], pasts: Sequence[Sequence[Past]]) -> None:
        self.base, self.config = base, base.config.get_text_config()
        self.eager = attention_of(self.config) == "eager"
        self.kept: dict[tuple[int, int], Tensor] | None = None
        self._stops_at_last_keys = False
        distinct = list(dict.fromkeys(itertools.chain(*pasts)))  # a shared one only once
        self.pasts = [past.to(device_of(base)) for past in distinct]

        # The bank of keys holds the pasts, then the new tokens.
        *starts, new = itertools.accumulate(map(len, distinct), initial=0)
        in_bank = {past: torch.arange(start, start + len(past)) for past, start in zip(distinct, starts, strict=True)}
        queries = torch.arange(sum(lengths)).split(list(lengths))
        keys = [
            torch.cat([*(in_bank[past] for past in row), own + new]) for row, own in zip(pasts, queries, strict=True)
        ]
        positions = [torch.arange(len(k) - len(q), len(k)) for q, k in zip(queries, keys, strict=True)]
        self.position_ids = torch.cat(positions)[None]

        # Attention runs on blocks of rows. Padding repeats a row's last entry, which causality then hides.
        size = len(lengths) if pads_attention(device_of(base)) else 1
        blocks = [slice(start, start + size) for start in range(0, len(lengths), size)]
        self.block_positions = [_stack(positions[block]) for block in blocks]
        query_blocks, key_blocks = ([_stack(rows[block]) for block in blocks] for rows in (queries, keys))
        self.query_shapes, self.key_shapes = [b.shape for b in query_blocks], [b.shape for b in key_blocks]
        query_index, key_index = (torch.cat([b.flatten() for b in rows]) for rows in (query_blocks, key_blocks))
        self.padded = len(query_index) > sum(lengths)
        self._indices = query_index, key_index, torch.searchsorted(query_index, torch.arange(sum(lengths)))
        self._prepared: dict[tuple, tuple[list[Tensor], list[Tensor]]] = {}

    def run(self, embeddings: Tensor) -> Any:
        """The decoder's output for (P, d_b) embeddings."""
        with attention_set_to(self.config, ATTENTION):
            return self.base.base_model(
                inputs_embeds=embeddings[None],
                position_ids=self.position_ids.to(embeddings.device),
                attention_mask=embeddings.new_zeros(1, 1, 1, 1),  # four dimensions: the decoder then builds none
                use_cache=False,
                cyclecot_pack=self,
            )

    def keys_and_values(self, embeddings: Tensor) -> Past:
        self.kept, self._stops_at_last_keys = {}, True
        with contextlib.suppress(_KeysComplete):
            self.run(embeddings)
        return self._as_past(self.kept, embeddings.device)

    def step(self, embeddings: Tensor) -> tuple[Any, Past]:
        """The decoder's output, with the new keys and values."""
        self.kept = {}
        return self.run(embeddings), self._as_past(self.kept, embeddings.device)

    def _as_past(self, kept: dict[tuple[int, int], Tensor], device: torch.device) -> Past:
        if len(kept) != 2 * self.config.num_hidden_layers:
            raise UnsupportedModelError("not all of its layers use transformers' attention interface")
        edges = itertools.pairwise(itertools.accumulate((part[0].numel() for part in kept.values()), initial=0))
        layout = {name: (slice(*edge), part.shape[1:]) for (name, part), edge in zip(kept.items(), edges, strict=True)}
        return Past(torch.cat([part.flatten(1).to(device) for part in kept.values()], dim=1), layout)

    def attend(self, module: Any, query: Tensor, key: Tensor, value: Tensor, **kwargs: Any) -> Tensor:
        """From three of (1, heads, P, head width) to (1, P, heads, head width)."""
        layer = module.layer_idx
        query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
        if self.kept is not None:
            self.kept |= {(layer, 0): key.contiguous(), (layer, 1): value.contiguous()}
            if self._stops_at_last_keys and len(self.kept) == 2 * self.config.num_hidden_layers:
                raise _KeysComplete
        (query_index, key_index, unpad), masks = self._prepare(query, _window(self.config, layer, kwargs))
        queries = _blocks(query.index_select(0, query_index) if self.padded else query, self.query_shapes)
        keys, values = (
            _blocks(self._bank(layer, which, new).index_select(0, key_index), self.key_shapes)
            for which, new in enumerate((key, value))
        )
        if self.eager or kwargs.get("softcap") is not None:
            attention = sys.modules[type(module).__module__].eager_attention_forward
        else:
            attention = AttentionInterface()["sdpa"] if pads_attention(query.device) else _grouped_attention
        blocks = zip(queries, keys, values, masks, strict=True)
        with without_cudnn(query.device):
            output = torch.cat([attention(module, *block, **kwargs)[0].flatten(0, 1) for block in blocks])
        return (output.index_select(0, unpad) if self.padded else output)[None]

    def _bank(self, layer: int, which: int, new: Tensor) -> Tensor:
        return torch.cat([*(past.part(layer, which).to(new) for past in self.pasts), new])

    def _prepare(self, like: Tensor, window: int | None) -> tuple[list[Tensor], list[Tensor]]:
        """The indices and each block's additive mask, made once for all layers of a kind."""
        kind = like.device, like.dtype, window
        if kind not in self._prepared:
            masks = []
            for positions, (_, keys) in zip(self.block_positions, self.key_shapes, strict=True):
                distance = positions.to(like.device)[:, None, :, None] - torch.arange(keys, device=like.device)
                hidden = (distance < 0) | (distance >= (window or keys))
                masks.append(like.new_zeros(hidden.shape).masked_fill(hidden, torch.finfo(like.dtype).min))
            self._prepared[kind] = [index.to(like.device) for index in self._indices], masks
        return self._prepared[kind]


def _grouped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float | None = None, **_: Any
) -> tuple[Tensor, None]:
    """Unlike a GPU's, the CPU's kernel takes a mask together with shared heads, which then need no copies."""
    dtype = query.dtype
    if dtype.itemsize < 4 and (not HAS_AMX or query.requires_grad):  # the narrow backward kernel is 3 times slower
        query, key, value, mask = (tensor.float() for tensor in (query, key, value, mask))
    output = functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
    return output.to(dtype).transpose(1, 2), None


def _stack(rows: Sequence[Tensor]) -> Tensor:
    columns = torch.arange(max(map(len, rows)))
    return torch.stack([row[columns.clamp(max=len(row) - 1)] for row in rows])


def _blocks(tokens: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """(tokens, heads, head width) to one (rows, heads, length, head width) for each block."""
    parts = tokens.split([shape.numel() for shape in shapes])
    return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


def _window(config: PreTrainedConfig, layer: int, kwargs: dict[str, Any]) -> int | None:
    if kinds := getattr(config, "layer_types", None):
        return config.sliding_window if kinds[layer] == "sliding_attention" else None
    return kwargs.get("sliding_window", getattr(config, "sliding_window", None))


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, cyclecot_pack: Pack, **kwargs: Any
) -> tuple[Tensor, None]:
    return cyclecot_pack.attend(module, query, key, value, **kwargs), None


AttentionInterface.register(ATTENTION, _packed_attention)
