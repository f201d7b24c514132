"""The commands on devices that CI does not have."""

import json
import subprocess
import sys

import pretend
import pytest
import torch


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(2),
        lambda x: x * x.to("mps:1"),
        lambda x: x[torch.tensor([0], device="mps:1")],
        lambda x: x.double(),
        lambda x: x[:1].numpy(),
    ],
)
def test_the_pretence_holds_torchs_rules(fault):
    with pretend.Pretend():
        x = torch.ones(2, device="mps") * torch.tensor(2.0)
        assert x[torch.tensor([0])].device.type == "mps" and x.cpu().double().numpy().sum() == 4
        with pytest.raises((RuntimeError, TypeError), match=r"same device|convert"):
            fault(x)


def test_the_commands_run_on_a_mac_and_over_two_devices(command, backbones, tmp_path):
    small = ["--max_train_samples", 6, "--max_eval_samples", 3, "--num_train_epochs", 1, "--bottleneck_size", 16]
    small += ["--assistant_model", backbones["llama"], "--optim", "adamw_torch"]
    out, short = str(tmp_path / "0"), ["--max_new_tokens", "2"]
    runs = [
        ["--controls", "swapped", "mean", "noise", "--check_rows", 2],
        ["--projector", "residual", "--fast_path", "false", "--metric_for_best_model", "accuracy"],
        *(["--method", method] for method in ("static_prompt", "coconut", "lora")),
        *(["--device_map", "auto", "--method", method] for method in ("cyclecot", "coconut", "lora")),
    ]
    commands = [["train", *command(tmp_path / str(number), *small, *run)] for number, run in enumerate(runs)]
    commands += [
        ["ask", out, "Why?", *short],
        ["predict", out, "--dataset", f"{out}/predictions.jsonl", "--output", f"{out}.csv", *short],
        ["inspect", out, "Why?", "--output", f"{out}.html", *short],
        ["export", out, f"{out}-static", "--static", "--max_eval_samples", "2", *short],
        ["export", str(tmp_path / "4"), f"{out}-merged", "--merge"],
    ]
    done = subprocess.run([sys.executable, pretend.__file__, json.dumps(commands)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stderr.count("on mps:0 in") == len(runs)
    assert not [line for line in done.stderr.splitlines() if "cannot serve" in line or "padded batches" in line]
