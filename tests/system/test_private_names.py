"""The private names of other libraries that we rely on still exist, and still do what we use them for."""

import argparse

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from transformers import GenerationConfig, LlamaConfig, Trainer, TrainingArguments
from trl import GRPOTrainer, SFTTrainer

from cyclecot.model import private as of_model
from cyclecot.trainer.system import private


@pytest.mark.parametrize(
    ("mixin", "parent"),
    [(private.OwnWrapping, Trainer), (private.Quiet, SFTTrainer), (private.OwnLogProbabilities, GRPOTrainer)],
)
def test_a_mixin_overrides_what_is_there(mixin, parent):
    overridden = [name for name in vars(mixin) if not name.startswith("__")]
    assert overridden and all(hasattr(parent, name) for name in overridden)


def test_the_trainers_helpers(tmp_path):
    args = TrainingArguments(tmp_path, use_cpu=True)
    assert private.takes_mapping(args, "lr_scheduler_kwargs") and not private.takes_mapping(args, "seed")
    assert args.n_gpu == 0
    args._n_gpu = 4
    private.use_one_gpu(args)
    assert args.n_gpu == 1
    assert [action.dest for action in private.actions_of(argparse.ArgumentParser())] == ["help"]
    module = torch.nn.Sequential(torch.nn.ReLU())
    assert (of_model.with_children(module, **{"0": torch.nn.Identity()})(x := torch.tensor(-1.0)), module(x)) == (-1, 0)


def test_the_models_helpers(tmp_path):
    config = LlamaConfig(attn_implementation="eager")
    with of_model.attention_set_to(config, "sdpa"):
        assert of_model.attention_of(config) == "sdpa"
    assert of_model.attention_of(config) == "eager"
    assert of_model.optional_file(str(tmp_path), "absent.json") is None
    assert str(of_model.execution_device(add_hook_to_module(torch.nn.Linear(1, 1), AlignDevicesHook("cpu")))) == "cpu"
    assert GenerationConfig.from_model_config(config)._from_model_config
