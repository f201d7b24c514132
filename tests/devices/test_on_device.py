"""The fast paths and the commands on this machine's GPU, or else on its CPU. `make gpu-check` runs these."""

import pytest
import torch
from training_tools import rows

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer.cli import main
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.decoding import Request
from cyclecot.trainer.generation.fast_engine import generate_fast
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.generation.plain_engine import generate_plain
from cyclecot.trainer.training.fast_path import why_not_fast
from cyclecot.trainer.training.fast_path.states import AssistantStates

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
QUESTIONS = [row["question"] for row in rows(9)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("base", ["llama", "qwen2", "gemma2"])
def test_the_fast_path_gives_the_plain_loss_and_gradient(make_model, base, dtype):
    assert why_not_fast(make_model(base, dtype=dtype, device_map=str(DEVICE)), 256) is None


@pytest.mark.parametrize("settings", [{}, {"assistant_cue": "So"}, {"assistant": "gpt2"}, {"assistant": "gemma2"}])
def test_the_assistants_packed_states_are_its_plain_ones(make_model, settings):
    model = make_model(device_map=str(DEVICE), **settings)
    packed = AssistantStates(model, None, pack=True)
    torch.testing.assert_close(packed(QUESTIONS), model.assistant_states(QUESTIONS, 4).cpu(), atol=1e-4, rtol=1e-4)
    assert packed._start is not None


def test_the_engines_give_the_same_texts(make_model):
    reasoner = Reasoner(make_model(device_map=str(DEVICE)))
    requests, args = [Request(reasoner.encode(text, 6), 0) for text in QUESTIONS], GenerationArguments(6, 4)
    fast, plain = ({n: one.text for n, one in run(reasoner, requests, args)} for run in (generate_fast, generate_plain))
    assert fast == plain


@pytest.mark.parametrize("flags", [["--dtype", "bfloat16"], ["--method", "lora", "--device_map", "auto"]])
def test_a_run_trains_samples_and_saves(command, tmp_path, caplog, flags):
    assert main(["train", *command(tmp_path, "--max_train_samples", 8, "--num_samples", 2, *flags)]) == 0
    assert f"on {DEVICE.type}" in caplog.text and "cannot serve" not in caplog.text
    assert CycleCoTForCausalLM.from_pretrained(tmp_path).device.type == "cpu"
