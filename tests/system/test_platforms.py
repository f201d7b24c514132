"""What differs on Windows and on a Mac."""

import pytest
import torch

from cyclecot.model.backbones import LoadOptions
from cyclecot.trainer.system import memory


@pytest.mark.parametrize(
    "words",
    [
        "DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.",
        "MPS backend out of memory (MPS allocated: 17.8 GB, other allocations: 0.3 GB, max allowed: 18.1 GB).",
    ],
)
def test_each_platforms_words_for_a_lack_of_memory(words):
    assert memory.is_out_of_memory(RuntimeError(words)) and not memory.is_out_of_memory(RuntimeError("shapes differ"))


def test_a_mac_keeps_16_bits(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert {LoadOptions.parse(given).chosen_dtype() for given in ({}, {"device_map": "mps"})} == {torch.bfloat16}
