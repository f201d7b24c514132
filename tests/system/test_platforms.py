"""What differs on Windows and on a Mac."""

import os
import sys

import pytest
import torch

from cyclecot.model.backbones import LoadOptions
from cyclecot.trainer import cli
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


@pytest.mark.parametrize(
    ("folder", "is_first", "given", "wanted"),
    [(".", True, None, "1"), (".", True, "0", "0"), ("absent", True, None, None), (".", False, None, None)],
)
def test_a_command_asks_for_huge_pages_where_there_are_some(tmp_path, monkeypatch, folder, is_first, given, wanted):
    monkeypatch.setattr(cli, "HUGE_PAGES", tmp_path / folder)
    monkeypatch.setattr(os, "environ", {"THP_MEM_ALLOC_ENABLE": given} if given else {})
    if is_first:
        monkeypatch.delitem(sys.modules, "torch")
    assert cli.main(["nothing"]) == 2 and os.environ.get("THP_MEM_ALLOC_ENABLE") == wanted
