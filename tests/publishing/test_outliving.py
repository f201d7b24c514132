"""What a published checkpoint meets later: new arguments, a busy Hub, a harness, and its base's licence."""

import re
import shutil

import pytest
import torch
from hub_fixtures import hub  # noqa: F401

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer.cli import main


def test_a_new_private_argument_is_passed_over(checkpoint):
    assert CycleCoTForCausalLM.from_pretrained(checkpoint, _of_tomorrow=1).config.num_thoughts == 4
    with pytest.raises(CycleCoTError, match="num_thought"):
        CycleCoTForCausalLM.from_pretrained(checkpoint, num_thought=1)


def test_a_cached_model_loads_while_the_hub_is_busy(hub, backbones, tmp_path):  # noqa: F811
    hub.add_repo("makers/base", backbones["llama"])
    CycleCoTForCausalLM.from_backbones("makers/base", "makers/base").save_pretrained(tmp_path / "out")
    commit = hub.add_repo("me/model", tmp_path / "out")
    CycleCoTForCausalLM.from_pretrained("me/model")
    hub.is_busy, hub.requests = True, []
    assert CycleCoTForCausalLM.from_pretrained("me/model").checkpoint_revision == commit
    assert CycleCoTForCausalLM.from_backbones("makers/base", "makers/base").config.base_revision
    assert main(["ask", "me/model", "Why?", "--max_new_tokens", "1"]) == 0
    assert all(
        re.fullmatch(r"/api/models/\w+/\w+(/revision/\w+)?", path) for _, path in hub.requests
    )  # none is retried
    with pytest.raises(CycleCoTError, match=r"not in the local cache.*429"):
        CycleCoTForCausalLM.from_pretrained("me/other")


def test_a_harness_finds_its_batch_size_with_a_whole_context_of_ones(make_model):
    model = make_model()
    ids = torch.ones(2, model.config.max_position_embeddings, dtype=torch.long)
    assert model(ids).logits.shape[:2] == ids.shape
    ids[:, 5] = 50
    with pytest.raises(CycleCoTError, match="reads at most"):
        model(ids)


@pytest.mark.parametrize("way", ["push", "an older folder", "push_to_hub"])
def test_a_push_carries_the_bases_licence_and_notice(hub, backbones, tmp_path, way):  # noqa: F811
    base = shutil.copytree(backbones["llama"], tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: llama3.1\n---\n")
    (base / "LICENSE.txt").write_text("The terms")
    (base / "USE_POLICY.md").write_text("The policy")
    hub.add_repo("makers/licensed", base)
    model = CycleCoTForCausalLM.from_backbones("makers/licensed", method="static_prompt")
    model.save_pretrained(tmp_path / "out")
    for path in tmp_path.glob("out/*-base*") if way == "an older folder" else ():
        path.unlink()
    if way == "push_to_hub":
        model.push_to_hub("me/model")
    else:
        assert main(["push", str(tmp_path / "out"), "--hub_model_id", "me/model"]) == 0
    files = hub.files("me/model")
    assert (files["LICENSE-base.txt"], files["USE_POLICY-base.md"]) == (b"The terms", b"The policy")
    assert b"Built with Llama. Llama 3.1 is licensed under the Llama 3.1 Community License" in files["NOTICE-base"]
