"""How far the base relies on the thoughts: fully where the assistant is sure, and not at all where it knows nothing."""

import copy
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...configuration_cyclecot import CycleCoTConfig
from ...model.anchored import AnchoredProjector
from ..data import Example
from .encoding import Row, Rows

SURE = 0.8  # the classifier's probability for a row's own label
MISLED = 0.5  # the share of such rows that get another's question
SHARES = (0.75, 0.5, 0.25, 0.0)


def read_as_in(examples: Sequence[Example], config: CycleCoTConfig) -> None:
    """A classifier that has learned from single messages would take a system prompt or an earlier turn for the text."""
    if config.projector != "classifier" or config.assistant_reads == "question":
        return
    if any(message.get("content") != config.system_prompt for one in examples for message in one.history or ()):
        config.assistant_reads = "conversation"
    elif not config.num_classes:
        config.assistant_reads = "last_message"


def with_other_questions(rows: Rows, probabilities: Sequence[float], seed: int) -> list[Row]:
    """Some rows keep their thoughts and target, under another row's question. So the base learns to follow them.

    Left alone, it leans on text that it cannot read well. Where the classifier is unsure, it still learns to read.
    """
    draw, longest, shown = random.Random(seed), max(len(row.ids) for row in rows), []
    for row, example, probability in zip(rows, rows.examples, probabilities, strict=True):
        other, is_drawn = draw.choice(rows), draw.random() < MISLED
        ids = np.concatenate([other.ids[: other.prompt_length], row.ids[row.prompt_length :]])
        misleads = is_drawn and probability >= SURE and not example.rationale and len(ids) <= longest
        shown.append(Row(ids, other.prompt_length, row.messages) if misleads else row)
    return shown


@torch.no_grad()
def shrink_thoughts(projector: AnchoredProjector, states: Tensor, validation_lm: Callable[[], float]) -> float:
    """Pull the thoughts towards their mean over `states` for as long as that validates better. Returns the share kept.

    A projector can memorise its training questions, and then only adds noise to a new one's thoughts.
    """
    mean, trained = projector.moves(states).mean(0), copy.deepcopy(projector.state_dict())

    def keep(share: float) -> None:
        projector.load_state_dict(trained)
        projector.shrink(share, mean)

    best, kept = validation_lm(), 1.0
    for share in SHARES:
        keep(share)
        if (lm := validation_lm()) >= best:
            break
        best, kept = lm, share
    keep(kept)
    return kept
