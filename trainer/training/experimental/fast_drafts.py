"""An adapted assistant's drafts and their loss, from one reading of each prompt."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ....model.backbones import device_of, embed
from ....model.batches import IGNORE, pad
from ....model.conversations import as_messages
from ....model.drafts import DraftingAssistant, Taught, draft_loss, embed_drafts, longest_draft
from ....model.prompts import shared_length
from ...generation.packing import Pack, Past
from ...generation.probe import UnsupportedModelError, check_agreement, check_structure, probing
from ..fast_path.head import head_of
from ..fast_path.prefixes import AdaptedPrefixes
from ..fast_path.tensor_files import TensorFiles
from ..fast_path.trial import PROBE

logger = logging.getLogger(__name__)


class Drafter:
    """Gives the assistant's states and `draft_loss`, up to rounding.

    The pass for the loss shows how far the greedy draft agrees with the taught steps. Only the rest is decoded.
    """

    def __init__(self, module: DraftingAssistant) -> None:
        self.assistant, self.slots, self.end_id = module.model, module.config.num_thoughts, module.prompts.end_id
        self.prefixes = AdaptedPrefixes(
            self.assistant, module.prompts.shared_prefix(), 0, TensorFiles(self.assistant, None)
        )

    def __call__(self, taught: Sequence[Taught]) -> tuple[Tensor, Tensor]:
        """The assistant's states, which do not depend on the steps, and the steps' negative log-likelihood."""
        prompts, replies = zip(*taught, strict=True)
        pasts = self.prefixes([tuple(prompt[:-1]) for prompt in prompts])
        rows = [[prompt[-1], *reply[:-1]] for prompt, reply in zip(prompts, replies, strict=True)]
        logits, past, choices = self._step(rows, pasts)
        targets = torch.tensor([token for reply in replies for token in reply or [IGNORE]])
        nll = functional.cross_entropy(logits.float(), targets.to(logits.device), reduction="sum")

        drafts, start = [], 0
        for index, (row, chosen) in enumerate(zip(rows, choices, strict=True)):
            drafts.append(chosen[: shared_length(row[1:], chosen) + 1])
            pasts[index].append(past[start : start + len(drafts[-1])])
            start += len(row)
        return self._finish(drafts, pasts), nll

    @torch.no_grad()
    def _finish(self, drafts: list[list[int]], pasts: list[list[Past]]) -> Tensor:
        """The assistant's states, from begun drafts and what stands before the last token of each."""
        end, most = self.end_id, longest_draft(self.slots)
        while going := [index for index, draft in enumerate(drafts) if len(draft) < most and end not in draft]:
            _, past, choices = self._step([drafts[index][-1:] for index in going], [pasts[index] for index in going])
            for place, index in enumerate(going):
                drafts[index] += choices[place]
                pasts[index].append(past[place : place + 1])
        written = [draft[: draft.index(end)] if end in draft else draft for draft in drafts]
        return embed_drafts(self.assistant, pad(written, IGNORE, "right").to(device_of(self.assistant)), self.slots)

    def _step(self, rows: list[list[int]], pasts: list[list[Past]]) -> tuple[Tensor, Past, list[list[int]]]:
        """The logits for the rows' ids, their keys and values, and the greedy choice after each id."""
        lengths = [len(row) for row in rows]
        output, past = Pack(self.assistant, lengths, pasts).step(embed(self.assistant, *rows))
        logits = head_of(self.assistant, type(output))(output.last_hidden_state[0])
        return logits, past, [part.tolist() for part in logits.argmax(-1).split(lengths)]


@torch.no_grad()
def choose_drafter(module: DraftingAssistant, longest: int) -> Drafter | None:
    """None for an assistant that does not run on packed rows of up to `longest` tokens."""
    taught = [module.taught_ids(as_messages(question), steps) for question, steps in PROBE]
    try:
        check_structure(module.model, longest)
        plain = draft_loss(module.model, taught)
        with probing():
            check_agreement("draft_loss", Drafter(module)(taught)[1], plain, module.model.dtype)
    except UnsupportedModelError as why_not:
        logger.warning("This assistant drafts on the plain, slower path. The fast one cannot serve it: %s.", why_not)
        return None
    return Drafter(module)
