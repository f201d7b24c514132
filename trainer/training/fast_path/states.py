"""The assistant's states, computed once for each question and shared between runs through files."""

import hashlib
from array import array
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ....checkpoint_cyclecot import subclasses
from ....modeling_cyclecot import CycleCoTForCausalLM
from .tensor_files import TensorFiles

ROWS_PER_FILE = 256
TOKENS_AT_ONCE = 1024


class AssistantStates:
    """Looks states up by the ids that the assistant reads, which hold its instruction and the question."""

    def __init__(self, model: CycleCoTForCausalLM, folder: Path | None) -> None:
        if any("assistant_states" in vars(kind) for kind in subclasses(type(model))):
            folder = None  # its states are not those that other runs keep under these names
        self.model, self.files = model, TensorFiles(model, "assistant", folder)
        self._kept: dict[bytes, tuple[Tensor, int]] = {}

    def __call__(self, questions: Sequence[str]) -> Tensor:
        """The assistant's states, (batch, thoughts, its width)."""
        keys = [self._key(question) for question in questions]
        if missing := {key: question for key, question in zip(keys, questions, strict=True) if key not in self._kept}:
            states = self._compute(list(missing.values()))
            self._kept |= {key: (states, row) for row, key in enumerate(missing)}
        return torch.stack([states[row] for states, row in map(self._kept.__getitem__, keys)])

    def plan(self, questions: Sequence[str]) -> list[list[str]]:
        """The questions that are not yet kept, in groups of one file each."""
        missing = [question for question in dict.fromkeys(questions) if self._key(question) not in self._kept]
        return [missing[start : start + ROWS_PER_FILE] for start in range(0, len(missing), ROWS_PER_FILE)]

    def keep(self, group: Sequence[str]) -> None:
        keys = [self._key(question) for question in group]
        states = self.files.get(b"".join(keys), lambda: self._compute(group))
        self._kept |= {key: (states, row) for row, key in enumerate(keys)}

    def _ids(self, question: str) -> list[int]:
        return self.model.assistant_ids(question, self.model.config.num_thoughts)

    def _key(self, question: str) -> bytes:
        return hashlib.sha256(array("q", [self.model.config.num_thoughts, *self._ids(question)])).digest()[:16]

    @torch.no_grad()
    def _compute(self, questions: Sequence[str]) -> Tensor:
        """Longest first, in batches of like lengths."""
        lengths = [len(self._ids(question)) for question in questions]
        order = sorted(range(len(questions)), key=lambda row: -lengths[row])
        parts, start = [], 0
        while start < len(order):
            rows = order[start : start + max(1, TOKENS_AT_ONCE // lengths[order[start]])]
            with torch.autocast(self.model.device.type, enabled=False):  # the same with mixed precision as without
                parts.append(self.model.assistant_states([questions[r] for r in rows], self.model.config.num_thoughts))
            start += len(rows)
        return torch.cat(parts).cpu()[torch.tensor(order).argsort()]
