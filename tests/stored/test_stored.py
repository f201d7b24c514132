"""What users stored with a release opens in this one.

A released `format-N.zip` is never written again. Each holds a recipe, the checkpoint and results that `cyclecot train
--config recipe.yaml` made, and the logits that the model gave. The first also holds the two tiny backbones of all.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from stand_in_hub import StandInHub
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from cyclecot import CycleCoTForCausalLM
from cyclecot.configuration_cyclecot import FORMAT_VERSION
from cyclecot.trainer.cli import main


def read(name):
    return json.loads(Path(name).read_bytes())


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1), ids="format {}".format)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    shutil.rmtree(tmp_path / "out")
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    config = read("out/config.json")
    assert config["format_version"] == request.param
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        for role in ("base", "assistant"):
            hub.add_repo(config[f"{role}_model"], role, commit=config[f"{role}_revision"])
        yield


@pytest.mark.parametrize("code", ["ours", "its own", "exported"])
def test_the_checkpoint_gives_its_logits(code):
    kind, folder, expected = CycleCoTForCausalLM, "out", read("expected.json")
    if code == "its own":
        kind = get_class_from_dynamic_module("modeling_cyclecot.CycleCoTForCausalLM", folder)
        assert kind is not CycleCoTForCausalLM
    if code == "exported":
        folder = "exported"
        assert main(["export", "out", folder]) == 0
    logits = kind.from_pretrained(folder)(torch.tensor(expected["input_ids"])).logits[0, -1]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)


def test_the_recipe_trains_the_same_model():
    if "format_version" not in (recipe := Path("recipe.yaml").read_text()):  # the changelog's step
        Path("recipe.yaml").write_text(f"format_version: 1\n{recipe}")
    assert main(["train", "--config", "recipe.yaml", "--output_dir", "again"]) == 0
    before, now = (read(f"{folder}/run.json")["finished"]["training"] for folder in ("out", "again"))
    assert now["validation_loss"] == pytest.approx(before["validation_loss"], rel=1e-3)


def test_the_finished_run_and_its_results_are_taken_up_unchanged(capsys):
    before = {name: Path("out", name).read_bytes() for name in ("model.safetensors", "predictions.jsonl")}
    stored = read("out/results.json")
    assert main(["score", "out/predictions.jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == stored["accuracy"]
    assert main(["compare", "out/base", "out"]) == 0
    assert main(["train", "--config", "recipe.yaml", "--resume_from_checkpoint"]) == 0
    assert before == {name: Path("out", name).read_bytes() for name in before}
    assert stored.keys() <= read("out/results.json").keys()
