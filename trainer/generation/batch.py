"""A continuous batch over one base, which samples of any task can join at any step.

Each pass takes the newest tokens of every running sample, packed together with the prompts of those that enter. Samples
never affect each other, and the schedule depends only on their order and their lengths.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ...model.backbones import embed
from ...model.depth import added_at_layers
from ...model.prompts import Prompt, shared_length
from .loading import Reasoner
from .plain_engine import call_generate
from .probe import check_agreement, note_replaced_attention, precision_of
from .row_cache import Piece
from .row_model import RowModel, Start

PREFILL_TOKENS_PER_ROW = 16  # prompts stop entering a pass at this many tokens, times the batch size
PROBE_TOKENS = 3
FREE_SHARE = 1 / 8  # a pass with prompts cannot be replayed, so they wait until this share of the rows is free


def shareable(prompt: Prompt) -> list[int]:
    """The ids before its slots. The last token is always run, for its logits."""
    return prompt.ids[: min(prompt.slots.start if prompt.slots else len(prompt), len(prompt) - 1)]


@dataclass(eq=False)
class Question:
    """A prompt of some task. It is read once for all its samples that enter one after another."""

    reasoner: Reasoner
    prompt: Prompt
    start: Start  # as much of it as the prompt shares is not run again
    think: Callable[[], Any]  # gives the thoughts, (N, d_b)


@dataclass(eq=False)
class Sample:
    question: Question
    tokens: list[int] = field(default_factory=list)
    cached: int = 0  # positions that its row of the cache holds

    @property
    def length(self) -> int:
        return len(self.question.prompt) + len(self.tokens)

    def append(self, tokens: list[int]) -> None:
        """After a pass."""
        self.cached = self.length
        self.tokens += tokens


class Batch:
    """At each step: `admit`, take the `logits`, append each sample's tokens, and `release` those that have ended."""

    def __init__(self, base: RowModel, size: int) -> None:
        self.base, self.size = base, size
        self.waiting: deque[Sample] = deque()
        self.rows: list[Sample | None] = []
        self._latest: tuple[Question | None, int] = None, 0  # the one that entered last, and a row that holds it

    @property
    def running(self) -> list[Sample]:
        return [sample for sample in self.rows if sample]

    def release(self, sample: Sample) -> None:
        if sample in self.rows:
            self.rows[self.rows.index(sample)] = None
        else:
            self.waiting.remove(sample)

    def empty(self) -> None:
        """Let go of the cache. The running samples wait again, and keep their tokens."""
        self.waiting.extendleft(reversed(self.running))
        self.rows, self._latest = [], (None, 0)
        self.base.empty()

    def admit(self) -> list[Sample]:
        """Fill free rows with waiting samples or, once none waits, with the samples of the last rows."""
        budget, prefilling, cache = PREFILL_TOKENS_PER_ROW * self.size, False, self.base.cache
        free = [*(row for row, sample in enumerate(self.rows) if sample is None), *range(len(self.rows), self.size)]
        for row in free:
            if not self.waiting or (self.base.replays and len(free) < FREE_SHARE * self.size):
                break
            sample, (latest, source) = self.waiting[0], self._latest
            question, is_repeated = sample.question, sample.question is latest
            if prefilling if is_repeated else budget <= 0:
                break
            self.rows[row : row + 1], self._latest = [self.waiting.popleft()], (question, row)
            self._reserve(sample.length)
            if is_repeated:
                sample.cached = len(question.prompt) - 1
                cache.copy_row(source, row, sample.cached)
            else:
                sample.cached = shared_length(question.start.ids, shareable(question.prompt))
                cache.copy_row(0, row, sample.cached, question.start.cache)
                budget, prefilling = budget - (sample.length - sample.cached), True

        while not self.waiting and None in self.rows:
            if (last := self.rows.pop()) is not None:
                row = self.rows.index(None)
                cache.copy_row(len(self.rows), row, last.cached)
                self.rows[row] = last
        self._reserve(max((sample.length for sample in self.running), default=0))
        return self.running

    def _reserve(self, length: int) -> None:
        self.base.reserve(min(self.size, 1 << (len(self.rows) - 1).bit_length()), length)

    @torch.no_grad()
    def logits(self) -> Tensor:
        """The running samples' next logits, (samples, vocabulary), from one pass over all that their rows lack."""
        ids: list[int] = []
        pieces, thoughts, places, deep_thoughts, deep_places = [], [], [], [], []
        for row, sample in enumerate(self.rows):
            if sample is None:
                continue
            prompt, cached = sample.question.prompt, sample.cached
            if slots := [len(ids) + slot - cached for slot in prompt.slots if slot >= cached]:
                places += slots
                thoughts.append(sample.question.think()[-len(slots) :])
                if (vectors := sample.question.reasoner.model.deep_thoughts([len(prompt.slots)])) is not None:
                    deep_places += slots
                    deep_thoughts.append(vectors[-len(slots) :])
            pieces.append(Piece(row, cached, sample.length - cached))
            ids += prompt.ids[cached:] + sample.tokens[max(cached - len(prompt), 0) :]
        embeddings = embed(self.base.model, ids)
        if places:
            embeddings[places] = torch.cat([one.to(embeddings) for one in thoughts])
        deep = torch.cat(deep_thoughts) if deep_places else None
        with added_at_layers(self.base.model, torch.tensor(deep_places), deep):
            return self.base.logits(embeddings, pieces, may_replay=deep is None)


def probe(base: RowModel, question: Question, count: int = PROBE_TOKENS, **options: Any) -> None:
    """Continue two copies of a prompt for a few tokens, and compare the logits with those of `generate`."""
    options |= {"max_new_tokens": count, "return_dict_in_generate": True, "output_logits": True}
    reasoner, prompt = question.reasoner, question.prompt
    plain, batch = call_generate(reasoner, [prompt], **options), Batch(base, 1 + len(prompt))  # room for both at once
    batch.waiting += [Sample(replace(question)) for _ in range(2)]
    for token, logits in zip(plain.sequences[0, len(prompt) :].tolist(), plain.logits, strict=True):
        samples = batch.admit()
        check_agreement("prediction", batch.logits(), logits.expand(len(samples), -1), precision_of(reasoner.base))
        for sample in samples:
            sample.append([token])
    base.empty()
    note_replaced_attention(reasoner.base, "The fast engine")
