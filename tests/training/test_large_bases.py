"""Bases that do not fit: quantised, offloaded and sharded ones. And what a dry run says before any is loaded."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file
from training_tools import completions, launch, logged, make_trainer, weights

from cyclecot.model.backbones import Backbone
from cyclecot.trainer.cli import main

PLAIN_STEPS = {"optim": "sgd", "learning_rate": 0.1}


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_base_trains_and_its_results_say_so(command, tmp_path, capsys, bits):
    pytest.importorskip("bitsandbytes")
    assert main(["train", *command(tmp_path, f"--load_in_{bits}bit")]) == 0
    training = json.loads((tmp_path / "run.json").read_text())["finished"]["training"]
    assert training["validation_loss"] < training["validation_loss_before"]
    assert json.loads((tmp_path / "results.json").read_text())["model"]["quantization"] == f"{bits}-bit"
    assert f"| base_quantization | {bits}-bit |" in (tmp_path / "README.md").read_text()
    assert main(["ask", str(tmp_path), "Why?", "--max_new_tokens", "2", f"--load_in_{bits}bit"]) == 0


def test_the_fast_path_holds_on_a_4_bit_base(make_model, tmp_path, caplog):
    pytest.importorskip("bitsandbytes")
    from transformers import BitsAndBytesConfig

    def run(**settings):
        model = make_model(quantization_config=BitsAndBytesConfig(load_in_4bit=True), device_map="cpu")
        assert model.base.is_quantized and not getattr(model.assistant, "is_quantized", False)
        make_trainer(model, tmp_path, use_cpu=True, **PLAIN_STEPS, **settings).train()
        return weights(model)

    torch.testing.assert_close(run(), run(fast_path=False), rtol=0, atol=1e-5)
    assert "plain" not in caplog.text


def test_offloaded_backbones_give_the_same_update(make_model, tmp_path):
    spread = {"device_map": "auto", "max_memory": {"cpu": 120_000}, "offload_folder": tmp_path / "offload"}
    trainers = [make_trainer(make_model(**options), tmp_path, **PLAIN_STEPS) for options in ({}, spread)]
    for trainer in trainers:
        trainer.train()
    assert "disk" in trainers[1].model.base.hf_device_map.values()
    torch.testing.assert_close(*(weights(trainer.model) for trainer in trainers), rtol=0, atol=1e-6)
    assert logged(trainers[1], "eval_loss") == pytest.approx(logged(trainers[0], "eval_loss"))


@pytest.mark.parametrize(
    ("launcher", "more"),
    [("accelerate", []), ("torchrun", ["--shard_base", "--activation_checkpointing"])],
    ids=["whole", "sharded"],
)
def test_two_processes_give_the_results_of_one(command, tmp_path, launcher, more):
    # 17 rows leave a last batch of one row, of which the second process gets nothing.
    flags = "--max_train_samples", 17, "--optim", "sgd", "--learning_rate", 0.1, "--use_cpu"
    one, two = tmp_path / "one", tmp_path / "two"
    assert (
        launch(launcher, command(two, *flags, "--per_device_train_batch_size", 4, *more)).count("Validation loss") == 1
    )
    assert main(["train", *command(one, *flags)]) == 0
    weights = [load_file(folder / "model.safetensors") for folder in (one, two)]
    for part in weights:  # eigenvectors have no fixed sign, and rounding turns those of like size
        axes, shrinkage = (part.pop(f"forward_projector.whiten.{name}") for name in ("axes", "shrinkage"))
        part["whitening"] = axes * shrinkage @ axes.T
    torch.testing.assert_close(*weights, rtol=1e-5, atol=2e-6)
    summaries = [json.loads((folder / "run.json").read_text())["finished"]["training"] for folder in (one, two)]
    for name in ("updates", "validation_loss_before", "validation_loss"):
        assert summaries[0][name] == pytest.approx(summaries[1][name], rel=1e-5)
    assert completions(one) == completions(two)


def test_a_dry_run_shows_what_the_run_then_does_and_loads_no_weights(command, tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Backbone, "load")
        assert main(["train", *command(tmp_path / "out", "--dry_run", "--push_to_hub", "--num_thoughts", 3)]) == 0
    text = capsys.readouterr().out
    assert not (tmp_path / "out").exists()
    assert re.search(r"3 slots, no loss: +'(<\|reserved_1\|>){3}'", text) and "3 placeholders" in text
    assert re.search(r"labels: +'\d+ . \d+ = .*The answer is \d+\.<\|eot\|>'", text)
    assert "Rows of word_problems: 19 to train on, 5 to validate on." in text and "GB  the frozen models" in text
    assert main(["train", *command(tmp_path / "out", "--num_thoughts", 3)]) == 0
    updates = json.loads((tmp_path / "out" / "run.json").read_text())["finished"]["training"]["updates"]
    assert f"Optimizer steps: {updates} of 8 rows" in text
