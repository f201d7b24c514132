"""Keys and values for generation: each sequence has its own row of a preallocated cache.

Shapes are as in `packed_attention`, with R rows that hold C positions each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..system.memory import free_cpu_memory
from .packed_attention import Layer, Packed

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
        """Grow, one tensor at a time."""
        size = sum(x.shape[1] * x.shape[3] * x.element_size() for layer in self.layers for x in layer if x.is_cpu)
        if size * (rows * capacity - self.rows * self.capacity) > free_cpu_memory() / 2:
            raise MemoryError
        for layer in self.layers:
            for index, old in enumerate(layer):
                # Zeros, because padding is multiplied by a weight of 0, which does not remove a NaN.
                layer[index] = old.new_zeros(rows, old.shape[1], capacity, old.shape[3])
                layer[index][: self.rows, :, : self.capacity] = old
        self.rows, self.capacity = rows, capacity

    def emptied(self) -> "RowCache":
        """One of the same kind, with no rows."""
        cache = RowCache()
        cache.layers = [[x.new_zeros(0, x.shape[1], 0, x.shape[3]) for x in layer] for layer in self.layers]
        return cache

    def copy_row(self, source: int, target: int, length: int, origin: "RowCache | None" = None) -> None:
        """The first positions of a row of this cache, or of `origin`."""
        if origin or source != target:
            for layer, given in zip(self.layers, (origin or self).layers, strict=True):
                for ours, theirs in zip(layer, given, strict=True):
                    ours[target, :, :length] = theirs[source, :, :length]


class _Span(NamedTuple):
    """What one attention call covers: a single piece, or one token each of neighbouring rows."""

    tokens: slice
    seen: tuple[slice, slice, slice]  # of the cache
    mask: Tensor | None


class Step(Packed):
    """A pass whose pieces are written to their rows of the cache."""

    def __init__(self, model: PreTrainedModel, cache: RowCache, pieces: Sequence[Piece]) -> None:
        super().__init__(model, torch.tensor([place for piece in pieces for place in range(piece.start, piece.stop)]))
        self.cache, self.pieces = cache, pieces
        self.rows = torch.tensor([piece.row for piece in pieces for _ in range(piece.length)])  # (T,)
        self._plans: dict[tuple, tuple[Tensor, Tensor, list[_Span]]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        cache = self.cache
        if layer.number == len(cache.layers):
            cache.layers.append([x.new_zeros(cache.rows, x.shape[1], cache.capacity, x.shape[2]) for x in (key, value)])
        if (kind := (query.device, query.dtype, query.shape[2], layer.window)) not in self._plans:
            positions = self.positions.to(key.device)
            self._plans[kind] = self.rows.to(key.device), positions, self._spans(layer, positions, query)
        rows, positions, spans = self._plans[kind]
        keys, values = cache.layers[layer.number]
        keys[rows, :, positions], values[rows, :, positions] = key, value
        outputs = [layer.attend(query[tokens], keys[seen], values[seen], mask) for tokens, seen, mask in spans]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def _spans(self, layer: Layer, positions: Tensor, query: Tensor) -> list[_Span]:
        spans, first = [], 0
        for run in _neighbours(self.pieces, CPU_CALL_COST if query.device.type == "cpu" else math.inf):
            tokens = slice(first, first := first + sum(piece.length for piece in run))
            start = max(0, min(piece.start for piece in run) + 1 - layer.window) if layer.window else 0
            stop, mask = max(piece.stop for piece in run), None
            if any(piece.start + 1 < stop for piece in run):
                mask = layer.mask(positions[tokens].view(len(run), -1), range(start, stop), query)
            spans.append(_Span(tokens, (slice(run[0].row, run[-1].row + 1), slice(None), slice(start, stop)), mask))
        return spans


class WholeStep(Step):
    """One token for every row, over the whole cache. No shape depends on the positions, so it can be replayed."""

    def __init__(self, model: PreTrainedModel, cache: RowCache, positions: Tensor) -> None:
        super().__init__(model, cache, [])
        self.positions, self.rows = positions, torch.arange(cache.rows, device=positions.device)

    def _spans(self, layer: Layer, positions: Tensor, query: Tensor) -> list[_Span]:
        whole = slice(None)
        return [_Span(whole, (whole, whole, whole), layer.mask(positions[:, None], range(self.cache.capacity), query))]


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
