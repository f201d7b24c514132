"""The base's keys and values for the tokens before the slots. Only an adapter on the base can change them."""

import json
from collections.abc import Iterable, Sequence

import torch
from transformers import PreTrainedModel

from ....model.backbones import embed
from ....model.prompts import shared_length
from ...generation.packing import Pack, Past
from .tensor_files import TensorFiles

Prefix = tuple[int, ...]
TOKENS_AT_ONCE = 1024


class Prefixes:
    """Runs the start that all prompts share once, and keeps rows' own parts in the CPU's memory, up to a budget."""

    def __init__(self, base: PreTrainedModel, shared: Sequence[int], budget_bytes: float, files: TensorFiles) -> None:
        self.base, self.shared, self.budget_bytes, self.files = base, tuple(shared), budget_bytes, files
        self.used_bytes = 0
        self._kept: dict[Prefix, Past] = {}
        self._run_shared()
        self.bytes_per_token = self._shared.table[0].nbytes

    def _run_shared(self) -> None:
        ids = self.shared or [0]  # some token is run even where the prompts share none, to learn what a token costs
        self._shared = Pack(self.base, [len(ids)], [[]]).keys_and_values(embed(self.base, ids))
        self._starts: dict[int, Past] = {}

    def __call__(self, prefixes: Sequence[Prefix]) -> list[list[Past]]:
        """What stands before each row's slots: the shared start, then its own part."""
        missing = [prefix for prefix in dict.fromkeys(prefixes) if prefix not in self._kept and self._own(prefix)]
        computed = self._split(missing, self._compute(missing)) if missing else {}
        own = [self._kept.get(prefix) or computed.get(prefix) for prefix in prefixes]
        return [[self._start(prefix), *filter(None, [part])] for prefix, part in zip(prefixes, own, strict=True)]

    def plan(self, prefixes: Iterable[Prefix]) -> list[list[Prefix]]:
        """Groups of the first prefixes that are not yet kept and that fit in the budget."""
        groups: list[list[Prefix]] = []
        room, tokens, seen = self.budget_bytes - self.used_bytes, TOKENS_AT_ONCE, set()
        for prefix in prefixes:
            length = len(self._own(prefix))
            if prefix in self._kept or prefix in seen or not length:
                continue
            if (room := room - length * self.bytes_per_token) < 0:
                break
            if tokens >= TOKENS_AT_ONCE:
                groups.append([])
                tokens = 0
            groups[-1].append(prefix)
            seen.add(prefix)
            tokens += length
        return groups

    def keep(self, group: Sequence[Prefix]) -> None:
        key = json.dumps(["prefixes", self.shared, group]).encode()
        table = self.files.get(key, lambda: self._compute(group).cpu())
        self._kept |= self._split(group, table)
        self.used_bytes += table.nbytes

    def _start(self, prefix: Prefix) -> Past:
        length = shared_length(self.shared, prefix)
        return self._starts.setdefault(length, self._shared[:length])

    def _own(self, prefix: Prefix) -> Prefix:
        return prefix[len(self._start(prefix)) :]

    def _compute(self, prefixes: Sequence[Prefix]) -> torch.Tensor:
        """The table of their own parts, one after another."""
        rows = [self._own(prefix) for prefix in prefixes]
        pack = Pack(self.base, [len(row) for row in rows], [[self._start(prefix)] for prefix in prefixes])
        return pack.keys_and_values(embed(self.base, *rows)).table

    def _split(self, prefixes: Sequence[Prefix], table: torch.Tensor) -> dict[Prefix, Past]:
        parts = table.split([len(self._own(prefix)) for prefix in prefixes])
        return {prefix: Past(part, self._shared.shapes) for prefix, part in zip(prefixes, parts, strict=True)}


class AdaptedPrefixes(Prefixes):
    """Under an adapter they carry a gradient and change with every step, so only a batch's rows share them."""

    def __call__(self, prefixes: Sequence[Prefix]) -> list[list[Past]]:
        self._run_shared()
        return super().__call__(prefixes)

    def plan(self, prefixes: Iterable[Prefix]) -> list[list[Prefix]]:
        return []
