"""Each kind of checkpoint from the release of format 3 computes what it did then, on a question and on two chats."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from cyclecot.trainer.generation.loading import LoadArguments, load_reasoner

KINDS = "anchored cue residual softcot adapted draft static_prompt coconut lora joined_system subclass"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    shutil.unpack_archive(Path(__file__).with_name("kinds.tar.xz"), folder)
    return folder


@pytest.mark.parametrize("kind", KINDS.split())
def test_it_gives_its_logits_also_once_saved_again(kind, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    expected = json.loads(Path("expected.json").read_bytes())
    for folder in (kind, str(tmp_path)):
        model = load_reasoner(folder, LoadArguments(device_map="cpu", trust_remote_code=True)).model
        for chat, logits in zip(expected["chats"], expected["logits"][kind], strict=True):
            inputs = model.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            for given in ({}, {"conversations": [chat]}):
                found = model(**inputs, **given).logits[0, -1, : len(logits)]
                torch.testing.assert_close(found, torch.tensor(logits), atol=1e-4, rtol=0)
        model.save_pretrained(tmp_path)
