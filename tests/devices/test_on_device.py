"""The fast paths and the commands on this machine's GPU, or else on its CPU. `make gpu-check` runs these."""

from unittest import mock

import pytest
import torch
from training_tools import rows

from cyclecot import CycleCoTForCausalLM
from cyclecot.model.conversations import as_messages
from cyclecot.trainer.cli import main
from cyclecot.trainer.generation import row_model
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.cuda_graph import captured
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
    packed = AssistantStates(model.assistant_module, pack=True)
    torch.testing.assert_close(
        packed(list(map(as_messages, QUESTIONS))), model.assistant_states(QUESTIONS, 4).cpu(), atol=1e-4, rtol=1e-4
    )
    assert packed._encode is not None


def assert_same_texts(model, temperature=0.0):
    """Rows end at different times, and the cache grows on the way."""
    reasoner, args = Reasoner(model), GenerationArguments(40, 4, temperature)
    model.generation_config.eos_token_id = list(range(10, 380, 37))
    requests = [Request(reasoner.encode(text, 40), seed) for seed, text in enumerate(QUESTIONS)]
    with mock.patch.object(row_model, "GROWTH", 1):
        fast, plain = (dict(run(reasoner, requests, args)) for run in (generate_fast, generate_plain))
    assert {n: one.text for n, one in fast.items()} == {n: one.text for n, one in plain.items()}


@pytest.fixture
def graphs(monkeypatch):
    """Whether each recording of a CUDA graph succeeded."""
    made = []

    def note(*arguments):
        made.append((graph := captured(*arguments)) is not None)
        return graph

    monkeypatch.setattr(row_model, "captured", note)
    return made


@pytest.mark.parametrize(("base", "temperature"), [("llama", 0.0), ("qwen2", 1.0), ("gemma2", 1.0), ("gpt2", 0.0)])
def test_the_engines_give_the_same_texts(make_model, graphs, base, temperature):
    assert_same_texts(make_model(base, device_map=str(DEVICE)), temperature)
    assert set(graphs) == ({True} if DEVICE.type == "cuda" else set())


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_base_that_reads_a_value_back_is_not_replayed(make_model, graphs):
    model = make_model(device_map=str(DEVICE))
    model.base.model.layers[0].mlp.register_forward_hook(lambda _, args, out: out * bool(out.isfinite().all()))
    assert_same_texts(model)
    assert graphs == [False]


@pytest.mark.parametrize("flags", [["--dtype", "bfloat16"], ["--method", "lora", "--device_map", "auto"]])
def test_a_run_trains_samples_and_saves(command, tmp_path, caplog, flags):
    assert main(["train", *command(tmp_path, "--max_train_samples", 8, "--num_samples", 2, *flags)]) == 0
    assert f"on {DEVICE.type}" in caplog.text and "cannot serve" not in caplog.text
    assert CycleCoTForCausalLM.from_pretrained(tmp_path).device.type == "cpu"
