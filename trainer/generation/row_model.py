"""A frozen model, run on packed tokens over a row cache. Between two calls the model is exactly as it was."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...model.backbones import accepted, embed
from .cuda_graph import captured
from .fast_layers import fused_norms, replaced
from .plain_engine import evaluating
from .prepacking import prepacked_linears
from .probe import check_structure
from .row_cache import Piece, RowCache, Step, WholeStep

GROWTH = 128  # the least number of positions by which the cache grows


class Start(NamedTuple):
    """Ids with which many prompts begin, and their keys and values."""

    ids: list[int]
    cache: RowCache  # of one row


class RowModel:
    """Its rows grow to at most `limit` positions."""

    def __init__(self, model: PreTrainedModel, limit: int, prepack: bool = False) -> None:
        self.model, self.limit = model, limit
        check_structure(model, limit)
        self.layers = fused_norms(model) | (prepacked_linears(model) if prepack else {})
        self.cache = RowCache()  # it learns its shapes from the first start
        self.replays = False  # decoding steps, from a CUDA graph
        self._graph: Callable[..., Tensor] | None = None

    @torch.no_grad()
    def start(self, ids: list[int]) -> Start:
        ids, cache = ids or [0], RowCache()
        cache.resize(1, len(ids))
        step = Step(self.model, cache, [Piece(0, 0, len(ids))])
        self._forward(embed(self.model, ids), step)
        step.check_all_attended(len(cache.layers))
        self.cache = self.cache if self.cache.layers else cache.emptied()
        return Start(ids, cache)

    def empty(self) -> None:
        self.cache, self._graph = self.cache.emptied(), None

    def reserve(self, rows: int, length: int) -> None:
        """Make room ahead of need, so that the cache is seldom copied, but never far beyond it."""
        cache = self.cache
        if rows > cache.rows or length > cache.capacity:
            capacity = min(self.limit, length + max(GROWTH, length // 4))
            self._graph = None  # it reads the old cache
            cache.resize(max(rows, cache.rows), max(capacity, cache.capacity))

    def logits(self, embeddings: Tensor, pieces: Sequence[Piece], may_replay: bool = True) -> Tensor:
        """The float32 logits after each piece, (pieces, vocabulary), from all their embeddings, (tokens, width)."""
        decodes = may_replay and len(embeddings) == len(pieces)
        if self.replays and decodes and (logits := self._replay(embeddings, pieces)) is not None:
            return logits
        last = [end - 1 for end in itertools.accumulate(piece.length for piece in pieces)]
        # A list, since a tensor would be moved to the first device, and the states to the last.
        options = accepted(self.model, logits_to_keep=last)
        logits = self._forward(embeddings, Step(self.model, self.cache, pieces), head=True, **options).logits[0]
        return (logits if options else logits[last]).float()

    def _replay(self, embeddings: Tensor, pieces: Sequence[Piece]) -> Tensor | None:
        """Python takes longer to launch a step's kernels than a GPU takes to run them. None if it cannot be helped."""
        places = [self.cache.capacity - 1] * self.cache.rows  # where a free row's token does no harm
        for piece in pieces:
            places[piece.row] = piece.start
        rows, given = (torch.tensor(one, device=embeddings.device) for one in ([one.row for one in pieces], places))
        whole = embeddings.new_zeros(len(places), embeddings.shape[1]).index_copy_(0, rows, embeddings)

        def step(embeddings: Tensor, positions: Tensor) -> Tensor:
            return self._forward(embeddings, WholeStep(self.model, self.cache, positions), head=True).logits[0]

        self._graph = self._graph or captured(step, whole, given)
        self.replays = self._graph is not None
        return self._graph(whole, given)[rows].float() if self._graph else None

    def _forward(self, embeddings: Tensor, step: Step, **options: Any) -> Any:
        with evaluating(self.model), replaced(self.layers):
            return step.run(embeddings, **options)
