"""Whether a model's thoughts depend on the question, or only act as one learned prompt."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data.splits import rank

LEAST_GAP = 0.01  # as a share of `lm`


def in_swap_order(questions: Sequence[str]) -> list[str]:
    """The distinct ones, in a fixed random order: a dataset's neighbours are often variations of one question."""
    return sorted(set(questions), key=lambda question: rank("swap", question))


def share_between_questions(vectors: Tensor) -> float:
    """Of the variance of all numbers in (questions, N, width), the share that is left once their places are known."""
    vectors = vectors.cpu().double()
    total = float(vectors.var(correction=0))
    return float(vectors.var(0, correction=0).mean()) / total if total else 0.0


def swap_thoughts(
    model: CycleCoTForCausalLM, questions: Sequence[str], states_of: Callable[[list[str]], Tensor]
) -> tuple[Tensor, dict[str, float]]:
    """Another question's thoughts for each one, and the shares of variance before and after the projector."""
    order = in_swap_order(questions)
    states = states_of(order)
    thoughts = model.forward_projector(states)
    donors = {question: place - 1 for place, question in enumerate(order)}
    shares = {
        "states_variance": share_between_questions(states),
        "thoughts_variance": share_between_questions(thoughts),
    }
    return thoughts[[donors[question] for question in questions]], shares


def verdict(training: dict[str, Any]) -> str | None:
    """In plain words, from a trainer's summary."""
    lm, gap = training.get("validation_lm"), training.get("validation_swap_gap")
    if lm is None or gap is None:
        return None
    measured = f"with another question's thoughts, lm on the validation rows goes from {lm:.4f} to {lm + gap:.4f}"
    if gap < LEAST_GAP * lm:
        return f"The thoughts behave like a static prompt: {measured}. The method static_prompt may do as well."
    return f"The thoughts depend on the question: {measured}. The control swapped shows whether the accuracy does."
