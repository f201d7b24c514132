"""How near the projectors bring the two models' spaces. Symbols are as in `modeling_cyclecot`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..data import Example
from ..data.splits import sample
from ..generation.loading import Reasoner

PAIRS = (("F(T)", "H"), ("G(H)", "T"), ("G(F(T))", "T"))
SPACES = {"base": ("F(T)", "H"), "assistant": ("T", "G(H)", "G(F(T))")}
MOST_QUESTIONS = 128
MOST_POINTS = 96  # of each kind of vector, in the picture


@torch.no_grad()
def vectors_of(reasoner: Reasoner, examples: Sequence[Example]) -> dict[str, Tensor]:
    """Each kind, as (questions · N, width)."""
    model, parts = reasoner.model, []
    for example in examples:
        prompt = reasoner.encode(example.prompt, 0, example.history)
        batch = model.slot(ids := torch.tensor([prompt.ids]), conversations=[prompt.messages])
        states, thoughts = model.states_and_thoughts(batch)
        output = model(ids, thoughts=thoughts, output_hidden_states=True, logits_to_keep=1, use_cache=False)
        states, thoughts, at_slots = model.as_compared(states, thoughts, batch.at_slots(output.hidden_states[-1]))
        back = model.reverse_projector
        parts.append({"T": states, "F(T)": thoughts, "H": at_slots, "G(H)": back(at_slots), "G(F(T))": back(thoughts)})
    return {name: torch.cat([part[name][0].float().cpu() for part in parts]) for name in parts[0]}


def measure_alignment(reasoner: Reasoner, examples: Sequence[Example]) -> dict[str, Any]:
    """Three measures for each pair, averaged over the thoughts, and each space on its two main axes."""
    examples = sample(list(examples), MOST_QUESTIONS)
    vectors = vectors_of(reasoner, examples)
    pairs = {
        f"{a} and {b}": {
            "distance": float((vectors[a] - vectors[b]).norm(dim=-1).mean()),
            "mse": float(functional.mse_loss(vectors[a], vectors[b])),
            "cosine": float(functional.cosine_similarity(vectors[a], vectors[b]).mean()),
        }
        for a, b in PAIRS
    }
    points = {space: _flat({name: vectors[name][:MOST_POINTS] for name in names}) for space, names in SPACES.items()}
    return {"questions": len(examples), "pairs": pairs, "points": points}


def _flat(vectors: dict[str, Tensor]) -> dict[str, list[list[float]]]:
    """Each kind's two coordinates on the first principal components of all of them."""
    together = torch.cat(list(vectors.values()))
    centre = together.mean(0)
    axes = torch.linalg.svd(together - centre, full_matrices=False).Vh[:2]
    return {name: (axes @ (kind - centre).T).double().round(decimals=2).tolist() for name, kind in vectors.items()}
