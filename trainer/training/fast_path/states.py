"""The assistant's states, computed once for each conversation and shared between runs through files."""

import hashlib
from array import array
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ....model.assistants import Assistant, Encode
from ....model.backbones import device_of
from ....model.batches import PerRow, stacked
from ....model.conversations import Messages, as_messages
from ....model.sources import flat_name
from ...generation.thinking import packed_encoder
from .tensor_files import TensorFiles

ROWS_PER_FILE = 256
TOKENS_AT_ONCE = 1024
TRIAL = ("a", "1 + 2?")
FEW = 4  # conversations, for which the trial would cost more than it saves


class AssistantStates:
    """Looks states up by the ids that the assistant reads, which hold its instruction and the conversation."""

    def __init__(self, assistant: Assistant, folder: Path | None = None, pack: bool = False) -> None:
        is_ours = flat_name(type(assistant).__module__)  # a user's kind may change from one run to the next
        self.assistant, self._may_pack = assistant, pack
        self.files = TensorFiles(assistant.model, folder if is_ours else None)
        self._kept: dict[bytes, Tensor] = {}

    def __call__(self, conversations: Sequence[Messages]) -> PerRow:
        keys = list(map(self._key, conversations))
        if missing := {key: one for key, one in zip(keys, conversations, strict=True) if key not in self._kept}:
            self._kept |= zip(missing, self._compute(list(missing.values())), strict=True)
        return stacked([self._kept[key] for key in keys])

    def plan(self, conversations: Sequence[Messages]) -> list[list[Messages]]:
        """Those that are not yet kept, in groups of one file each."""
        by_key = {self._key(one): one for one in conversations}
        missing = [one for key, one in by_key.items() if key not in self._kept]
        return [missing[start : start + ROWS_PER_FILE] for start in range(0, len(missing), ROWS_PER_FILE)]

    def keep(self, group: Sequence[Messages]) -> None:
        keys = list(map(self._key, group))
        name = b"".join([type(self.assistant).__name__.encode(), *keys])
        table = (
            self.files.get(name, lambda: torch.stack(self._compute(group)))
            if self.files.folder
            else self._compute(group)
        )
        self._kept |= zip(keys, table, strict=True)

    def _count(self, messages: Messages) -> int:
        return self.assistant.num_slots(messages, self.assistant.config.num_thoughts)

    def _ids(self, messages: Messages) -> list[int]:
        return self.assistant.prepare(messages, self._count(messages))

    def _key(self, messages: Messages) -> bytes:
        return hashlib.sha256(array("q", [self._count(messages), *self._ids(messages)])).digest()[:16]

    @cached_property
    def _encode(self) -> Encode | None:
        rows = [self._ids(as_messages(question)) for question in TRIAL]
        return packed_encoder(self.assistant, rows, self.assistant.limit or 0) if self._may_pack else None

    @torch.no_grad()
    def _compute(self, conversations: Sequence[Messages]) -> list[Tensor]:
        """Longest first, in batches of like lengths."""
        lengths = [len(self._ids(messages)) for messages in conversations]
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        states: dict[int, Tensor] = {}
        with torch.autocast(
            device_of(self.assistant.model).type, enabled=False
        ):  # the same with mixed precision as without
            encode = self._encode if len(order) > FEW else None
            while waiting := order[len(states) :]:
                rows = waiting[: max(1, TOKENS_AT_ONCE // lengths[waiting[0]])]
                batch = [conversations[row] for row in rows]
                states |= zip(rows, self.assistant(batch, list(map(self._count, batch)), encode), strict=True)
        return [states[row].cpu() for row in range(len(order))]
