"""The fast engine: continuous batching over a preallocated cache.

Each forward pass takes one token of every running sample and those that its constraint forces, packed together with the
prompts of samples that enter. The schedule depends only on the prompts, the settings, the samples' lengths and where
their tokens were forced. A resumed run knows those of its finished samples, so it rounds as an unbroken run does.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...model.backbones import embed
from ...model.depth import added_at_layers
from ...model.prompts import common_prefix
from .arguments import GenerationArguments
from .cuda_graph import is_on_one_gpu
from .decoding import Chooser, Completion, NextQuestion, Request, choose, end_tokens, to_completion
from .loading import Reasoner
from .plain_engine import call_generate
from .probe import check_agreement, note_replaced_attention, precision_of, probing
from .row_cache import Piece
from .row_model import RowModel
from .thinking import THINKING_GROUP, Thinker

PREFILL_TOKENS_PER_ROW = 16  # prompts stop entering a pass at this many tokens, times the batch size
PROBE_TOKENS = 3
LEAST_REPLAYS = 8  # shorter answers would not repay the recording of a CUDA graph
FREE_SHARE = 1 / 8  # a pass with prompts cannot be replayed, so they wait until this share of the rows is free


@dataclass
class _Sample:
    index: int  # of its request
    prompt: int  # which of the distinct prompts it continues
    known_length: int | None = None  # of a finished sample, which only keeps its place in the schedule
    cached: int = 0  # positions that its row of the cache holds
    tokens: list[int] = field(default_factory=list)
    chooser: Chooser | None = None  # from its first pass on, unless it is finished
    seconds: float = 0.0


def generate_fast(
    reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, done: Collection[int] = ()
) -> Iterator[tuple[int, Completion]]:
    """Yield `(index, completion)` for every request whose index is not in `done`, as they finish.

    Where `done` maps those indices to their numbers of tokens, the others round exactly as if none were done.
    For a base that it cannot serve, it raises `UnsupportedModelError` before the first completion.
    """
    if all(index in done for index in range(len(requests))):
        return
    clock = time.perf_counter()
    engine = _Engine(reasoner, requests, args, done)
    while engine.waiting or any(engine.rows):
        running, finished = engine.step()
        if running:
            seconds = time.perf_counter() - clock
            for sample in running:
                sample.seconds += seconds / len(running)
            for sample in finished:
                guide = sample.chooser and sample.chooser.guide
                yield sample.index, to_completion(reasoner, sample.tokens, sample.seconds, guide)
            clock = time.perf_counter()


class _Engine:
    @torch.no_grad()
    def __init__(
        self, reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, done: Collection[int]
    ) -> None:
        self.requests, self.args, self.ends = requests, args, set(end_tokens(reasoner))
        self.reasoner, self.next_question = reasoner, NextQuestion(reasoner)
        lengths = done if isinstance(done, Mapping) else {}
        by_prompt: dict[tuple[tuple[int, ...], int], list[int]] = {}  # with other thoughts, it is another prompt
        for index, request in enumerate(requests):
            if index not in done or lengths.get(index):
                by_prompt.setdefault((tuple(request.prompt.ids), id(request.thoughts)), []).append(index)
        distinct = sorted(by_prompt, key=lambda key: len(key[0]), reverse=True)  # so that a lack of memory shows early
        self.prompts = [requests[by_prompt[key][0]].prompt for key in distinct]
        self.waiting = deque(
            _Sample(index, prompt, lengths.get(index))
            for prompt, key in enumerate(distinct)
            for index in by_prompt[key]
        )
        self.wanted = {sample.prompt for sample in self.waiting if sample.known_length is None}
        self.rows: list[_Sample | None] = [None] * min(args.batch_size, len(self.waiting))
        self.latest = (-1, 0)  # the prompt that entered last, and a row of the cache that holds it

        self.given = [thoughts for key in distinct if (thoughts := requests[by_prompt[key][0]].thoughts) is not None]
        self.think: Callable[[int], Tensor] = self.given.__getitem__

        prefix = common_prefix([prompt.ids[: min(prompt.slots.start, len(prompt.ids) - 1)] for prompt in self.prompts])
        longest = max(len(prompt.ids) for prompt in self.prompts)
        with probing():
            self.base = RowModel(reasoner.base, prefix, longest + args.max_new_tokens, len(self.waiting) > 1)
            if reasoner.config.num_thoughts and not self.given:
                self.think = Thinker(reasoner.model, self.prompts, min(THINKING_GROUP, args.batch_size))
            self._probe(reasoner)
        note_replaced_attention(reasoner.base, "The fast engine")
        self.base.reserve(len(self.rows), longest)
        self.base.replays = args.max_new_tokens >= LEAST_REPLAYS and is_on_one_gpu(reasoner.base)

    def _probe(self, reasoner: Reasoner) -> None:
        """Continue two copies of the shortest prompt for a few tokens, and compare the logits with `generate`'s."""
        shortest, count = len(self.prompts) - 1, min(PROBE_TOKENS, self.args.max_new_tokens)
        prompt = self.prompts[shortest]
        options: dict[str, Any] = {"thoughts": self.given[shortest][None]} if self.given else {}
        options |= {"max_new_tokens": count, "return_dict_in_generate": True, "output_logits": True}
        plain = call_generate(reasoner, [prompt], **options)
        samples = {row: _Sample(-1, shortest, cached=self.base.prefix_length) for row in range(2)}
        self.base.reserve(len(samples), len(prompt) + count)
        for token, logits in zip(plain.sequences[0, len(prompt) :].tolist(), plain.logits, strict=True):
            expected = logits.expand(len(samples), -1)
            check_agreement("prediction", self._logits(samples), expected, precision_of(reasoner.base))
            for sample in samples.values():
                self._append(sample, [token])

    @torch.no_grad()
    def step(self) -> tuple[list[_Sample], list[_Sample]]:
        """Give every sample in the batch its next tokens. Returns the wanted ones, and those of them that ended."""
        self._admit()
        samples = {row: sample for row, sample in enumerate(self.rows) if sample}
        self.base.reserve(len(self.rows), max(map(self._length, samples.values())))
        running = [sample for sample in samples.values() if sample.known_length is None]
        prefills_wanted = any(not sample.tokens and sample.prompt in self.wanted for sample in samples.values())
        chosen = self._choose(self._logits(samples), samples) if running or prefills_wanted else {}

        finished = []
        for row, sample in samples.items():
            self._append(sample, chosen.get(row) or self._stand_ins(sample))
            ended = row in chosen and (sample.tokens[-1] in self.ends or self.next_question.ends(sample.tokens))
            if ended or len(sample.tokens) in (sample.known_length, self.args.max_new_tokens):
                self.rows[row] = None
                finished += [sample] if sample.known_length is None else []
        return running, finished

    def _admit(self) -> None:
        """Fill free rows with waiting samples or, once none waits, with the samples of the last rows."""
        budget, prefilling = PREFILL_TOKENS_PER_ROW * self.args.batch_size, False
        shared = self.base.prefix_length
        free = [row for row, sample in enumerate(self.rows) if sample is None]
        for row in free:
            if not self.waiting or (self.base.replays and len(free) < FREE_SHARE * len(self.rows)):
                break
            sample, (prompt, source) = self.waiting[0], self.latest
            length = self._length(sample)
            if sample.prompt != prompt and budget > 0:
                sample.cached, budget, prefilling = shared, budget - (length - shared), True
            elif sample.prompt == prompt and not prefilling:
                sample.cached = length - 1  # it runs the last token again, for logits of its own
                self.base.cache.copy_row(source, row, slice(shared, sample.cached))
            else:
                break
            self.rows[row], self.latest = self.waiting.popleft(), (sample.prompt, row)

        while not self.waiting and None in self.rows:
            if (last := self.rows.pop()) is not None:
                row = self.rows.index(None)
                self.base.cache.copy_row(len(self.rows), row, slice(shared, last.cached))
                self.rows[row] = last

    def _logits(self, samples: dict[int, _Sample]) -> Tensor:
        """The next logits, (samples, vocabulary), from one pass over all that the samples' rows do not hold yet."""
        ids: list[int] = []
        pieces, thoughts, places, deep = [], [], [], []
        for row, sample in samples.items():
            prompt = self.prompts[sample.prompt]
            new = sample.tokens[sample.cached - len(prompt) :] if sample.tokens else prompt.ids[sample.cached :]
            slots = range(max(prompt.slots.start, sample.cached), prompt.slots.stop)
            if slots:
                places += [len(ids) + slot - sample.cached for slot in slots]
                thoughts.append(self.think(sample.prompt)[-len(slots) :])
                if (vectors := self.reasoner.model.deep_thoughts([len(prompt.slots)])) is not None:
                    deep.append(vectors[-len(slots) :])
            pieces.append(Piece(row, sample.cached, len(new)))
            ids += new
        embeddings = embed(self.base.model, ids)
        if places:
            embeddings[places] = torch.cat(thoughts).to(embeddings)
        with added_at_layers(self.base.model, torch.tensor(places), torch.cat(deep) if deep else None):
            return self.base.logits(embeddings, pieces, may_replay=not deep)

    def _choose(self, scores: Tensor, samples: dict[int, _Sample]) -> dict[int, list[int]]:
        """The next tokens of the samples that are not finished, by their rows."""
        places, choosers = [], {}
        for place, (row, sample) in enumerate(samples.items()):
            if sample.known_length is None:
                sample.chooser = sample.chooser or Chooser(self.reasoner, self.requests[sample.index], self.args)
                places.append(place)
                choosers[row] = sample.chooser
        return dict(zip(choosers, choose(scores[places], list(choosers.values())), strict=True))

    def _stand_ins(self, sample: _Sample) -> list[int]:
        """As many tokens as a finished sample got in this pass."""
        tokens = [0]
        while len(sample.tokens) + len(tokens) in self.requests[sample.index].forced:
            tokens.append(0)
        return tokens

    def _length(self, sample: _Sample) -> int:
        return len(self.prompts[sample.prompt].ids) + len(sample.tokens)

    def _append(self, sample: _Sample, tokens: list[int]) -> None:
        sample.cached = self._length(sample)
        sample.tokens += tokens
