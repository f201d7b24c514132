"""Attention for tokens of many sequences packed into one, each sequence with its own row of a preallocated cache.

Shapes: T packed tokens, R rows, C positions that a row holds, H key/value heads, G query heads for each, D their width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from ..system.memory import free_cpu_memory
from .probe import UnsupportedModelError

ATTENTION = "cyclecot_rows"
HARMLESS_OPTIONS = {"dropout", "position_ids", "use_cache", "output_attentions", "output_hidden_states"}
HARMLESS_OPTIONS |= {"output_router_logits", "return_dict", "logits_to_keep"}

# The padded positions that one attention call fewer is worth. A CPU is held up by reading the cache, a GPU by calls.
CPU_CALL_COST = 64


class Piece(NamedTuple):
    """Tokens that continue a row."""

    row: int
    start: int
    length: int

    @property
    def stop(self) -> int:
        return self.start + self.length


class RowCache:
    """Keys and values, (R, H, C, D) for each layer, in that layer's precision and on its device."""

    def __init__(self) -> None:
        self.layers: list[list[Tensor]] = []
        self.rows = self.capacity = 0

    def resize(self, rows: int, capacity: int) -> None:
        """Grow, one tensor at a time. New rows start as copies of the first."""
        tensors = [tensor for layer in self.layers for tensor in layer]
        on_cpu = sum(tensor.nbytes for tensor in tensors if tensor.is_cpu)
        if on_cpu and on_cpu * (rows * capacity / (self.rows * self.capacity) - 1) > free_cpu_memory() / 2:
            raise MemoryError
        del tensors
        for layer in self.layers:
            for index, old in enumerate(layer):
                # Zeros, because padding is multiplied by a weight of 0, which does not remove a NaN.
                layer[index] = old.new_zeros(rows, old.shape[1], capacity, old.shape[3])
                layer[index][: self.rows, :, : self.capacity] = old
                layer[index][self.rows :, :, : self.capacity] = old[:1]
        self.rows, self.capacity = rows, capacity

    def copy_row(self, source: int, target: int, positions: slice) -> None:
        if source != target:
            for layer in self.layers:
                for tensor in layer:
                    tensor[target, :, positions] = tensor[source, :, positions]


@dataclass(frozen=True)
class _Span:
    """What one attention call covers: a single piece, or one token each of neighbouring rows."""

    tokens: slice
    rows: slice
    positions: slice
    mask: Tensor | None  # (rows, 1, a row's tokens · G, positions), to be added to the scores


class Step:
    """One forward pass: where its tokens belong. Every layer's attention gets it as `step`."""

    def __init__(self, cache: RowCache, pieces: Sequence[Piece]) -> None:
        self.cache, self.pieces = cache, pieces
        self.rows = torch.tensor([piece.row for piece in pieces for _ in range(piece.length)])  # (T,)
        self.positions = torch.tensor([position for piece in pieces for position in range(piece.start, piece.stop)])
        self.windows: list[int | None] = []  # of the layers that have run
        self._plans: dict[tuple, tuple[Tensor, Tensor, list[_Span]]] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scaling: float | None, window: int | None, cap: float | None
    ) -> Tensor:
        """Store (1, H, T, D) keys and values, and give (1, T, H · G, D) for (1, H · G, T, D) queries."""
        cache, layer, (_, heads, total, width) = self.cache, len(self.windows), key.shape
        groups = query.shape[1] // heads
        self.windows.append(window)
        if layer == len(cache.layers):
            cache.layers.append([x.new_zeros(cache.rows, heads, cache.capacity, x.shape[-1]) for x in (key, value)])
        if (kind := (query.device, query.dtype, groups, window)) not in self._plans:
            self._plans[kind] = self.rows.to(key.device), self.positions.to(key.device), self._spans(*kind)
        rows, positions, spans = self._plans[kind]
        keys, values = cache.layers[layer]
        keys[rows, :, positions], values[rows, :, positions] = key[0].transpose(0, 1), value[0].transpose(0, 1)

        # The G heads that share a key/value head attend as G more queries, so that the cache is read once, in place.
        query = query[0].transpose(0, 1).reshape(total, heads, groups, width)
        outputs = []
        for span in spans:
            queries, seen = query[span.tokens], (span.rows, slice(None), span.positions)
            one_row = len(queries) > span.rows.stop - span.rows.start
            if one_row:
                queries = queries.transpose(0, 1).reshape(1, heads, -1, width)
            output = _attention(queries, keys[seen], values[seen], span.mask, scaling, cap)
            outputs.append(output[0].unflatten(1, (-1, groups)).transpose(0, 1) if one_row else output)
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).reshape(1, total, heads * groups, -1)

    def _spans(self, device: torch.device, dtype: torch.dtype, groups: int, window: int | None) -> list[_Span]:
        spans, first = [], 0
        for run in _neighbours(self.pieces, CPU_CALL_COST if device.type == "cpu" else math.inf):
            tokens = slice(first, first := first + sum(piece.length for piece in run))
            start = max(0, min(piece.start for piece in run) + 1 - window) if window else 0
            stop, mask = max(piece.stop for piece in run), None
            if any(piece.start + 1 < stop for piece in run):
                queries = self.positions[tokens].to(device).view(len(run), 1, -1, 1)
                distance = queries - torch.arange(start, stop, device=device)
                hidden = (distance < 0) | (distance >= (window or stop))
                mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill_(hidden, -math.inf)
                mask = mask.repeat_interleave(groups, dim=2)
            spans.append(_Span(tokens, slice(run[0].row, run[-1].row + 1), slice(start, stop), mask))
        return spans


def _neighbours(pieces: Sequence[Piece], call_cost: float) -> list[list[Piece]]:
    """Join single tokens of neighbouring rows, while the padding that this adds costs less than another call."""
    runs: list[list[Piece]] = []
    longest = 0
    for piece in pieces:
        run = runs[-1] if runs else []
        padding = max(longest - piece.stop, (piece.stop - longest) * len(run))
        if run and run[-1].length == piece.length == 1 and run[-1].row + 1 == piece.row and padding <= call_cost:
            run.append(piece)
            longest = max(longest, piece.stop)
        else:
            runs.append([piece])
            longest = piece.stop
    return runs


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float | None, cap: float | None
) -> Tensor:
    if cap is None:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    scores = cap * torch.tanh(query @ key.mT * (scaling or query.shape[-1] ** -0.5) / cap)
    scores = scores if mask is None else scores + mask
    return scores.softmax(dim=-1, dtype=torch.promote_types(scores.dtype, torch.float32)).to(value.dtype) @ value


def _row_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    *,
    step: Step | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if step is None:
        raise UnsupportedModelError("its layers do not pass arguments on to their attention")
    for name, option in (options | {"a mask of its own": attention_mask}).items():
        if option is not None and name not in HARMLESS_OPTIONS:
            raise UnsupportedModelError(f"its attention takes {name}")
    return step.attend(query, key, value, scaling, sliding_window or None, softcap), None


AttentionInterface.register(ATTENTION, _row_attention)
