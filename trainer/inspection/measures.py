"""What the page shows. Symbols are as in `modeling_cyclecot`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedTokenizerBase

from ...model.batches import resized
from ...model.private import attention_set_to
from ..data import Example
from ..evaluation.controls import Control
from ..generation.decoding import end_tokens
from ..generation.loading import Reasoner
from ..generation.plain_engine import call_generate

NEAREST = 6
ROWS_AT_ONCE = 8192  # of the embedding table


@dataclass(frozen=True)
class Thought:
    nearest: list[tuple[str, float]]  # tokens, with their cosines
    length: float
    from_mean: float  # |thought - mean| / |thought|
    round_trip: tuple[float, float] | None  # cosine and relative error of a state after both projectors


@dataclass(frozen=True)
class Answer:
    tokens: list[int]  # without the end token
    cut_off: bool


def answer(reasoner: Reasoner, question: str, max_new_tokens: int) -> Answer:
    prompt, ends = reasoner.encode(question, max_new_tokens), end_tokens(reasoner)
    new = call_generate(reasoner, [prompt], max_new_tokens=max_new_tokens)[0, len(prompt) :].tolist()
    return Answer(new[:-1], False) if new[-1] in ends else Answer(new, True)


@torch.no_grad()
def thoughts_about(reasoner: Reasoner, question: str, others: Sequence[Example]) -> tuple[list[Thought], list[float]]:
    """Each thought, and the 5th, 50th and 95th percentiles of the length of a real embedding."""
    model = reasoner.model
    states, thoughts = (
        x[0] for x in model.states_and_thoughts(model.slot(torch.tensor([reasoner.encode(question, 0).ids])))
    )
    trips: list[Any] = [None] * len(thoughts)
    if model.reverse_projector is not None:
        states, compared, _ = model.as_compared(states, thoughts, thoughts)
        returned = model.reverse_projector(compared)
        errors = (returned - states).norm(dim=-1) / states.norm(dim=-1)
        pairs = zip(functional.cosine_similarity(returned, states).tolist(), errors.tolist(), strict=True)
        trips = [pair if state.any() else None for pair, state in zip(pairs, states, strict=True)]  # empty slots

    thoughts, embed = thoughts.float().cpu(), model.get_input_embeddings()
    cosines, lengths = [], []
    for some in torch.arange(min(len(embed.weight), len(model.tokenizer))).split(ROWS_AT_ONCE):
        rows = embed(some.to(model.device)).float().cpu()
        cosines.append(functional.normalize(thoughts) @ functional.normalize(rows).T)
        lengths.append(rows.norm(dim=-1))
    best = torch.cat(cosines, dim=1).topk(NEAREST)
    sizes = thoughts.norm(dim=-1)
    mean = resized(Control("mean", others).mean_thoughts(reasoner), len(thoughts))
    from_mean = (thoughts - mean).norm(dim=-1) / sizes
    described = [
        Thought(
            [(model.tokenizer.decode([token]), cosine) for token, cosine in zip(tokens, values, strict=True)],
            float(sizes[place]),
            float(from_mean[place]),
            trips[place],
        )
        for place, (tokens, values) in enumerate(zip(best.indices.tolist(), best.values.tolist(), strict=True))
    ]
    return described, torch.cat(lengths).quantile(torch.tensor([0.05, 0.5, 0.95])).tolist()


@torch.no_grad()
def attention_to_slots(reasoner: Reasoner, question: str, tokens: list[int]) -> tuple[Tensor, float] | None:
    """(tokens, N): the share of attention on each slot as each token is chosen, averaged over layers and heads.

    With it comes the share that the slots would get if attention were spread evenly. None where the base shows none.
    """
    model, prompt = reasoner.model, reasoner.encode(question, 0)
    ids, slots = prompt.ids, prompt.slots
    thoughts, row = model.think(torch.tensor([ids])), torch.tensor([ids + tokens], device=model.device)
    with attention_set_to(model.base.config.get_text_config(), "eager"):
        output = model(row, thoughts=thoughts, output_attentions=True, use_cache=False, logits_to_keep=1)
    layers = [layer for layer in output.get("attentions") or () if layer is not None]
    if not layers or not tokens:
        return None
    shares = [layer[0, :, len(ids) - 1 : -1, slots.start : slots.stop].float().mean(0).cpu() for layer in layers]
    return torch.stack(shares).mean(0), float((len(slots) / torch.arange(len(ids), len(ids) + len(tokens))).mean())


def pieces_of(tokenizer: PreTrainedTokenizerBase, tokens: list[int]) -> list[str]:
    """The text that each token adds. A character that takes several tokens goes to the last of them."""
    pieces, shown = [], 0
    for count in range(1, len(tokens) + 1):
        text = str(tokenizer.decode(tokens[:count], skip_special_tokens=True))
        text = text.rstrip("\ufffd") if count < len(tokens) else text
        pieces.append(text[shown:])
        shown = max(shown, len(text))
    return pieces
