"""The thoughts for many prompts, with the assistant's instruction run once and no padding."""

import logging
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...model.assistants import Assistant, Encode
from ...model.backbones import embed
from ...model.batches import PerRow, pad_with_mask
from ...model.prompts import Prompt, common_prefix, shared_length
from ...modeling_cyclecot import CycleCoTForCausalLM
from .loading import Reasoner
from .packing import Pack, Past
from .plain_engine import evaluating
from .probe import UnsupportedModelError, check_agreement, check_structure, probing

logger = logging.getLogger(__name__)

THINKING_GROUP = 8


class PackedEncoder:
    """Stands in for a causal assistant's `encode`, for rows that mostly begin with one of its starts."""

    def __init__(self, assistant: Assistant, start: list[int]) -> None:
        self.model = assistant.model
        self.starts: dict[tuple[int, ...], tuple[Tensor, Past]] = {}  # their last hidden states, keys and values
        self.add(start or [0])

    def add(self, start: list[int]) -> None:
        if start and tuple(start) not in self.starts:
            output, past = Pack(self.model, [len(start)], [[]]).step(embed(self.model, start))
            self.starts[tuple(start)] = output.last_hidden_state[0], past

    def __call__(self, rows: Sequence[list[int]]) -> list[Tensor]:
        shared = [max((shared_length(start, row[:-1]), start) for start in self.starts) for row in rows]
        pasts = {(length, start): self.starts[start][1][:length] for length, start in shared}
        own = [row[length:] for row, (length, _) in zip(rows, shared, strict=True)]
        pack = Pack(self.model, list(map(len, own)), [[pasts[key]] for key in shared])
        hidden = pack.run(embed(self.model, *own)).last_hidden_state[0].split(list(map(len, own)))
        return [torch.cat([self.starts[start][0][:n], new]) for (n, start), new in zip(shared, hidden, strict=True)]


def packed_encoder(assistant: Assistant, rows: Sequence[list[int]], longest: int) -> PackedEncoder | None:
    """For rows like these, of up to `longest` tokens, if a trial shows that it gives the assistant's own states."""
    if not assistant.is_causal or type(assistant).encode is not Assistant.encode:
        return None
    try:
        check_structure(assistant.model, longest)
        with probing():
            encoder, trial = PackedEncoder(assistant, common_prefix(rows)), [min(rows, key=len)] * 2
            start = min(len(common_prefix(rows)), len(trial[0]) - 1)
            plain = assistant.encode(trial[:1])[0][start:]
            check_agreement("state", encoder(trial)[1][start:], plain, assistant.model.dtype)
    except UnsupportedModelError as reason:
        logger.info("The assistant runs on padded batches: %s.", reason)
        return None
    return encoder


@torch.no_grad()
def think(model: CycleCoTForCausalLM, prompts: Sequence[Prompt], encode: Encode | None = None) -> PerRow:
    if model.assistant_module is None:
        return model.think(*pad_with_mask([prompt.ids for prompt in prompts], model.tokenizer.pad_token_id))
    conversations, counts = zip(*((prompt.messages, len(prompt.slots)) for prompt in prompts), strict=True)
    return model.project(model.assistant_module(conversations, counts, encode))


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
                thoughts = think(self.model, self.prompts[start : start + self.group_size], self._encode)
            later = {kept: value for kept, value in self._thoughts.items() if kept > index}
            self._thoughts = later | dict(enumerate(thoughts, start))
        return self._thoughts[index]


class MixedThinker:
    """The same for prompts of many tasks. Those whose tasks share an assistant go through it together."""

    @torch.no_grad()
    def __init__(self, tasks: Collection[Reasoner], longest: int) -> None:
        self._encoders: dict[Reasoner, Encode] = {}
        shared: dict[Any, Encode] = {}
        for task in (task for task in tasks if task.config.num_thoughts and task.model.assistant_module):
            assistant = task.model.assistant_module
            rows = [_row(task, task.encode(question, 0)) for question in ("a", "1", "(")]
            if (key := (assistant.model if type(assistant).encode is Assistant.encode else assistant)) not in shared:
                shared[key] = packed_encoder(assistant, rows, longest) or assistant.encode
            self._encoders[task] = encode = shared[key]
            if isinstance(encode, PackedEncoder):
                encode.add(common_prefix(rows))

    def __call__(self, prompts: Sequence[tuple[Reasoner, Prompt]]) -> list[Tensor]:
        @cache
        def states(encode: Encode) -> dict[tuple[int, ...], Tensor]:
            rows = [_row(task, prompt) for task, prompt in prompts if self._encoders.get(task) is encode]
            return dict(zip(map(tuple, rows), encode(rows), strict=True))

        def of_task(task: Reasoner) -> PerRow:
            def looked_up(rows: Sequence[list[int]]) -> list[Tensor]:
                known = states(encode := self._encoders[task])
                return [known[tuple(row)] if tuple(row) in known else encode([row])[0] for row in rows]

            return think(task.model, [prompt for other, prompt in prompts if other is task], looked_up)

        thoughts = {task: iter(of_task(task)) for task in dict(prompts)}
        return [next(thoughts[task]) for task, _ in prompts]


def _row(task: Reasoner, prompt: Prompt) -> list[int]:
    return task.model.assistant_module.prepare(prompt.messages, len(prompt.slots))
