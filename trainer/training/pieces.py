"""Working through one batch in pieces: a share for each process, and smaller pieces when memory runs out.

Every process sees the whole batch, so the loss's denominators, and with them the gradient, do not depend on the cuts.
"""

import logging
import math
from collections.abc import Callable, Sequence

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from torch import Tensor, nn

from ...model.errors import CycleCoTError
from ..system.memory import is_out_of_memory
from .encoding import Batch, select

logger = logging.getLogger(__name__)

Terms = dict[str, Tensor]  # of the loss, by name

# A CPU multiplies matrices no faster for more rows than these tokens give, so a larger piece would only take memory.
TOKENS_AT_ONCE_ON_CPU = 1024


class Pieces:
    def __init__(self, accelerator: Accelerator, in_step: bool) -> None:
        """With `in_step`, every process makes exactly one pass for each batch, as a sharded base needs."""
        self.accelerator, self.in_step = accelerator, in_step
        self.most_rows: int | None = None  # lowered when memory runs out
        self.most_tokens: int | None = None

    def run(self, batch: Batch, work: Callable[[Batch], Terms], trained: Sequence[nn.Parameter] = ()) -> list[Terms]:
        """Do the work on this process's share. A piece that fails leaves nothing in the gradients of `trained`."""
        share = select(batch, slice(self.accelerator.process_index, None, self.accelerator.num_processes))
        lengths = share["attention_mask"].sum(1).tolist()
        if self.in_step and not lengths:
            gradients = _copy_gradients(trained)
            work(select(batch, slice(1)))
            _set_gradients(trained, gradients)
        results, start = [], 0
        while start < len(lengths):
            size, gradients = self._size(lengths[start:]), _copy_gradients(trained)
            try:
                results.append(work(select(share, slice(start, start + size))))
                start += size
                continue
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if size == 1 or self.in_step:
                raise CycleCoTError(
                    f"Memory ran out on {'a single example' if size == 1 else f'a batch of {size}: lower it'}. "
                    "Use --activation_checkpointing, a lower --max_length, or a smaller base."
                )
            _set_gradients(trained, gradients)
            clear_device_cache(garbage_collection=True)
            self.most_rows = (size + 1) // 2
            logger.warning("Memory ran out. Continuing with %d rows at a time, and the same gradient.", self.most_rows)
        return results

    def _size(self, lengths: list[int]) -> int:
        """How many of these rows the next piece takes. Pieces are about equal, since a small one is slow."""
        pieces = math.ceil(sum(lengths) / self.most_tokens) if self.most_tokens else 1
        return min(math.ceil(len(lengths) / pieces), self.most_rows or len(lengths))

    def add_up(self, pieces: Sequence[Terms], trained: Sequence[nn.Parameter] = ()) -> Terms:
        """Sum the pieces' terms, and the gradients of `trained`, over the processes. One may have had no piece."""
        names = list(dict.fromkeys(gather_object([name for piece in pieces for name in piece])))
        values = torch.zeros(len(names), device=self.accelerator.device)
        for piece in pieces:
            values += torch.stack([piece.get(name, values.new_zeros(())).to(values) for name in names])
        if self.accelerator.num_processes == 1:
            return dict(zip(names, values, strict=True))
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in trained]
        parts = [values, *(gradient.flatten().to(values) for gradient in gradients)]
        values, *summed = self.accelerator.reduce(torch.cat(parts), "sum").split([len(part) for part in parts])
        for weight, gradient in zip(trained, summed, strict=True):
            weight.grad = gradient.view_as(weight).to(weight)
        return dict(zip(names, values, strict=True))


def _copy_gradients(trained: Sequence[nn.Parameter]) -> list[Tensor | None]:
    return [None if weight.grad is None else weight.grad.clone() for weight in trained]


def _set_gradients(trained: Sequence[nn.Parameter], gradients: Sequence[Tensor | None]) -> None:
    for weight, gradient in zip(trained, gradients, strict=True):
        weight.grad = gradient
