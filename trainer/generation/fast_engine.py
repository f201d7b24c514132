"""The fast engine: continuous batching over a preallocated cache.

Each forward pass takes one token of every running chain, packed together with the prompts of chains that enter. The
schedule depends only on the prompts, the settings and the chains' lengths, and no chain's values reach another's. So a
resumed run, which knows the lengths of its finished chains, can repeat the schedule and round as an unbroken run does.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...prompts_cyclecot import Prompt
from .arguments import GenerationArguments
from .decoding import Completion, NextQuestion, Request, end_tokens, to_completion, with_noise
from .loading import Reasoner
from .plain_engine import call_generate
from .prepacking import LEAST_ROWS
from .probe import check_agreement, probing
from .row_attention import Piece
from .row_model import RowModel, common_prefix
from .thinking import THINKING_GROUP, Thinker

PREFILL_TOKENS_PER_ROW = 16  # prompts stop entering a pass at this many tokens, times the batch size
PROBE_TOKENS = 3


@dataclass
class _Chain:
    index: int  # of its request
    prompt: int  # which of the distinct prompts it continues
    known_length: int | None = None  # of a finished chain, which only keeps its place in the schedule
    cached: int = 0  # positions that its row of the cache holds
    tokens: list[int] = field(default_factory=list)
    generator: torch.Generator | None = None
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
            for chain in running:
                chain.seconds += seconds / len(running)
            yield from ((chain.index, to_completion(reasoner, chain.tokens, chain.seconds)) for chain in finished)
            clock = time.perf_counter()


class _Engine:
    @torch.no_grad()
    def __init__(
        self, reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, done: Collection[int]
    ) -> None:
        self.requests, self.args, self.ends = requests, args, set(end_tokens(reasoner))
        self.next_question = NextQuestion(reasoner)
        lengths = done if isinstance(done, Mapping) else {}
        by_prompt: dict[tuple[tuple[int, ...], int], list[int]] = {}  # with other thoughts, it is another prompt
        for index, request in enumerate(requests):
            if index not in done or lengths.get(index):
                by_prompt.setdefault((tuple(request.prompt), id(request.thoughts)), []).append(index)
        distinct = sorted(by_prompt, key=lambda key: len(key[0]), reverse=True)  # so that a lack of memory shows early
        self.prompts = [_placed(reasoner, list(ids)) for ids, _ in distinct]
        self.waiting = deque(
            _Chain(index, prompt, lengths.get(index)) for prompt, key in enumerate(distinct) for index in by_prompt[key]
        )
        self.wanted = {chain.prompt for chain in self.waiting if chain.known_length is None}
        self.rows: list[_Chain | None] = [None] * min(args.batch_size, len(self.waiting))
        self.latest = (-1, 0)  # the prompt that entered last, and a row of the cache that holds it

        self.given = [thoughts for key in distinct if (thoughts := requests[by_prompt[key][0]].thoughts) is not None]
        self.think: Callable[[int], Tensor] = self.given.__getitem__

        prefix = common_prefix([prompt.ids[: min(prompt.slots.start, len(prompt.ids) - 1)] for prompt in self.prompts])
        longest = max(len(prompt.ids) for prompt in self.prompts)
        with probing():
            self.base = RowModel(reasoner.base, prefix, longest + args.max_new_tokens, len(self.rows) >= LEAST_ROWS)
            if reasoner.config.num_thoughts and not self.given:
                self.think = Thinker(reasoner.model, self.prompts, min(THINKING_GROUP, args.batch_size))
            self._probe(reasoner)
        self.base.reserve(len(self.rows), longest)

    def _probe(self, reasoner: Reasoner) -> None:
        """Continue two copies of the shortest prompt for a few tokens, and compare the logits with `generate`'s."""
        shortest, count = len(self.prompts) - 1, min(PROBE_TOKENS, self.args.max_new_tokens)
        ids = self.prompts[shortest].ids
        options: dict[str, Any] = {"thoughts": self.given[shortest][None]} if self.given else {}
        options |= {"max_new_tokens": count, "return_dict_in_generate": True, "output_logits": True}
        plain = call_generate(reasoner, [ids], **options)
        chains = {row: _Chain(-1, shortest, cached=self.base.prefix_length) for row in range(2)}
        self.base.reserve(len(chains), len(ids) + count)
        for token, logits in zip(plain.sequences[0, len(ids) :].tolist(), plain.logits, strict=True):
            check_agreement("prediction", self._logits(chains), logits.expand(len(chains), -1), reasoner.base.dtype)
            for chain in chains.values():
                self._append(chain, token)

    @torch.no_grad()
    def step(self) -> tuple[list[_Chain], list[_Chain]]:
        """Give every chain in the batch one more token. Returns the wanted ones, and those of them that ended."""
        self._admit()
        chains = {row: chain for row, chain in enumerate(self.rows) if chain}
        self.base.reserve(len(self.rows), max(map(self._length, chains.values())))
        running = [chain for chain in chains.values() if chain.known_length is None]
        prefills_wanted = any(not chain.tokens and chain.prompt in self.wanted for chain in chains.values())
        tokens = self._choose(self._logits(chains), chains) if running or prefills_wanted else [0] * len(chains)

        finished = []
        for (row, chain), token in zip(chains.items(), tokens, strict=True):
            self._append(chain, token)
            ended = chain.known_length is None and (token in self.ends or self.next_question.ends(chain.tokens))
            if ended or len(chain.tokens) in (chain.known_length, self.args.max_new_tokens):
                self.rows[row] = None
                finished += [chain] if chain.known_length is None else []
        return running, finished

    def _admit(self) -> None:
        """Fill free rows with waiting chains or, once none waits, with the chains of the last rows."""
        budget, prefilling = PREFILL_TOKENS_PER_ROW * self.args.batch_size, False
        shared = self.base.prefix_length
        for row in [row for row, chain in enumerate(self.rows) if chain is None]:
            if not self.waiting:
                break
            chain, (prompt, source) = self.waiting[0], self.latest
            length = self._length(chain)
            if chain.prompt != prompt and budget > 0:
                chain.cached, budget, prefilling = shared, budget - (length - shared), True
            elif chain.prompt == prompt and not prefilling:
                chain.cached = length - 1  # it runs the last token again, for logits of its own
                self.base.cache.copy_row(source, row, slice(shared, chain.cached))
            else:
                break
            self.rows[row], self.latest = self.waiting.popleft(), (chain.prompt, row)

        while not self.waiting and None in self.rows:
            if (last := self.rows.pop()) is not None:
                row = self.rows.index(None)
                self.base.cache.copy_row(len(self.rows), row, slice(shared, last.cached))
                self.rows[row] = last

    def _logits(self, chains: dict[int, _Chain]) -> Tensor:
        """(chains, V), from one pass over all that the chains' rows do not hold yet."""
        ids: list[int] = []
        pieces, thoughts = [], []
        for row, chain in chains.items():
            prompt = self.prompts[chain.prompt]
            new = chain.tokens[-1:] or prompt.ids[chain.cached :]
            slots = range(max(prompt.slots.start, chain.cached), prompt.slots.stop)
            if slots:
                thoughts.append((len(ids) + slots.start - chain.cached, self.think(chain.prompt)[-len(slots) :]))
            pieces.append(Piece(row, chain.cached, len(new)))
            ids += new
        embeddings = self.base.embed(ids)
        for start, vectors in thoughts:
            embeddings[start : start + len(vectors)] = vectors
        return self.base.logits(embeddings, pieces)

    def _choose(self, scores: Tensor, chains: dict[int, _Chain]) -> list[int]:
        if temperature := self.args.effective_temperature:
            generators = []
            for chain in chains.values():
                if chain.generator is None:
                    chain.generator = torch.Generator(scores.device).manual_seed(self.requests[chain.index].seed)
                generators.append(chain.generator)
            scores = with_noise(scores, generators, temperature, self.args.top_p)
        return scores.argmax(dim=-1).tolist()

    def _length(self, chain: _Chain) -> int:
        return len(self.prompts[chain.prompt].ids) + len(chain.tokens)

    def _append(self, chain: _Chain, token: int) -> None:
        chain.cached = self._length(chain)
        chain.tokens.append(token)


def _placed(reasoner: Reasoner, ids: list[int]) -> Prompt:
    """The prompt as the base reads it in `generate`."""
    end = range(len(ids), len(ids))
    if reasoner.config.num_thoughts:
        return reasoner.prompts.place(ids, reasoner.config.num_thoughts)
    return Prompt(ids, "", end, end, [])
