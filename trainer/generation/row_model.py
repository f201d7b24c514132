"""A frozen model, run on packed tokens over a row cache. Between two calls the model is exactly as it was."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...model.backbones import accepts, device_of
from ...model.private import attention_set_to
from ...model.prompts import shared_length
from .plain_engine import evaluating
from .prepacking import PrepackedLinears
from .probe import UnsupportedModelError, check_structure, without_cudnn
from .row_attention import ATTENTION, Piece, RowCache, Step

GROWTH = 128  # the least number of positions by which the cache grows


class RowModel:
    """Every row starts with `prefix`, which is run once, and grows to at most `limit` positions."""

    def __init__(self, model: PreTrainedModel, prefix: list[int], limit: int, prepack: bool = False) -> None:
        self.model, self.config, self.limit = model, model.config.get_text_config(), limit
        check_structure(model, limit)
        self.linears = PrepackedLinears(model, prepack)
        self.cache, self.prefix_length = RowCache(), len(prefix)
        self._keeps_logits = accepts(model, "logits_to_keep")

        ids = prefix or [0]  # one pass is needed in any case, to learn the cache's shapes
        self.cache.resize(1, len(ids))
        step = Step(self.cache, [Piece(0, 0, len(ids))])
        self._forward(self.embed(ids), step)
        if not step.windows:
            raise UnsupportedModelError("it has attention code of its own")
        window, kinds = getattr(self.config, "sliding_window", None), getattr(self.config, "layer_types", None)
        if window and window < limit and (not kinds or "sliding_attention" in kinds) and not any(step.windows):
            raise UnsupportedModelError("it does not tell its attention about its sliding window")

    def embed(self, ids: list[int]) -> Tensor:
        """The embeddings, (tokens, width)."""
        return self.model.get_input_embeddings()(torch.tensor(ids, device=device_of(self.model)))

    def reserve(self, rows: int, length: int) -> None:
        """Make room ahead of need, so that the cache is seldom copied, but never far beyond it."""
        cache = self.cache
        if rows > cache.rows or length > cache.capacity:
            capacity = min(self.limit, length + max(GROWTH, length // 4))
            cache.resize(max(rows, cache.rows), max(capacity, cache.capacity))

    def logits(self, embeddings: Tensor, pieces: Sequence[Piece]) -> Tensor:
        """The float32 logits after each piece, (pieces, vocabulary), from all their embeddings, (tokens, width)."""
        return self._forward(embeddings, Step(self.cache, pieces))[0].float()

    def states(self, embeddings: Tensor, pieces: Sequence[Piece]) -> Tensor:
        """The last layer's states, (tokens, width)."""
        return self._forward(embeddings, Step(self.cache, pieces), output_hidden_states=True)[1].hidden_states[-1][0]

    def _forward(self, embeddings: Tensor, step: Step, **options: Any) -> tuple[Tensor, Any]:
        last = [end - 1 for end in itertools.accumulate(piece.length for piece in step.pieces)]
        if self._keeps_logits:
            options["logits_to_keep"] = last  # a tensor would be moved to the first device, and the states to the last
        positions = step.positions.to(embeddings.device)
        attention = attention_set_to(self.config, ATTENTION)
        with evaluating(self.model), attention, without_cudnn(positions.device), self.linears.in_use():
            output = self.model(
                inputs_embeds=embeddings[None], position_ids=positions[None], use_cache=False, step=step, **options
            )
        return output.logits[0] if self._keeps_logits else output.logits[0, last], output


def common_prefix(rows: Sequence[list[int]]) -> list[int]:
    return rows[0][: shared_length(min(rows), max(rows))]  # what the first and the last in order share, all share
