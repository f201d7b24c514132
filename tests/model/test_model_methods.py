"""The baselines' models, adapters, and thoughts that a caller gives."""

import copy
import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from plain_method import QUESTIONS, backbone, chat, close

from cyclecot import CycleCoTError, CycleCoTForCausalLM

KINDS = {
    "softcot": {"method": "softcot"},
    "static": {"method": "static_prompt"},
    "coconut": {"method": "coconut"},
    "lora": {"method": "lora"},
    "adapted": {"adapters": "both"},
}
GREEDY = {"max_new_tokens": 5, "do_sample": False}


@pytest.fixture
def make(make_model):
    def make(base="llama", **settings):
        alone = settings.get("method") in ("static_prompt", "coconut", "lora")
        model = make_model(base, None if alone else settings.pop("assistant", "qwen2"), lora_rank=3, **settings)
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # it starts at zero, where an adapter would show nothing
                torch.nn.init.normal_(weight, std=0.02)
        return model

    return make


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_saves_what_it_trains_and_loads_the_same(make, tmp_path, kind):
    model = make(**KINDS[kind])
    model.save_pretrained(tmp_path)
    loaded, inputs = CycleCoTForCausalLM.from_pretrained(tmp_path), chat(model.tokenizer, *QUESTIONS)
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)
    parts = {name.partition(".")[0] for name, weight in loaded.named_parameters() if weight.requires_grad}
    expected = {
        "softcot": {"forward_projector"},
        "static": {"static_thoughts"},
        "adapted": {"forward_projector", "reverse_projector", "base_adapter", "assistant_adapter"},
    }
    assert parts == expected.get(kind, {"base_adapter"})


def test_the_first_files_of_format_1_load(make_model, tmp_path):
    model = make_model(projector="residual")
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["format_version"] = 1
    for name in ("method", "adapters", "lora_rank", "lora_alpha", "num_static_thoughts", "projector", "initial_gain"):
        del config[name]
    (tmp_path / "config.json").write_text(json.dumps(config))
    inputs = chat(model.tokenizer, *QUESTIONS)
    assert torch.equal(CycleCoTForCausalLM.from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_of_a_batch_generates_what_it_does_alone(make, kind):
    model = make(**KINDS[kind])
    inputs = chat(model.tokenizer, *QUESTIONS)
    together = model.generate(**inputs, **GREEDY)[:, inputs["input_ids"].shape[1] :]
    for row, question in zip(together, QUESTIONS, strict=True):
        ids = chat(model.tokenizer, question)["input_ids"]
        new = model.generate(ids, **GREEDY)[0, ids.shape[1] :]
        assert torch.equal(row[: len(new)], new)
        assert model(ids).logits[0, -1].argmax() == new[0]


def test_softcot_is_one_linear_layer_and_lm_alone(make):
    model = make(method="softcot")
    inputs = chat(model.tokenizer, *QUESTIONS)
    output = model(**inputs, labels=inputs["input_ids"])
    assert isinstance(model.forward_projector, torch.nn.Linear) and model.reverse_projector is None
    assert output.loss == output.lm_loss > 0


def test_a_small_static_prompt_is_the_same_for_every_question_and_starts_as_embeddings(make, tmp_path):
    model = make(method="static_prompt", initial_gain="embedding")
    thoughts = model.think(**chat(model.tokenizer, *QUESTIONS))
    assert model.assistant is None and all(torch.equal(row, thoughts[0]) for row in thoughts)
    assert all((model.get_input_embeddings().weight == vector).all(1).any() for vector in thoughts[0])
    model.save_pretrained(tmp_path)
    fewer = CycleCoTForCausalLM.from_pretrained(tmp_path, num_thoughts=2)
    assert torch.equal(fewer.think(**chat(fewer.tokenizer, "Why?"))[0], thoughts[0, :2])
    with pytest.raises(CycleCoTError, match="has 4 vectors"):
        model.think(**chat(model.tokenizer, "Why?"), num_thoughts=5)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_coconut_feeds_its_last_state_back_and_the_gradient_follows(make, family):
    model = make(family, method="coconut", num_thoughts=3)
    weights = list(model.base_adapter.parameters())

    def by_hand(question):
        ids = chat(model.tokenizer, question)["input_ids"]
        assert ids[0, -3:].tolist() == [model.config.slot_token_id] * 3
        read = model.get_input_embeddings()(ids[:, :-3])
        for _ in range(3):
            last = model.base(inputs_embeds=read, output_hidden_states=True).hidden_states[-1][:, -1:]
            read = torch.cat([read, last], dim=1)
        return model.base(inputs_embeds=read).logits[0, -1]

    expected = torch.stack([by_hand(question) for question in QUESTIONS])
    logits = model(**chat(model.tokenizer, *QUESTIONS)).logits[:, -1]
    close(logits, expected)
    ours, theirs = (torch.autograd.grad(side[:, 0].sum(), weights) for side in (logits, expected))
    close(ours, theirs, 2e-3)


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
def test_an_adapter_computes_what_peft_does(make, family):
    model = make(family, method="lora", lora_alpha=5)
    bare = backbone(model.config.base_model)[0]
    lora = LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", fan_in_fan_out=family == "gpt2")
    reference = get_peft_model(copy.deepcopy(bare), lora).eval()
    theirs = {name: weight for name, weight in reference.named_parameters() if "lora_" in name}
    for name, weight in model.base_adapter.named_parameters():
        theirs.pop(
            f"base_model.model.{name.replace('-', '.').replace('.weight', '.default.weight')}"
        ).data = weight.data
    assert not theirs

    ids = chat(model.tokenizer, QUESTIONS[0])["input_ids"]
    close(model(ids).logits, reference(ids).logits)
    assert not torch.allclose(model(ids).logits, bare(ids).logits, atol=1e-2)
    with model.base_adapter.disabled():
        close(model(ids).logits, bare(ids).logits)


def test_an_adapter_on_the_assistant_leaves_the_same_model_as_the_base_alone(make):
    model = make(assistant="llama", adapters="assistant")
    ids = chat(model.tokenizer, QUESTIONS[0])["input_ids"]
    close(model.base(ids).logits, backbone(model.config.base_model)[0](ids).logits)
    assert not torch.allclose(model.assistant(ids).logits, model.base(ids).logits, atol=1e-2)


def test_generate_takes_thoughts_in_place_of_its_own(make):
    model = make()
    inputs, options = (
        chat(model.tokenizer, *QUESTIONS),
        GREEDY | {"return_dict_in_generate": True, "output_logits": True},
    )
    thoughts, own = model.think(**inputs), model.generate(**inputs, **options).logits[0]
    close(model.generate(**inputs, thoughts=thoughts, **options).logits[0], own)
    assert not torch.allclose(model.generate(**inputs, thoughts=-thoughts, **options).logits[0], own, atol=1e-2)
    fewer = model.generate(**inputs, num_thoughts=2, **options).logits[0]
    close(model.generate(**inputs, thoughts=thoughts[:, :2], **options).logits[0], fewer)
    for wrong in (thoughts[0], thoughts[:1], thoughts[..., 1:], "own"):
        with pytest.raises(CycleCoTError, match=r"shape \(3, N, 32\)"):
            model.generate(**inputs, thoughts=wrong, **GREEDY)


@pytest.mark.parametrize(
    ("assistant", "settings", "message"),
    [
        ("qwen2", {"method": "dreaming"}, "method must be one of"),
        ("qwen2", {"method": "softcot", "lambda_cycle": 0.1}, "softcot has lambda_cycle 0.0"),
        ("qwen2", {"method": "static_prompt"}, "static_prompt has no assistant_model"),
        (None, {"method": "static_prompt", "adapters": "both"}, "no assistant to adapt"),
        (None, {"method": "lora", "num_thoughts": 2}, "lora has num_thoughts 0"),
        (None, {}, "Name both backbones"),
        ("qwen2", {"adapters": "head"}, "adapters must be one of"),
        ("qwen2", {"lora_rank": 0}, "lora_rank must be"),
    ],
)
def test_settings_that_contradict_the_method_are_refused(make_model, assistant, settings, message):
    with pytest.raises(CycleCoTError, match=message):
        make_model("llama", assistant, **settings)
