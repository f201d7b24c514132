"""Kernels from the Hub, and the attention that the fast paths use."""

from types import SimpleNamespace

import pytest
import torch
from transformers import PreTrainedModel

from cyclecot import CycleCoTForCausalLM
from cyclecot.model.private import attention_of, set_attention
from cyclecot.trainer.generation import packed_attention
from cyclecot.trainer.generation.probe import note_replaced_attention, without_cudnn
from cyclecot.trainer.training.fast_path import trial


@pytest.mark.parametrize("asked", [None, False, True])
def test_kernels_are_off_unless_asked_for_and_reach_both_backbones(checkpoint, monkeypatch, asked):
    seen = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda self, use, *args, **kwargs: seen.append(use))
    CycleCoTForCausalLM.from_pretrained(checkpoint, use_kernels=asked)
    assert seen == [bool(asked)] * 2


def test_training_takes_the_kernels_that_have_a_backward_pass(checkpoint):
    from kernels import Mode

    model = CycleCoTForCausalLM.from_pretrained(checkpoint, use_kernels=True)
    assert model.train().base.kernels_mode == Mode.TRAINING and not model.base.training
    assert model.eval().base.kernels_mode == Mode.INFERENCE


@pytest.mark.parametrize("has_backward", [True, False])
def test_a_kernel_with_a_wrong_gradient_is_turned_off(checkpoint, caplog, has_backward):
    model = CycleCoTForCausalLM.from_pretrained(checkpoint, use_kernels=True)
    for layer in model.base.model.layers:
        layer.mlp.register_forward_hook(
            lambda _, __, x: x.detach() if model.base.use_kernels and not has_backward else x
        )
    trial.check_kernels(model)
    assert model.base.use_kernels == has_backward and ("wrong gradient" in caplog.text) != has_backward


def test_the_trial_sees_a_wrong_gradient_under_the_right_loss(make_model):
    model = make_model()
    for layer in model.base.model.layers:
        layer.mlp.register_forward_hook(
            lambda _, __, x: x.detach() if attention_of(model.base.config) == packed_attention.ATTENTION else x
        )
    assert "another gradient" in trial.why_not_fast(model, 256)
    assert all(weight.grad is None for weight in model.parameters())


def test_packed_rows_avoid_cudnn_and_say_what_they_replace(make_model, caplog):
    with without_cudnn(SimpleNamespace(type="cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
    set_attention((base := make_model().base).config, "flash_attention_2")
    note_replaced_attention(base, "The fast path")
    assert "in place of flash_attention_2" in caplog.text
