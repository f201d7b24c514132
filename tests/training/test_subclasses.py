"""A user's subclass: its loss terms are logged, and its weights and source are saved."""

import json

import pytest
import torch
import training_tools
from training_tools import logged, make_trainer
from transformers import AutoModel

from cyclecot import CausalAssistant, CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import train
from cyclecot.trainer.cli import main

SCALE = 0.5
SECRET = "hf_of_the_script"


def halved(x):
    return SCALE * x


class WithWeights(CycleCoTForCausalLM):
    def __init__(self, config, **loading):
        super().__init__(config, **loading)
        self.extra = torch.nn.Linear(config.base_width, config.base_width)
        self.shift = torch.nn.Parameter(torch.zeros(()))
        self.head = self.base.get_output_embeddings()

    def new_projectors(self):
        forward, reverse = super().new_projectors()
        forward.register_forward_hook(lambda _, __, thoughts: thoughts + halved(self.extra(thoughts)) + self.shift)
        return forward, reverse


class Auxiliary(CycleCoTForCausalLM):
    def loss_terms(self, states, thoughts, slot_states):
        terms = super().loss_terms(states, thoughts, slot_states)
        return terms | {"mine": 3 * terms["align"]}


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Swapped(CycleCoTForCausalLM):
    def __init__(self, config, **loading):
        super().__init__(config, **loading)
        self.forward_projector.w1 = Doubled(config.assistant_width, 16, bias=False)


class Negated(CausalAssistant):
    def pool(self, hidden, count):
        return -super().pool(hidden, count)


class OtherStates(CycleCoTForCausalLM):
    assistant_class = Negated


class UsesAModule(CycleCoTForCausalLM):
    def think(self, *args, **kwargs):
        return training_tools.weights(self)


def build(kind, backbones):
    return kind.from_backbones(backbones["llama"], backbones["qwen2"], dtype="float32", bottleneck_size=16)


def thoughts(model):
    return model.think(**model.tokenizer(["Why?"], return_tensors="pt"))


@pytest.mark.parametrize("fast_path", [True, False])
def test_an_extra_term_reaches_the_loss_the_log_and_the_card(backbones, tmp_path, fast_path):
    name, like, factor = "mine", "align", 3
    trainer = make_trainer(build(Auxiliary, backbones), tmp_path, fast_path=fast_path, logging_steps=1)
    trainer.train()
    for prefix in ("", "eval_"):
        term = {key: logged(trainer, prefix + key)[-1] for key in ("loss", "lm", "align", "cycle", name)}
        assert term[name] == pytest.approx(factor * term[like], rel=1e-4)
        assert term["loss"] == pytest.approx(
            term["lm"] + 0.15 * term["align"] + 0.08 * term["cycle"] + term[name], 1e-4
        )
    trainer.create_model_card()
    assert f"| validation_{name} |" in (tmp_path / "README.md").read_text()
    assert torch.equal(thoughts(CycleCoTForCausalLM.from_pretrained(tmp_path)), thoughts(trainer.model))


def test_a_subclasss_weights_and_code_are_saved(backbones, tmp_path, capsys):
    trainer = make_trainer(model := build(WithWeights, backbones), out := tmp_path / "out")
    trainer.train()
    trainer.save_model()
    assert model.shift != 0
    assert (
        SECRET not in (out / "custom_cyclecot.py").read_text()
        and b'"head.' not in (out / "model.safetensors").read_bytes()
    )
    remote = AutoModel.from_pretrained(out, trust_remote_code=True)
    remote.save_pretrained(tmp_path / "again")
    assert main(["export", str(tmp_path / "again"), str(tmp_path / "export"), "--trust_remote_code"]) == 0
    for loaded in (
        remote,
        WithWeights.from_pretrained(out),
        AutoModel.from_pretrained(tmp_path / "export", trust_remote_code=True),
    ):
        assert torch.equal(thoughts(loaded), thoughts(model))
    with pytest.raises(CycleCoTError, match="is a WithWeights, with code of its own"):
        CycleCoTForCausalLM.from_pretrained(out)
    assert main(["ask", str(out), "Why?"]) == 2 and "--trust_remote_code" in capsys.readouterr().err


def test_a_class_without_source_still_keeps_its_weights(backbones, tmp_path):
    model = build(kind := type("Unwritten", (WithWeights,), {}), backbones)
    with pytest.warns(UserWarning, match="lack the code of Unwritten"):
        model.save_pretrained(tmp_path)
    assert torch.equal(kind.from_pretrained(tmp_path).extra.weight, model.extra.weight)
    with pytest.raises(CycleCoTError, match="Load it with that class"):
        CycleCoTForCausalLM.from_pretrained(tmp_path)


def test_an_earlier_checkpoint_that_lost_a_subclasss_weights_still_opens(make_model, tmp_path):
    make_model(projector="residual").save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 1}))
    with pytest.warns(UserWarning, match="keeps its starting value"):
        WithWeights.from_pretrained(tmp_path)


def test_a_replaced_layer_is_not_loaded_as_ours(backbones, tmp_path):
    build(Swapped, backbones).save_pretrained(tmp_path)
    with pytest.raises(CycleCoTError, match="is a Swapped"):
        CycleCoTForCausalLM.from_pretrained(tmp_path)


def test_other_states_share_no_cache_with_ours(backbones, tmp_path):
    models = [build(kind, backbones) for kind in (CycleCoTForCausalLM, OtherStates)]
    for model in models:
        make_trainer(model, tmp_path / "out", max_steps=1, states_cache_dir=str(tmp_path / "cache")).train()
    torch.testing.assert_close(models[0].forward_projector.whiten.mean, -models[1].forward_projector.whiten.mean)


def test_a_class_whose_code_cannot_travel_is_refused_before_training_for_the_hub(tmp_path):
    with pytest.raises(CycleCoTError, match="Write `from training_tools import"):
        train(model_class=UsesAModule, push_to_hub=True, output_dir=tmp_path)


@pytest.mark.parametrize("name", ["auxiliary_losses", "combine_losses", "assistant_states"])
def test_an_override_that_nothing_calls_is_refused(backbones, tmp_path, name):
    kind = type("Older", (CycleCoTForCausalLM,), {name: lambda *_: None})
    with pytest.raises(CycleCoTError, match=name):
        make_trainer(build(kind, backbones), tmp_path)
