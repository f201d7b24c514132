"""The thoughts for many prompts, with the assistant's instruction run once and no padding."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from ...model.batches import pad_with_mask
from ...model.prompts import Prompt
from ...modeling_cyclecot import CycleCoTForCausalLM
from .plain_engine import evaluating
from .probe import UnsupportedModelError, check_agreement, probing
from .row_cache import Piece
from .row_model import RowModel, common_prefix

logger = logging.getLogger(__name__)

THINKING_GROUP = 8


class Thinker:
    """Gives what `model.think` gives, for prompts that are asked for in order.

    It computes fixed groups of them, so that their rounding does not depend on which are asked for.
    """

    def __init__(self, model: CycleCoTForCausalLM, prompts: Sequence[Prompt], group_size: int) -> None:
        self.model, self.prompts, self.group_size = model, prompts, min(group_size, len(prompts))
        self.count = model.config.num_thoughts
        self._thoughts: dict[int, Tensor] = {}
        self._assistant: RowModel | None = None
        if model.assistant is None or model.config.has_draft or model.config.has_relative_states:
            return
        self.ids = [model.assistant_ids(prompt.question, self.count) for prompt in prompts]
        last = len(prompts) - 1
        try:
            with probing(), evaluating(model):
                first = model.read_positions(self.count)[0]
                prefix, longest = common_prefix([ids[:first] for ids in self.ids]), max(map(len, self.ids))
                assistant = RowModel(model.assistant, prefix, longest)
                assistant.reserve(max(self.group_size, 2), longest)
                plain = self._plain([last]).expand(2, -1, -1)
                check_agreement("thought", self._packed(assistant, [last, last]), plain, model.assistant.dtype)
                self._assistant = assistant
        except UnsupportedModelError as reason:
            logger.info("The assistant runs on padded batches: %s.", reason)

    def __call__(self, index: int) -> Tensor:
        """The prompt's thoughts, (thoughts, the base's width)."""
        if index not in self._thoughts:
            start = index - index % self.group_size
            group = range(start, min(start + self.group_size, len(self.prompts)))
            with evaluating(self.model):
                thoughts = self._packed(self._assistant, group) if self._assistant else self._plain(group)
            later = {kept: value for kept, value in self._thoughts.items() if kept > index}
            self._thoughts = later | dict(zip(group, thoughts, strict=True))
        return self._thoughts[index]

    def _plain(self, group: Sequence[int]) -> Tensor:
        padded = pad_with_mask([self.prompts[index].ids for index in group], self.model.tokenizer.pad_token_id)
        return self.model.think(*padded)

    def _packed(self, assistant: RowModel, group: Sequence[int]) -> Tensor:
        rows = [self.ids[index][assistant.prefix_length :] for index in group]
        pieces = [Piece(row, assistant.prefix_length, len(ids)) for row, ids in enumerate(rows)]
        states = assistant.states(assistant.embed([token for ids in rows for token in ids]), pieces)
        read = [row[self.model.read_positions(self.count)] for row in states.split([piece.length for piece in pieces])]
        return self.model.forward_projector(torch.stack(read))
