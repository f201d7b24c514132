"""Whether a model's thoughts depend on the question, or only act as one learned prompt."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...model.batches import PerRow, resized
from ...model.conversations import Messages, transcript
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data.splits import rank

LEAST_GAP = 0.01  # as a share of `lm`


def distinct(conversations: Sequence[Messages], purpose: str = "swap") -> list[Messages]:
    """In a fixed random order: a dataset's neighbours are often variations of one question."""
    by_text = {transcript(messages): messages for messages in conversations}
    return [by_text[text] for text in sorted(by_text, key=lambda text: rank(purpose, text))]


def swapped(thoughts: PerRow) -> list[Tensor]:
    """Each row gets those of the row before it, for its own number of slots."""
    return [resized(thoughts[place - 1], len(own)) for place, own in enumerate(thoughts)]


def share_between_questions(rows: PerRow) -> float:
    """Of the variance of all numbers in (questions, N, width), the share that is left once their places are known."""
    count = min(map(len, rows))
    vectors = torch.stack([row[:count] for row in rows]).cpu().double()
    total = float(vectors.var(correction=0))
    return float(vectors.var(0, correction=0).mean()) / total if total else 0.0


def swap_thoughts(
    model: CycleCoTForCausalLM, conversations: Sequence[Messages], states_of: Callable[[list[Messages]], PerRow]
) -> tuple[list[Tensor], dict[str, float]]:
    """Another question's thoughts for each one, and the shares of variance before and after the projector."""
    order = distinct(conversations)
    states = states_of(order)
    thoughts = model.project(states)
    donated = dict(zip(map(transcript, order), swapped(thoughts), strict=True))
    shares = {
        "states_variance": share_between_questions(states),
        "thoughts_variance": share_between_questions(thoughts),
    }
    return [donated[transcript(messages)] for messages in conversations], shares


def verdict(training: dict[str, Any]) -> str | None:
    """In plain words, from a trainer's summary."""
    lm, gap = training.get("validation_lm"), training.get("validation_swap_gap")
    if lm is None or gap is None:
        return None
    measured = f"with another question's thoughts, lm on the validation rows goes from {lm:.4f} to {lm + gap:.4f}"
    if gap < LEAST_GAP * lm:
        return f"The thoughts behave like a static prompt: {measured}. The method static_prompt may do as well."
    return f"The thoughts depend on the question: {measured}. The control swapped shows whether the accuracy does."
