"""What both engines share: a request, a completion, and the rules for choosing tokens and for stopping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor, StoppingCriteria, TopPLogitsWarper

from ...model.prompts import Prompt
from ...model.template import PLAIN_TEMPLATE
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


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: int  # with the end token
    cut_off: bool
    seconds: float  # its share of the wall time
    ids: Sequence[int] = ()  # with the end token; a server's answer has none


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


class SeededSampler(LogitsProcessor):
    """Turns the greedy decoding of `generate` into sampling, with one seed for each row."""

    def __init__(self, seeds: Sequence[int], temperature: float, top_p: float) -> None:
        self.seeds, self.temperature, self.top_p = seeds, temperature, top_p
        self.generators: list[torch.Generator] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self.generators:
            self.generators = [torch.Generator(scores.device).manual_seed(seed) for seed in self.seeds]
        return with_noise(scores, self.generators, self.temperature, self.top_p)


def end_tokens(reasoner: Reasoner) -> list[int]:
    configured = reasoner.model.generation_config.eos_token_id
    tokens = [*(configured if isinstance(configured, list | tuple) else [configured]), reasoner.tokenizer.eos_token_id]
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


def to_completion(reasoner: Reasoner, tokens: list[int], seconds: float) -> Completion:
    """The answer in a row's new tokens, which ends at the first end token or at the next question."""
    ends, stop = end_tokens(reasoner), NextQuestion(reasoner)
    end = next((position for position, token in enumerate(tokens) if token in ends), None)
    text = str(reasoner.tokenizer.decode(tokens[:end], skip_special_tokens=True))
    ids = tokens if end is None else tokens[: end + 1]
    if stop.applies and NEXT_QUESTION in text:
        end = next((length for length in range(len(ids)) if stop.ends(ids[:length])), len(ids))
        text, ids = text.partition(NEXT_QUESTION)[0].rstrip(), ids[:end]
    return Completion(text, len(ids), end is None, seconds, ids)
