"""The assistant's states, computed once for each question and shared between runs through files."""

import hashlib
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ....model.backbones import check_fits, context_length, device_of
from ....model.checkpoint import subclasses
from ....model.prompts import shared_length
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...generation.probe import UnsupportedModelError, check_agreement, check_structure, probing
from .packing import Pack
from .prefixes import Prefixes
from .tensor_files import TensorFiles

ROWS_PER_FILE = 256
TOKENS_AT_ONCE = 1024
TRIAL = ("a", "1 + 2?")
FEW = 4  # questions, for which the trial would cost more than it saves


class AssistantStates:
    """Looks states up by the ids that the assistant reads, which hold its instruction and the question."""

    def __init__(self, model: CycleCoTForCausalLM, folder: Path | None, pack: bool = False) -> None:
        # A subclass's own states are not those that other runs keep under these names.
        is_ours = not any("assistant_states" in vars(kind) for kind in subclasses(type(model)))
        self.model, self.files = model, TensorFiles(model, "assistant", folder if is_ours else None)
        self._may_pack = pack and is_ours and not model.config.has_draft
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
        with torch.autocast(self.model.device.type, enabled=False):  # the same with mixed precision as without
            return self._in_batches(questions, self._start if len(questions) > FEW else None)

    @cached_property
    def _start(self) -> Prefixes | None:
        """What the assistant reads before every question, run once, if a trial shows that it can be."""
        if not self._may_pack:
            return None
        assistant, rows = self.model.assistant, [self._ids(question) for question in TRIAL]
        with suppress(UnsupportedModelError), probing():
            check_structure(assistant, context_length(assistant) or 0)
            start = Prefixes(assistant, rows[0][: shared_length(*rows)], 0, self.files)
            check_agreement("state", self._packed(TRIAL, start), self._plain(TRIAL), assistant.dtype)
            return start
        return None

    def _plain(self, questions: Sequence[str]) -> Tensor:
        return self.model.assistant_states(list(questions), self.model.config.num_thoughts)

    def _packed(self, questions: Sequence[str], start: Prefixes) -> Tensor:
        assistant, read = self.model.assistant, self.model.read_positions(self.model.config.num_thoughts)
        rows = [self._ids(question) for question in questions]
        check_fits(max(map(len, rows)), assistant, "assistant")
        shared = [tuple(row[: shared_length(start.shared, row[: read[0]])]) for row in rows]
        own = [row[len(prefix) :] for row, prefix in zip(rows, shared, strict=True)]
        ids = torch.tensor([token for row in own for token in row], device=device_of(assistant))
        output = Pack(assistant, list(map(len, own)), start(shared)).run(assistant.get_input_embeddings()(ids))
        return torch.stack([row[read] for row in output.last_hidden_state[0].split(list(map(len, own)))])

    def _in_batches(self, questions: Sequence[str], shared: Prefixes | None) -> Tensor:
        lengths = [len(self._ids(question)) for question in questions]
        order = sorted(range(len(questions)), key=lambda row: -lengths[row])
        parts, start = [], 0
        while start < len(order):
            rows = order[start : start + max(1, TOKENS_AT_ONCE // lengths[order[start]])]
            batch = [questions[row] for row in rows]
            parts.append(self._packed(batch, shared) if shared else self._plain(batch))
            start += len(rows)
        return torch.cat(parts).cpu()[torch.tensor(order).argsort()]
