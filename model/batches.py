"""A batch of prompts with their slots in place. Shapes are as in `modeling_cyclecot`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .errors import CycleCoTError
from .prompts import Prompt, PromptFormat

IGNORE = -100  # the label of a position that adds nothing to the loss
PerRow = Tensor | list[Tensor]  # (B, N, d) or, where the rows have different numbers of slots, one (N, d) for each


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


def stacked(rows: Sequence[Tensor]) -> PerRow:
    return torch.stack(list(rows)) if len({len(row) for row in rows}) == 1 else list(rows)


def resized(row: Tensor, count: int) -> Tensor:
    """One row's states or thoughts for `count` slots. Those that are missing repeat."""
    return row if len(row) == count else row[torch.arange(count) % len(row)]


class SlottedBatch:
    """The ids that the base reads for a caller's batch, and the way back to the caller's positions."""

    def __init__(
        self,
        prompts: PromptFormat,
        place: Callable[[int, list[int], int | None], Prompt],
        input_ids: Tensor,
        attention_mask: Tensor | None,
        labels: Tensor | None = None,
        pad_left: bool = False,
    ) -> None:
        """`place` gets a row's number, its ids, and the length of its prompt where the labels tell that."""
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if input_ids.ndim != 2 or mask.shape != input_ids.shape:
            raise CycleCoTError("input_ids and attention_mask must both have the shape (batch, length).")
        if labels is not None and labels.shape != input_ids.shape:
            raise CycleCoTError("labels must have the shape of input_ids, with -100 where there is nothing to learn.")
        real, labels = mask.bool().cpu(), None if labels is None else labels.cpu()
        if not len(real) or not real.any(dim=1).all():
            raise CycleCoTError("A prompt is empty. Give every row a question.")
        columns = [row.nonzero()[:, 0] for row in real]
        rows = [ids[kept].tolist() for ids, kept in zip(input_ids.cpu(), columns, strict=True)]
        lengths: list[int | None] = [None] * len(rows)
        if labels is not None:
            labelled = [row[kept].tolist() for row, kept in zip(labels != IGNORE, columns, strict=True)]
            lengths = [prompts.prompt_length(row, marks) for row, marks in zip(rows, labelled, strict=True)]
        placed = list(map(place, range(len(rows)), rows, lengths))

        self.conversations = [prompt.messages for prompt in placed]
        self.counts = [len(prompt.slots) for prompt in placed]
        self.longest = max(map(len, placed))
        self.rewritten = any(prompt.ids != row for prompt, row in zip(placed, rows, strict=True))
        self.rewritten |= pad_left and not bool(real[:, -1].all())
        self.input_ids, self.attention_mask = input_ids, mask
        new_columns = columns
        if self.rewritten:
            padded = pad_with_mask([prompt.ids for prompt in placed], prompts.tokenizer.pad_token_id)
            self.input_ids, self.attention_mask = (tensor.to(input_ids.device) for tensor in padded)
            new_columns = [torch.arange(self.longest - len(prompt), self.longest) for prompt in placed]

        self.slots = torch.zeros(self.input_ids.shape, dtype=torch.bool)  # where `self.input_ids` has one
        self.sources = torch.zeros(real.shape, dtype=torch.long)  # (B, L) the column that answers for each given one
        taught = torch.zeros_like(real)  # neither padding, nor a slot, nor a row's first token
        for row, (old, new, prompt) in enumerate(zip(columns, new_columns, placed, strict=True)):
            self.slots[row, new[prompt.slots.start : prompt.slots.stop]] = True
            self.sources[row, old] = new[list(prompt.sources)]
            taught[row, old[1:]] = True
            taught[row, old[prompt.given_slots.start : prompt.given_slots.stop]] = False
        self.targets = None if labels is None else labels.masked_fill(~taught, IGNORE)  # (B, L)

    def at_slots(self, states: Tensor) -> PerRow:
        """(B, N, d), from states for all of `input_ids`."""
        return stacked(states[self.slots].split(self.counts))

    def refuse_if_rewritten(self, **options: object) -> None:
        """Refuse the options that are tied to the caller's positions, where those have moved."""
        for name, value in options.items():
            if self.rewritten and value is not None and value is not False:
                raise CycleCoTError(
                    f"{name} cannot be honoured while slots are added to the prompt or its padding is moved. Build the "
                    "prompt with this model's chat template and number of thoughts, and pad it on the left."
                )


def find_slots(slots: Tensor, shape: Sequence[int], start: int = 0) -> tuple[Tensor, Tensor]:
    """The slots in a pass of this shape: their places in it, once it is flattened, and their numbers in the batch.

    (B, L) `slots` is true at each one. The pass begins at column `start`, and may repeat rows.
    """
    copies = shape[0] // len(slots)  # beams and return sequences
    rows, columns = slots[:, start : start + shape[1]].repeat_interleave(copies, 0).nonzero(as_tuple=True)
    return rows * shape[1] + columns, (slots.flatten().cumsum(0).view_as(slots) - 1)[rows // copies, columns + start]


def insert_thoughts(embeddings: Tensor, thoughts: PerRow, slots: Tensor, start: int = 0) -> Tensor:
    places, numbers = find_slots(slots, embeddings.shape, start)
    chosen = torch.cat(list(thoughts)).to(embeddings)[numbers]
    return embeddings.flatten(0, 1).index_put((places,), chosen).view_as(embeddings)
