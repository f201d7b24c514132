"""The fast engine: a fixed list of requests, in a continuous batch.

The schedule depends only on the prompts, the settings, the samples' lengths and the places of their forced tokens. A
resumed run knows those of its finished samples, so it rounds as an unbroken run does.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...model.prompts import common_prefix
from .arguments import GenerationArguments
from .batch import PROBE_TOKENS, Batch, Question, Sample, probe, shareable
from .cuda_graph import is_on_one_gpu
from .decoding import Chooser, Completion, NextQuestion, Request, choose, end_tokens, to_completion
from .loading import Reasoner
from .probe import probing
from .row_model import RowModel
from .thinking import THINKING_GROUP, Thinker

LEAST_REPLAYS = 8  # shorter answers would not repay the recording of a CUDA graph


@dataclass(eq=False)
class _Sample(Sample):
    index: int = 0  # of its request
    known_length: int | None = None  # of a finished sample, which only keeps its place in the schedule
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
    while engine.batch.waiting or engine.batch.running:
        running, finished = engine.step()
        if running:
            seconds = time.perf_counter() - clock
            for sample in running:
                sample.seconds += seconds / len(running)
            for sample in finished:
                guide = sample.chooser.guide if sample.chooser else None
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
        firsts = [requests[by_prompt[key][0]] for key in distinct]
        prompts, given = [one.prompt for one in firsts], [one.thoughts for one in firsts if one.thoughts is not None]
        think: Callable[[int], Tensor] = given.__getitem__
        count, longest = sum(map(len, by_prompt.values())), len(prompts[0])
        with probing():
            base = RowModel(reasoner.base, longest + args.max_new_tokens, prepack=count > 1)
            start = base.start(common_prefix(list(map(shareable, prompts))))
            if reasoner.config.num_thoughts and not given:
                think = Thinker(reasoner.model, prompts, min(THINKING_GROUP, args.batch_size))
            questions = [Question(reasoner, one, start, partial(think, place)) for place, one in enumerate(prompts)]
            options = {"thoughts": given[-1][None]} if given else {}
            probe(base, questions[-1], min(PROBE_TOKENS, args.max_new_tokens), **options)

        samples = [
            _Sample(question, index=index, known_length=lengths.get(index))
            for question, key in zip(questions, distinct, strict=True)
            for index in by_prompt[key]
        ]
        self.wanted = {sample.question for sample in samples if sample.known_length is None}
        self.batch = Batch(base, min(args.batch_size, count))
        self.batch.waiting += samples
        base.reserve(self.batch.size, longest)
        base.replays = args.max_new_tokens >= LEAST_REPLAYS and is_on_one_gpu(reasoner.base)

    def step(self) -> tuple[list[_Sample], list[_Sample]]:
        """Give every sample in the batch its next tokens. Returns the wanted ones, and those of them that ended."""
        samples: list[Any] = self.batch.admit()
        running = [sample for sample in samples if sample.known_length is None]
        prefills_wanted = any(not sample.tokens and sample.question in self.wanted for sample in samples)
        chosen = self._choose(self.batch.logits(), samples) if running or prefills_wanted else {}

        finished = []
        for sample in samples:
            sample.append(chosen.get(sample) or self._stand_ins(sample))
            ended = sample in chosen and (sample.tokens[-1] in self.ends or self.next_question.ends(sample.tokens))
            if ended or len(sample.tokens) in (sample.known_length, self.args.max_new_tokens):
                self.batch.release(sample)
                finished += [sample] if sample.known_length is None else []
        return running, finished

    def _choose(self, scores: Tensor, samples: list[_Sample]) -> dict[_Sample, list[int]]:
        """The next tokens of the samples that are not finished."""
        places, choosers = [], {}
        for place, sample in enumerate(samples):
            if sample.known_length is None:
                sample.chooser = sample.chooser or Chooser(self.reasoner, self.requests[sample.index], self.args)
                places.append(place)
                choosers[sample] = sample.chooser
        return dict(zip(choosers, choose(scores[places], list(choosers.values())), strict=True))

    def _stand_ins(self, sample: _Sample) -> list[int]:
        """As many tokens as a finished sample got in this pass."""
        tokens = [0]
        while len(sample.tokens) + len(tokens) in self.requests[sample.index].forced:
            tokens.append(0)
        return tokens
