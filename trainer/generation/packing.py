"""Keys and values for whole rows: each row attends to itself and to stored tokens, and a gradient reaches both.

Shapes are as in `packed_attention`.
"""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...model.backbones import device_of
from .packed_attention import Layer, Packed


@dataclass(frozen=True, eq=False)
class Past:
    """The keys and values of some consecutive tokens, in one tensor, so that they move to a device in one copy."""

    table: Tensor  # (tokens, each layer's keys and then its values, side by side)
    shapes: list[torch.Size]  # (H, D) of each of those

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, tokens: slice) -> "Past":
        return Past(self.table[tokens], self.shapes)


class _KeysComplete(Exception):
    """The last layer has its keys and values, so the rest of the pass is not needed."""


def pads_attention(device: torch.device) -> bool:
    """An accelerator is fastest with one padded call for all rows, and a CPU with an exact call for each."""
    return device.type != "cpu"


class Pack(Packed):
    """Rows of `lengths` new tokens, each of which follows its `pasts`."""

    def __init__(self, base: PreTrainedModel, lengths: Sequence[int], pasts: Sequence[Sequence[Past]]) -> None:
        self.kept: list[Tensor] | None = None
        self._stops_at_last_keys = False
        distinct, device = list(dict.fromkeys(itertools.chain(*pasts))), device_of(base)  # a shared one only once
        self.stored: list[Tensor] = []  # (tokens, H, D) keys and values of the pasts, layer by layer
        if distinct:
            table, shapes = torch.cat([past.table.to(device) for past in distinct]), distinct[0].shapes
            parts = table.split([shape.numel() for shape in shapes], dim=1)
            self.stored = [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]

        # The bank of keys holds the pasts, then the new tokens.
        *starts, new = itertools.accumulate(map(len, distinct), initial=0)
        in_bank = {past: torch.arange(start, start + len(past)) for past, start in zip(distinct, starts, strict=True)}
        queries = torch.arange(sum(lengths)).split(list(lengths))
        keys = [
            torch.cat([*(in_bank[past] for past in row), own + new]) for row, own in zip(pasts, queries, strict=True)
        ]
        positions = [torch.arange(len(k) - len(q), len(k)) for q, k in zip(queries, keys, strict=True)]
        super().__init__(base, torch.cat(positions))

        # Attention runs on blocks of rows. Padding repeats a row's last entry, which causality then hides.
        size = len(lengths) if pads_attention(device) else 1
        blocks = [slice(start, start + size) for start in range(0, len(lengths), size)]
        self.block_positions = [_stack(positions[block]) for block in blocks]
        query_blocks, key_blocks = ([_stack(rows[block]) for block in blocks] for rows in (queries, keys))
        self.query_sizes, self.key_shapes = [b.numel() for b in query_blocks], [b.shape for b in key_blocks]
        query_index, key_index = (torch.cat([b.flatten() for b in rows]) for rows in (query_blocks, key_blocks))
        self.padded = len(query_index) > sum(lengths)
        self._indices = query_index, key_index, torch.searchsorted(query_index, torch.arange(sum(lengths)))
        self._plans: dict[tuple, tuple[list[Tensor], list[Tensor]]] = {}

    def keys_and_values(self, embeddings: Tensor) -> Past:
        self.kept, self._stops_at_last_keys = [], True
        with contextlib.suppress(_KeysComplete):
            self.run(embeddings)
        return self._as_past(self.kept, embeddings.device)

    def step(self, embeddings: Tensor) -> tuple[Any, Past]:
        """The decoder's output, with the new keys and values."""
        self.kept = []
        return self.run(embeddings), self._as_past(self.kept, embeddings.device)

    def _as_past(self, kept: list[Tensor], device: torch.device) -> Past:
        self.check_all_attended(len(kept) // 2)
        return Past(torch.cat([part.flatten(1).to(device) for part in kept], dim=1), [part.shape[1:] for part in kept])

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.kept is not None:
            self.kept += [key.contiguous(), value.contiguous()]
            if self._stops_at_last_keys and layer.number + 1 == self.config.num_hidden_layers:
                raise _KeysComplete
        if (kind := (query.device, query.dtype, query.shape[2], layer.window)) not in self._plans:
            blocks = zip(self.block_positions, self.key_shapes, strict=True)
            masks = [layer.mask(positions, range(shape[1]), query) for positions, shape in blocks]
            self._plans[kind] = [index.to(query.device) for index in self._indices], masks
        (query_index, key_index, unpad), masks = self._plans[kind]
        queries = (query.index_select(0, query_index) if self.padded else query).split(self.query_sizes)
        keys, values = (
            self._blocks(2 * layer.number + which, new, key_index) for which, new in enumerate((key, value))
        )
        outputs = [layer.attend(*block) for block in zip(queries, keys, values, masks, strict=True)]
        output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return output.index_select(0, unpad) if self.padded else output

    def _blocks(self, stored: int, new: Tensor, index: Tensor) -> list[Tensor]:
        """Each block's keys or values, (B, H, K, D)."""
        bank = torch.cat([self.stored[stored].to(new), new]) if self.stored else new
        parts = bank.index_select(0, index).split([shape.numel() for shape in self.key_shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self.key_shapes, strict=True)]


def _stack(rows: Sequence[Tensor]) -> Tensor:
    columns = torch.arange(max(map(len, rows)))
    return torch.stack([row[columns.clamp(max=len(row) - 1)] for row in rows])
