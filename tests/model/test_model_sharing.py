"""Backbones that the caller has loaded, and backbones with other weights."""

import json
import shutil

import pytest
import torch
from training_tools import make_trainer, rows
from transformers import AutoModel, AutoModelForCausalLM, BitsAndBytesConfig

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import evaluate
from cyclecot.trainer.cli import main


def logits(model):
    return model(**model.tokenizer(["What is 3 + 4?"], return_tensors="pt")).logits


def state(model):
    parts = [
        (type(one), set(vars(one)), len(one._forward_hooks), len(one._forward_pre_hooks)) for one in model.modules()
    ]
    weights = [(weight.requires_grad, weight.grad, weight.sum().item()) for weight in model.parameters()]
    return parts, weights, model.config.to_dict(), model.config._attn_implementation, model.generation_config.to_dict()


@pytest.fixture
def pair(backbones):
    names = {"base": "llama", "assistant": "qwen2"}
    return {role: AutoModelForCausalLM.from_pretrained(backbones[name]) for role, name in names.items()}


def test_a_checkpoint_uses_loaded_models_and_leaves_them_as_they_are(checkpoint, pair):
    pair["assistant"](torch.tensor([[5]]), output_hidden_states=True)  # at the first such call, it hooks itself
    before, alone = list(map(state, pair.values())), CycleCoTForCausalLM.from_pretrained(checkpoint)
    for kind in (CycleCoTForCausalLM, AutoModel):
        model = kind.from_pretrained(checkpoint, trust_remote_code=True, **pair)
        assert model.base is pair["base"] and model.assistant is pair["assistant"]
        assert torch.equal(logits(model), logits(alone))
    evaluate(model, rows(3), max_new_tokens=2)
    assert list(map(state, pair.values())) == before


def test_training_and_using_one_task_never_changes_what_another_gives(checkpoint, pair, tmp_path):
    first = CycleCoTForCausalLM.from_pretrained(checkpoint, **pair)
    expected, config, template = logits(first), first.config.to_dict(), first.tokenizer.chat_template
    second = CycleCoTForCausalLM.from_backbones(
        *pair.values(), bottleneck_size=16, base_instruction="No.", num_thoughts=2
    )
    make_trainer(second, tmp_path, activation_checkpointing=True).train()
    for model in (second, first):
        evaluate(model, rows(3, 50), max_new_tokens=2, thoughts="none", base_instruction="Other.")
    assert second.base is first.base and torch.equal(logits(first), expected)
    assert (first.config.to_dict(), first.tokenizer.chat_template) == (config, template)
    second.save_pretrained(tmp_path / "out")
    assert torch.equal(logits(CycleCoTForCausalLM.from_pretrained(tmp_path / "out")), logits(second))


def test_what_cannot_be_shared_says_so(checkpoint, make_model, pair, tmp_path):
    (lora := make_model(assistant=None, method="lora")).save_pretrained(tmp_path)
    for folder, given, cause in (
        (tmp_path, {"base": pair["base"]}, "This task has an adapter on that base"),
        (checkpoint, {"base": lora.base}, "Another task has an adapter on that base"),
        (checkpoint, {"base": pair["base"], "dtype": "bfloat16"}, "used as it is"),
        (checkpoint, {"base": pair["base"].base_model}, "has no head"),
        (checkpoint, {"assistant": pair["assistant"].bfloat16()}, "reads its assistant in torch.float32"),
        (checkpoint, {"base": torch.nn.Linear(1, 1)}, "A backbone must be"),
    ):
        with pytest.raises(CycleCoTError, match=cause):
            CycleCoTForCausalLM.from_pretrained(folder, **given)


def copy_of(source, folder, dtype=torch.float32, tuned=None):
    """`tuned` names the weights that move by a few percent, as a merged LoRA moves them."""
    shutil.copytree(source, folder)
    model, generator = AutoModelForCausalLM.from_pretrained(source, dtype=dtype), torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if tuned and tuned in name:
            weight.data += 0.02 * weight.std() * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("role", "family"), [("base", "llama"), ("assistant", "qwen2")])
def test_other_weights_of_the_same_shape_are_refused_unless_one_insists(checkpoint, backbones, tmp_path, role, family):
    other = copy_of(backbones[family], tmp_path / "other", tuned="q_proj.weight")
    for given in ({f"{role}_model": other}, {role: AutoModelForCausalLM.from_pretrained(other)}):
        with pytest.raises(CycleCoTError, match=f"other weights than this checkpoint's {role}"):
            CycleCoTForCausalLM.from_pretrained(checkpoint, **given)
        CycleCoTForCausalLM.from_pretrained(checkpoint, allow_other_weights=True, **given).save_pretrained(tmp_path)
        assert CycleCoTForCausalLM.from_pretrained(tmp_path).config.to_dict()[f"{role}_model"] == other


def test_the_commands_refuse_them_too(checkpoint, backbones, tmp_path, capsys):
    other = ["--base_model", copy_of(backbones["llama"], tmp_path / "other", tuned="weight")]
    (tmp_path / "rows.csv").write_text("question\nWhy?\n")
    for name, *flags in (
        ["ask", "Why?", "--max_new_tokens", "2"],
        ["predict", "--dataset", f"{tmp_path}/rows.csv", "--output", f"{tmp_path}/out.csv", "--max_new_tokens", "2"],
        ["export", f"{tmp_path}/export"],
    ):
        assert main([name, str(checkpoint), *flags, *other]) == 2 and "other weights" in capsys.readouterr().err
        assert main([name, str(checkpoint), *flags, *other, "--allow_other_weights"]) == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_copy_in_another_precision_is_the_same_model(checkpoint, backbones, tmp_path, dtype):
    rounded = copy_of(backbones["llama"], tmp_path / "copy", dtype)
    CycleCoTForCausalLM.from_pretrained(checkpoint, base_model=rounded).save_pretrained(tmp_path)
    signatures = [json.loads((one / "config.json").read_bytes())["base_signature"] for one in (checkpoint, tmp_path)]
    assert signatures[0] == signatures[1] is not None


def test_a_quantised_base_is_told_by_its_embeddings(checkpoint, backbones, tmp_path):
    options = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    assert CycleCoTForCausalLM.from_pretrained(checkpoint, **options).base.is_quantized
    other = copy_of(backbones["llama"], tmp_path / "other", tuned="embed")
    with pytest.raises(CycleCoTError, match="other weights"):
        CycleCoTForCausalLM.from_pretrained(checkpoint, base_model=other, **options)
