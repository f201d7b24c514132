"""A batch of prompts with their slots in place. Shapes are as in `modeling_cyclecot`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .errors import CycleCoTError
from .prompts import PromptFormat

IGNORE = -100  # the label of a position that adds nothing to the loss


def pad(rows: Sequence[Sequence[int]], value: int, side: str = "left") -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=side)


def pad_with_mask(rows: Sequence[Sequence[int]], value: int, side: str = "left") -> tuple[Tensor, Tensor]:
    return pad(rows, value, side), pad([[1] * len(row) for row in rows], 0, side)


def take(states: Tensor, positions: Tensor) -> Tensor:
    """(B, L, d) at (B, K) gives (B, K, d)."""
    return states.gather(1, positions.to(states.device)[..., None].expand(-1, -1, states.shape[-1]))


def check_ids(input_ids: Any, vocabulary: int) -> Tensor:
    if input_ids is None:
        raise CycleCoTError("A CycleCoT model needs input_ids: the assistant reads the question from them.")
    if not isinstance(input_ids, Tensor) or (input_ids.is_floating_point() and input_ids.numel()):
        raise CycleCoTError("input_ids must be a tensor of token ids. Tokenize with return_tensors='pt'.")
    if ((input_ids < 0) | (input_ids >= vocabulary)).any():
        raise CycleCoTError(f"input_ids must lie between 0 and {vocabulary - 1}. Use this model's tokenizer.")
    return input_ids


def refuse_packed(position_ids: Tensor | None, attention_mask: Tensor) -> None:
    if position_ids is not None:
        real = attention_mask.to(position_ids.device).bool()
        if ((position_ids.diff() < 0) & real[:, 1:] & real[:, :-1]).any():
            raise CycleCoTError("A row has one set of slots, and these position_ids start again. Turn packing off.")


class SlottedBatch:
    """The ids that the base reads for a caller's batch, and the way back to the caller's positions."""

    def __init__(
        self,
        prompts: PromptFormat,
        num_slots: int,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        labels: Tensor | None = None,
        pad_left: bool = False,
    ) -> None:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if input_ids.ndim != 2 or mask.shape != input_ids.shape:
            raise CycleCoTError("input_ids and attention_mask must both have the shape (batch, length).")
        if labels is not None and labels.shape != input_ids.shape:
            raise CycleCoTError("labels must have the shape of input_ids, with -100 where there is nothing to learn.")
        if not len(mask) or not mask.any(dim=1).all():
            raise CycleCoTError("A prompt is empty. Give every row a question.")
        real = mask.bool().cpu()
        columns = [row.nonzero()[:, 0] for row in real]
        rows = [ids[kept].tolist() for ids, kept in zip(input_ids.cpu(), columns, strict=True)]
        lengths: list[int | None] = [None] * len(rows)
        if labels is not None:
            labelled = [row[kept].tolist() for row, kept in zip((labels != IGNORE).cpu(), columns, strict=True)]
            lengths = [prompts.prompt_length(row, marks) for row, marks in zip(rows, labelled, strict=True)]
        placed = [prompts.place(row, num_slots, length) for row, length in zip(rows, lengths, strict=True)]

        self.questions = [prompt.question for prompt in placed]
        self.longest = max(len(prompt.ids) for prompt in placed)
        self.rewritten = any(prompt.ids != row for prompt, row in zip(placed, rows, strict=True))
        self.rewritten |= pad_left and not bool(real[:, -1].all())
        self.input_ids, self.attention_mask = input_ids, mask
        new_columns = columns
        if self.rewritten:
            padded = pad_with_mask([prompt.ids for prompt in placed], prompts.tokenizer.pad_token_id)
            self.input_ids, self.attention_mask = (tensor.to(input_ids.device) for tensor in padded)
            new_columns = [torch.arange(self.longest - len(prompt.ids), self.longest) for prompt in placed]

        slots = [new[prompt.slots.start : prompt.slots.stop] for new, prompt in zip(new_columns, placed, strict=True)]
        self.slots = torch.stack(slots)  # (B, N) columns of `self.input_ids`
        self.sources = torch.zeros(real.shape, dtype=torch.long)  # (B, L) the column that answers for each given one
        self.can_be_labelled = torch.zeros_like(real)  # (B, L) neither padding, nor a slot, nor a row's first token
        for row, (old, new, prompt) in enumerate(zip(columns, new_columns, placed, strict=True)):
            self.sources[row, old] = new[prompt.sources]
            self.can_be_labelled[row, old[1:]] = True
            self.can_be_labelled[row, old[prompt.given_slots.start : prompt.given_slots.stop]] = False

    def refuse_if_rewritten(self, **options: object) -> None:
        """Refuse the options that are tied to the caller's positions, where those have moved."""
        for name, value in options.items():
            if self.rewritten and value is not None and value is not False:
                raise CycleCoTError(
                    f"{name} cannot be honoured while slots are added to the prompt or its padding is moved. Build the "
                    "prompt with this model's chat template and number of thoughts, and pad it on the left."
                )


def insert_thoughts(embeddings: Tensor, thoughts: Tensor, slots: Tensor, start: int = 0) -> Tensor:
    """Put (B, N, d_b) thoughts at their (B, N) slots, in embeddings that begin at column `start`."""
    slots = slots.to(embeddings.device) - start
    rows, thought = ((slots >= 0) & (slots < embeddings.shape[1])).nonzero(as_tuple=True)
    return embeddings.index_put((rows, slots[rows, thought]), thoughts.to(embeddings)[rows, thought])
