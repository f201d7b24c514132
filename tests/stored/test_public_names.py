"""A program that was written against a release keeps working: its names, arguments and flags are still there.

A flag may go only if the changelog names it.
"""

import argparse
import dataclasses
import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from cyclecot import CycleCoTConfig
from cyclecot.trainer import CycleCoTTrainingArguments
from cyclecot.trainer.cli import main

FLAGS = json.loads(Path(__file__).with_name("flags.json").read_bytes())  # as released, without transformers' own
CHANGELOG = "".join(path.read_text("utf-8") for path in Path(__file__).parents[2].glob("CHANGELOG.md"))
MODEL = "cyclecot:CycleCoTForCausalLM"
ARGUMENTS = {  # the first ones, in their order
    f"{MODEL}.from_backbones": "base assistant",
    f"{MODEL}.from_pretrained": "pretrained_model_name_or_path config",
    f"{MODEL}.save_pretrained": "save_directory is_main_process",
    f"{MODEL}.push_to_hub": "repo_id",
    f"{MODEL}.forward": "input_ids attention_mask labels position_ids num_thoughts logits_to_keep return_dict thoughts",
    f"{MODEL}.generate": "inputs generation_config num_thoughts thoughts",
    f"{MODEL}.think": "input_ids attention_mask num_thoughts",
    "cyclecot.trainer:CycleCoTTrainer": "model args train_dataset eval_dataset processing_class callbacks optimizers",
    "cyclecot.trainer:CycleCoTTrainer.train": "resume_from_checkpoint",
    "cyclecot.trainer:CycleCoTTrainer.evaluate": "eval_dataset",
    "cyclecot.trainer:CycleCoTTrainer.save_model": "output_dir",
    "cyclecot.trainer:CycleCoTTrainer.push_to_hub": "commit_message token revision",
    "cyclecot.trainer:CycleCoTClient": "model url served_model timeout",
    "cyclecot.trainer:CycleCoTClient.generate": "question max_new_tokens",
    "cyclecot.trainer:CycleCoTClient.stream": "question max_new_tokens temperature top_p seed",
    "cyclecot.trainer:CycleCoTClient.embed": "question",
    "cyclecot.trainer.data:to_example": "row",
    "cyclecot.trainer.evaluation:score_answer": "completion answer choices kind",
    "cyclecot.trainer.cli:main": "argv",
}
SETTINGS = {
    CycleCoTConfig: "method base_model base_revision assistant_model assistant_revision task_name num_thoughts "
    "base_instruction assistant_instruction slot_position slot_token_id slot_token placeholder_token_id "
    "states_position projector bottleneck_size initial_gain adapters lora_rank lora_alpha lambda_align lambda_cycle "
    "distance lm_reduction detach_align_target format_version",
    CycleCoTTrainingArguments: "max_length early_stopping_patience fast_path shard_base prefix_cache_gb cache_states "
    "cache_prefixes states_cache_dir",
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_function_takes_its_arguments(name):
    taken = [argument for argument in inspect.signature(pkgutil.resolve_name(name)).parameters if argument != "self"]
    assert taken[: len(ARGUMENTS[name].split())] == ARGUMENTS[name].split()


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_class_has_its_settings(kind):
    assert set(SETTINGS[kind].split()) <= {field.name for field in dataclasses.fields(kind)}


def test_the_metric_and_the_error_are_where_they_were():
    assert Path(pkgutil.resolve_name("cyclecot.trainer.evaluation:METRIC_PATH")).is_dir()
    assert issubclass(pkgutil.resolve_name("cyclecot:CycleCoTError"), ValueError)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_takes_its_flags(command, monkeypatch):
    known = set()
    monkeypatch.setattr(argparse.ArgumentParser, "print_help", lambda self: known.update(self._option_string_actions))
    with pytest.raises(SystemExit):
        main([command, "--help"])
    gone = set(FLAGS[command].split()) - known
    explained = {name.replace("-", "_") for name in re.findall(r"--([\w-]+)", CHANGELOG)}
    assert not {flag for flag in gone if re.sub(r"^--(no[-_])?", "", flag).replace("-", "_") not in explained}
