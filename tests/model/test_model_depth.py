"""Thoughts at every layer, against a base whose layers are called by hand."""

import threading

import pytest
import torch
from training_tools import make_trainer, rows
from transformers import AutoModelForCausalLM

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.model.depth import PACE, added_at_layers, later_layers
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.engines import Request, generate_fast, generate_plain
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.training.encoding import as_examples, collate, encode_examples, size_of
from cyclecot.trainer.training.fast_path import FastPath

QUESTIONS = ["What is 1 + 2?", "Tom has 12 apples and gives away 5. How many are left?"]


@pytest.fixture(params=["llama", "gemma2", "gpt2"])
def model(make_model, request):
    model = make_model(request.param, thought_layers="all")
    torch.nn.init.normal_(model.layer_thoughts.weight, std=0.3)
    return model


def inputs_of(model, questions=QUESTIONS):
    chats = [[{"role": "user", "content": question}] for question in questions]
    options = {"add_generation_prompt": True, "padding": True, "tokenizer_kwargs": {"padding_side": "left"}}
    return model.tokenizer.apply_chat_template(chats, return_tensors="pt", **options)


def test_a_vector_is_added_at_each_slot_before_each_later_layer_and_nowhere_else(model):
    inputs, entering = inputs_of(model, QUESTIONS[:1]), []
    (layer,), forward = later_layers(model.base), later_layers(model.base)[0].forward
    layer.forward = lambda states, *args, **kwargs: forward(entering.append(states) or states, *args, **kwargs)
    model(**inputs)
    deep, model.layer_thoughts = model.layer_thoughts, None
    model(**inputs)
    added, slots = (entering[0] - entering[1])[0], list(model.prompts.place(inputs["input_ids"][0].tolist(), 4).slots)
    torch.testing.assert_close(added[slots], PACE * deep.sizes[0] * deep.weight[:, 0], atol=1e-4, rtol=1e-4)
    assert int(added.any(-1).sum()) == 4


def test_the_fast_path_has_the_plain_loss_and_gradient_also_with_checkpointing(model):
    batch = collate(encode_examples(model, as_examples(rows(4)), 1024, "training"))
    fast = model.named_losses(*FastPath(model)(**batch), size_of([batch]))["loss"]
    gradient = torch.autograd.grad(fast, model.layer_thoughts.weight)[0]
    model.activation_checkpointing_enable()
    plain = model(**batch).loss
    torch.testing.assert_close(fast, plain)
    expected = torch.autograd.grad(plain, model.layer_thoughts.weight)[0]
    assert expected.norm() > 0 and (gradient - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    "options", [{}, {"use_cache": False}, {"num_beams": 2}, {"cache_implementation": "static"}], ids=str
)
def test_generate_continues_as_forward_predicts(model, options):
    inputs = inputs_of(model)
    output = model.generate(**inputs, max_new_tokens=3, return_dict_in_generate=True, output_logits=True, **options)
    expected = model(**inputs).logits[:, -1]
    torch.testing.assert_close(output.logits[0][:: options.get("num_beams", 1)], expected, atol=1e-4, rtol=1e-4)
    if "num_beams" not in options:
        mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 2), value=1)
        expected = model(output.sequences[:, :-1], mask).logits[:, -1]
        torch.testing.assert_close(output.logits[2], expected, atol=1e-4, rtol=1e-4)


def test_both_engines_agree_and_the_vectors_matter(make_model):
    model = make_model(thought_layers="all")
    torch.nn.init.normal_(model.layer_thoughts.weight)
    reasoner, args = Reasoner(model), GenerationArguments(max_new_tokens=8, batch_size=3)
    requests = [Request(reasoner.encode(question, 8), 0) for question in QUESTIONS * 2]

    def texts(engine):
        return {index: one.text for index, one in engine(reasoner, requests, args)}

    deep = texts(generate_fast)
    assert deep == texts(generate_plain)
    torch.nn.init.zeros_(model.layer_thoughts.weight)
    assert deep != texts(generate_fast)


def test_a_shared_base_is_untouched_in_other_threads_and_afterwards(backbones):
    base, ids = AutoModelForCausalLM.from_pretrained(backbones["qwen2"]), torch.tensor([[7, 8, 9]])
    before, seen = base(ids).logits, []
    with added_at_layers(base, torch.tensor([0]), torch.ones(1, 1, 48)):
        assert not torch.equal(base(ids).logits, before)
        other = threading.Thread(target=lambda: seen.append(base(ids).logits))
        other.start()
        other.join()
    assert torch.equal(seen[0], before) and torch.equal(base(ids).logits, before)


def test_a_static_prompt_learns_them_and_a_checkpoint_keeps_them(make_model, tmp_path):
    model = make_model(assistant=None, method="static_prompt", thought_layers="all")
    make_trainer(model, tmp_path, save_strategy="no").train()
    assert model.layer_thoughts.weight.any()
    model.save_pretrained(tmp_path / "saved")
    loaded, inputs = CycleCoTForCausalLM.from_pretrained(tmp_path / "saved"), inputs_of(model)
    torch.testing.assert_close(loaded(**inputs).logits, model.cpu().eval()(**inputs).logits)


def test_a_method_without_slots_of_its_own_refuses_them(make_model):
    with pytest.raises(CycleCoTError, match="has thought_layers 'input', not 'all'"):
        make_model(assistant=None, method="coconut", thought_layers="all")
