"""What both engines share: a request, a completion, and the rules for choosing tokens and for stopping."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import LogitsProcessor, StoppingCriteria, TopPLogitsWarper

from ...model.prompts import Prompt
from ...model.template import PLAIN_TEMPLATE
from .arguments import GenerationArguments
from .constraints import Constraint
from .guides import Guide, Script, Statement
from .loading import Reasoner

NEXT_QUESTION = "\nQuestion:"  # how the template of a base that has none of its own opens a turn

# A base's generation_config may ask for sampling, penalties or beams. These values switch each of them off.
PLAIN_DECODING: dict[str, Any] = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "return_dict_in_generate": False,
    "token_healing": False,
    "use_cache": True,
} | dict.fromkeys(
    [
        *("temperature", "top_k", "top_p", "min_p", "typical_p", "penalty_alpha", "dola_layers", "guidance_scale"),
        *("max_length", "max_time", "min_new_tokens", "stop_strings", "exponential_decay_length_penalty"),
        *("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens", "watermarking_config"),
        *("forced_bos_token_id", "forced_eos_token_id", "prompt_lookup_num_tokens"),
    ]
)


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    seed: int  # of this sample's own random numbers; greedy decoding draws none
    thoughts: Tensor | None = None  # (N, d_b), in place of the model's own
    constraint: Constraint | None = None
    script: Script | None = None
    forced: Collection[int] = ()  # of a finished sample, as its completion gave them: a resumed run needs its passes


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: int  # with the end token
    cut_off: bool
    seconds: float  # its share of the wall time
    ids: Sequence[int] = ()  # with the end token; a server's answer has none
    confidence: float | None = None  # of a constrained answer
    answer: Statement | None = None  # what that was computed from
    forced: Sequence[int] = ()  # the positions of the tokens that needed no pass of the model


def with_noise(scores: Tensor, generators: Sequence[torch.Generator], temperature: float, top_p: float) -> Tensor:
    """(B, V) scores whose argmax is a sample, with one generator for each row.

    The largest of `log p + Gumbel noise` is a draw from `p`, and no row's noise depends on its neighbours.
    """
    scores = (scores - scores.amax(dim=-1, keepdim=True)) / temperature
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(None, scores)
    waits = torch.empty_like(scores)
    for row, generator in zip(waits, generators, strict=True):
        row.exponential_(generator=generator)
    return scores - waits.clamp_min(torch.finfo(waits.dtype).tiny).log()


class Odds(NamedTuple):
    """Log-probabilities at one position, among the tokens that a constraint allows and before any temperature."""

    own: float
    top: list[tuple[int, float]]


class Chooser:
    """How one sample chooses its tokens: greedily or with random numbers of its own, and within its constraint."""

    def __init__(
        self, reasoner: Reasoner, request: Request, args: GenerationArguments, top_logprobs: int | None = None
    ) -> None:
        self.top_logprobs, self.odds = top_logprobs, list[Odds]()  # for each token, if they are asked for
        self.seed, self.temperature, self.top_p = request.seed, args.effective_temperature, args.top_p
        self.generator: torch.Generator | None = None
        self.guide: Guide | None = None
        if request.constraint:
            ends, leaves = tuple(end_tokens(reasoner)), NextQuestion(reasoner).ends
            self.guide = Guide(request.constraint, reasoner.prompts, ends, leaves, args.max_new_tokens, request.script)

    def write(self, token: int, scores: Tensor) -> list[int]:
        tokens = self.guide.write(token, scores) if self.guide else [token]
        if (count := self.top_logprobs) is not None:
            odds = [Odds(0.0, [(forced, 0.0)][:count]) for forced in tokens]
            if tokens[0] == token:
                logprobs = scores.log_softmax(dim=-1)
                values, others = (one.tolist() for one in logprobs.topk(count))
                top = [(other, value) for other, value in zip(others, values, strict=True) if value > -torch.inf]
                odds[0] = Odds(float(logprobs[token]), top)
            self.odds += odds
        return tokens


def choose(scores: Tensor, choosers: Sequence[Chooser]) -> Iterator[list[int]]:
    """From (B, V) logits, each sample's next token and those that its constraint then forces."""
    if any(one.guide for one in choosers):
        scores = torch.stack(
            [one.guide.restrict(row) if one.guide else row for one, row in zip(choosers, scores, strict=True)]
        )
    tokens = scores.argmax(dim=-1)
    for temperature, top_p in {(one.temperature, one.top_p) for one in choosers if one.temperature}:
        rows = {row: one for row, one in enumerate(choosers) if (one.temperature, one.top_p) == (temperature, top_p)}
        generators = []
        for one in rows.values():
            one.generator = one.generator or torch.Generator(scores.device).manual_seed(one.seed)
            generators.append(one.generator)
        tokens[list(rows)] = with_noise(scores[list(rows)], generators, temperature, top_p).argmax(dim=-1)
    return map(Chooser.write, choosers, tokens.tolist(), scores)


class Choosing(LogitsProcessor):
    """Makes the greedy decoding of `generate` write what `choose` gives, with one chooser for each row."""

    def __init__(self, choosers: Sequence[Chooser]) -> None:
        self.choosers = choosers
        self.due: list[list[int]] = [[] for _ in choosers]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = [
            row for row, one in enumerate(self.choosers) if not (self.due[row] or (one.guide and one.guide.is_over))
        ]
        for row, tokens in zip(rows, choose(scores[rows], [self.choosers[row] for row in rows]), strict=True):
            self.due[row] = tokens
        written = torch.tensor([[tokens.pop(0) if tokens else 0] for tokens in self.due], device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter(1, written, 0.0)


def end_tokens(reasoner: Reasoner) -> list[int]:
    configured = reasoner.model.generation_config.eos_token_id
    tokens = [reasoner.tokenizer.eos_token_id, reasoner.prompts.end_id]
    tokens += configured if isinstance(configured, list | tuple) else [configured]
    return sorted({token for token in tokens if token is not None})


class NextQuestion(StoppingCriteria):
    """Stops a base without a chat template where it goes on to a question of its own: it has no token to end a turn."""

    def __init__(self, reasoner: Reasoner, prompt_length: int = 0) -> None:
        self.tokenizer, self.prompt_length = reasoner.tokenizer, prompt_length
        self.applies = PLAIN_TEMPLATE in reasoner.prompts.template

    def ends(self, tokens: list[int]) -> bool:
        return self.applies and NEXT_QUESTION in self.tokenizer.decode(tokens[-len(NEXT_QUESTION) :])

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        rows = input_ids[:, self.prompt_length :][:, -len(NEXT_QUESTION) :].tolist()
        return torch.tensor([self.ends(row) for row in rows], device=input_ids.device)

    def options(self) -> dict[str, Any]:
        """The arguments of `generate`."""
        return {"stopping_criteria": [self]} if self.applies else {}


def to_completion(reasoner: Reasoner, tokens: list[int], seconds: float, guide: Guide | None = None) -> Completion:
    """The answer in a row's new tokens, which ends at the first end token or at the next question."""
    ends, stop = end_tokens(reasoner), NextQuestion(reasoner)
    if guide:
        text = str(reasoner.tokenizer.decode(guide.tokens, skip_special_tokens=True))
        cut_off = guide.is_cut_off or guide.tokens[-1] not in ends
        ids = guide.tokens
        return Completion(text, len(ids), cut_off, seconds, ids, guide.confidence, guide.answer, guide.forced)
    end = next((position for position, token in enumerate(tokens) if token in ends), None)
    text = str(reasoner.tokenizer.decode(tokens[:end], skip_special_tokens=True))
    ids = tokens if end is None else tokens[: end + 1]
    if stop.applies and NEXT_QUESTION in text:
        end = next((length for length in range(len(ids)) if stop.ends(ids[:length])), len(ids))
        text, ids = text.partition(NEXT_QUESTION)[0].rstrip(), ids[:end]
    return Completion(text, len(ids), end is None, seconds, ids)
