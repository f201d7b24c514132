"""The thoughts for many prompts, with the assistant's instruction run once and no padding."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from ...model.assistants import Assistant, Encode
from ...model.backbones import embed
from ...model.batches import PerRow, pad_with_mask
from ...model.prompts import Prompt, common_prefix, shared_length
from ...modeling_cyclecot import CycleCoTForCausalLM
from .packing import Pack
from .plain_engine import evaluating
from .probe import UnsupportedModelError, check_agreement, check_structure, probing

logger = logging.getLogger(__name__)

THINKING_GROUP = 8


class PackedEncoder:
    """Stands in for a causal assistant's `encode`, for rows that mostly start with `shared`."""

    def __init__(self, assistant: Assistant, shared: list[int]) -> None:
        self.model, self.shared = assistant.model, shared or [0]
        output, self.past = Pack(self.model, [len(self.shared)], [[]]).step(embed(self.model, self.shared))
        self.hidden = output.last_hidden_state[0]

    def __call__(self, rows: Sequence[list[int]]) -> list[Tensor]:
        starts = [shared_length(self.shared, row[:-1]) for row in rows]
        pasts, own = (
            {start: self.past[:start] for start in starts},
            [row[n:] for row, n in zip(rows, starts, strict=True)],
        )
        pack = Pack(self.model, list(map(len, own)), [[pasts[start]] for start in starts])
        hidden = pack.run(embed(self.model, *own)).last_hidden_state[0].split(list(map(len, own)))
        return [torch.cat([self.hidden[:start], states]) for start, states in zip(starts, hidden, strict=True)]


def packed_encoder(assistant: Assistant, rows: Sequence[list[int]], longest: int) -> Encode | None:
    """For rows like these, of up to `longest` tokens, if a trial shows that it gives the assistant's own states."""
    if not assistant.is_causal or type(assistant).encode is not Assistant.encode:
        return None
    try:
        check_structure(assistant.model, longest)
        with probing():
            encoder, trial = PackedEncoder(assistant, common_prefix(rows)), [min(rows, key=len)] * 2
            start = min(len(encoder.shared), len(trial[0]) - 1)
            plain = assistant.encode(trial[:1])[0][start:]
            check_agreement("state", encoder(trial)[1][start:], plain, assistant.model.dtype)
    except UnsupportedModelError as reason:
        logger.info("The assistant runs on padded batches: %s.", reason)
        return None
    return encoder


class Thinker:
    """Gives what `model.think` gives, for prompts that are asked for in order.

    It computes fixed groups of them, so that their rounding does not depend on which are asked for.
    """

    @torch.no_grad()
    def __init__(self, model: CycleCoTForCausalLM, prompts: Sequence[Prompt], group_size: int = THINKING_GROUP) -> None:
        self.model, self.prompts, self.group_size = model, prompts, group_size
        self._thoughts: dict[int, Tensor] = {}
        self._encode: Encode | None = None
        if (assistant := model.assistant_module) is not None:
            rows = [assistant.prepare(prompt.messages, len(prompt.slots)) for prompt in prompts]
            with evaluating(model):
                self._encode = packed_encoder(assistant, rows, max(map(len, rows)))

    @torch.no_grad()
    def __call__(self, index: int) -> Tensor:
        """The prompt's thoughts, (thoughts, the base's width)."""
        if index not in self._thoughts:
            start = index - index % self.group_size
            with evaluating(self.model):
                thoughts = self._think(self.prompts[start : start + self.group_size])
            later = {kept: value for kept, value in self._thoughts.items() if kept > index}
            self._thoughts = later | dict(enumerate(thoughts, start))
        return self._thoughts[index]

    def _think(self, prompts: Sequence[Prompt]) -> PerRow:
        model = self.model
        if model.assistant_module is None:
            return model.think(*pad_with_mask([prompt.ids for prompt in prompts], model.tokenizer.pad_token_id))
        conversations, counts = zip(*((prompt.messages, len(prompt.slots)) for prompt in prompts), strict=True)
        return model.project(model.assistant_module(conversations, counts, self._encode))
