"""`forward` and `think`."""

import model_fixtures
import pytest
import tiny
import torch
from plain_method import FRAMES, PAIRS, QUESTIONS, Plain, batch, chat, close, user
from transformers import DynamicCache

from cyclecot import CycleCoTError

each_pair, one_pair, calls = model_fixtures.each_pair, model_fixtures.one_pair, model_fixtures.calls
QUESTION = QUESTIONS[0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_row_of_a_padded_batch_gets_its_own_logits_and_thoughts(each_pair, side):
    model, plain = each_pair
    inputs = batch([plain.prompt(question)[0] for question in QUESTIONS], side)
    logits, thoughts = model(**inputs).logits, model.think(**inputs)
    for row, question in enumerate(QUESTIONS):
        close(logits[row, inputs["attention_mask"][row].bool()], plain.logits(question))
        close(thoughts[row], plain.thoughts(question))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_the_mask_may_have_any_type(each_pair, dtype):
    model, plain = each_pair
    inputs = chat(model.tokenizer, *QUESTIONS)
    close(model(inputs["input_ids"], inputs["attention_mask"].to(dtype)).logits[2, -1], plain.logits(QUESTIONS[2])[-1])


def test_an_empty_string_is_an_empty_question(one_pair):
    model, plain = one_pair
    close(model(**model.tokenizer("", return_tensors="pt")).logits[0, -1], plain.logits("")[-1])


def test_the_assistant_never_sees_the_continuation(each_pair):
    model, plain = each_pair
    continuation = plain.encode(f"12 - 5 = 7{plain.tail}{plain.head}What is 1 + 1?{plain.tail}")
    ids = torch.tensor([plain.prompt(QUESTION)[0] + continuation])
    close(model(ids).logits[0], plain.logits(QUESTION, continuation))


def test_a_slot_token_in_the_reply_stays_a_token(each_pair):
    model, plain = each_pair
    slots = [model.config.slot_token_id] * 4
    for continuation in (slots, plain.encode("7") + slots + plain.encode(plain.tail), slots[:1]):
        ids = torch.tensor([plain.prompt(QUESTION)[0] + continuation])
        close(model(ids).logits[0], plain.logits(QUESTION, continuation))


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_slots_at_the_start_of_the_reply(make_model, pair):
    model = make_model(*pair, slot_position="answer")
    plain = Plain(model)
    assert chat(model.tokenizer, QUESTION)["input_ids"][0].tolist() == plain.prompt(QUESTION)[0]
    for continuation in (plain.encode("12 - 5"), [model.config.slot_token_id, 50]):
        ids = torch.tensor([plain.prompt(QUESTION)[0] + continuation])
        close(model(ids).logits[0], plain.logits(QUESTION, continuation))
    close(model(**model.tokenizer(QUESTION, return_tensors="pt")).logits[0, -1], plain.logits(QUESTION)[-1])


def test_a_prompt_without_slots_gets_one_row_for_each_given_position(each_pair):
    model, plain = each_pair
    continuation = plain.encode(" The answer is 7.")
    rows = [plain.encode(plain.head + question + plain.tail) + continuation for question in QUESTIONS]
    inputs = batch(rows, "right")
    output = model(**inputs, output_hidden_states=True)
    assert {x.shape[:2] for x in (output.logits, *output.hidden_states)} == {inputs["input_ids"].shape}
    kept = len(continuation) + 1
    for logits, row, question in zip(output.logits, rows, QUESTIONS, strict=True):
        close(logits[: len(row)][-kept:], plain.logits(question, continuation)[-kept:])


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "There are 96 children."}]])
def test_a_conversation_has_one_set_of_slots_and_thoughts_about_all_of_it(each_pair, system):
    model, plain = each_pair
    turns = [*system, user(QUESTIONS[1]), {"role": "assistant", "content": "34"}, user(QUESTION)]
    opening = "".join(f"{message['content']}\n\n" for message in system)
    expected = plain.thoughts(f"{opening}{QUESTIONS[1]}\n\nAssistant: 34\n\nUser: {QUESTION}")
    ids = chat(model.tokenizer, turns)["input_ids"]
    (slots,) = (ids[0] == model.config.slot_token_id).nonzero(as_tuple=True)
    assert ids[0, slots[0] :].tolist() == [model.config.slot_token_id] * 4 + plain.encode(plain.tail)
    for given in (None, [turns], [[*turns, {"role": "assistant", "content": "The reply."}]]):
        close(model(ids, conversations=given).logits[0], plain.run(ids[0].tolist(), slots[0], expected))
    close(model.think(**chat(model.tokenizer, [*system, user(QUESTION)]))[0], plain.thoughts(opening + QUESTION))
    if (template := plain.tokenizer.chat_template) and not (system and "strftime_now" in template):
        own = plain.tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        close(model.think(own["input_ids"])[0], expected)


def test_thoughts_enter_where_token_embeddings_would(each_pair):
    """Thoughts that equal four tokens' embeddings give the logits of those tokens, scaled and capped alike."""
    model, plain = each_pair
    (ids, start), words = plain.prompt(QUESTION), [50, 60, 70, 80]
    embeddings = plain.base.get_input_embeddings()(torch.tensor([words]))
    with model.forward_projector.register_forward_hook(lambda *_: embeddings):
        logits = model(torch.tensor([ids])).logits
    close(logits, plain.base(torch.tensor([ids[:start] + words + ids[start + 4 :]])).logits)


@pytest.mark.parametrize("keep", [1, 3, torch.tensor([0, 2])])
@pytest.mark.parametrize("slotted", [True, False])
def test_logits_to_keep_picks_among_the_given_positions(one_pair, keep, slotted):
    model, _ = one_pair
    inputs = chat(model.tokenizer, QUESTION) if slotted else model.tokenizer(QUESTION, return_tensors="pt")
    kept = slice(-keep, None) if isinstance(keep, int) else keep
    close(model(**inputs, logits_to_keep=keep, return_dict=False)[0], model(**inputs).logits[:, kept])


def test_a_cache_carries_the_thoughts_to_later_calls(each_pair):
    model, plain = each_pair
    inputs, cache = chat(model.tokenizer, *QUESTIONS), DynamicCache(config=model.config)
    model(**inputs, cache=cache, use_cache=True)
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 2), value=1)
    logits = model(torch.tensor([[50, 60]] * 3), mask, cache=cache).logits
    for row, question in enumerate(QUESTIONS):
        close(logits[row], plain.logits(question, [50, 60])[-2:])


def test_slots_after_a_filled_cache_are_refused(each_pair):
    model, plain = each_pair
    ids, cache = chat(model.tokenizer, QUESTION)["input_ids"], DynamicCache(config=model.config)
    plain.base(ids[:, :5], cache=cache, use_cache=True)
    with pytest.raises(CycleCoTError, match="whole prompt"):
        model(ids[:, 5:], cache=cache)


def test_training_mode_leaves_the_backbones_dropout_off(make_model):
    model = make_model("gpt2", "llama").train()
    assert model.forward_projector.training
    close(model(**chat(model.tokenizer, QUESTION)).logits[0], Plain(model).logits(QUESTION))


SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
GROUPED = {**SMALL, "num_key_value_heads": 2, "intermediate_size": 32, "head_dim": 8, "initializer_range": 0.2}
OTHERS = {
    "gemma": GROUPED,
    "gemma3_text": GROUPED,
    "granite": {**GROUPED, "embedding_multiplier": 6.0, "logits_scaling": 2.0},
    "opt": {**SMALL, "ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.2},  # embeddings narrower than its layers
    "bloom": {**SMALL, "initializer_range": 0.2},  # takes no position_ids
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "initializer_range": 0.2},  # no attention
}


@pytest.mark.parametrize("model_type", OTHERS)
def test_other_architectures(make_model, tmp_path, model_type):
    folder = tiny.make_backbone(tmp_path, "qwen2", model_type, **OTHERS[model_type])
    model = make_model(folder, folder)
    plain, inputs = Plain(model, [FRAMES["qwen2"]] * 2), chat(model.tokenizer, *QUESTIONS[:2])
    logits, output = model(**inputs).logits, model.generate(**inputs, max_new_tokens=3, eos_token_id=None)
    for row, question in enumerate(QUESTIONS[:2]):
        close(logits[row, -1], plain.logits(question)[-1])
        assert output[row, -3:].tolist() == plain.greedy(question, 3)


IDS = torch.tensor([[50, 60, 70]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs input_ids"),
        ({"inputs_embeds": torch.zeros(1, 3, 32)}, "inputs_embeds"),
        ({"input_ids": IDS[0]}, "shape"),
        ({"input_ids": IDS[:0]}, "empty"),
        ({"input_ids": IDS[:, :0]}, "empty"),
        ({"input_ids": IDS.tolist()}, "return_tensors"),
        ({"input_ids": IDS.float()}, "return_tensors"),
        ({"input_ids": IDS * 100}, "tokenizer"),
        ({"input_ids": -IDS}, "tokenizer"),
        ({"input_ids": IDS, "attention_mask": torch.zeros(1, 3)}, "empty"),
        ({"input_ids": IDS, "attention_mask": torch.ones(1, 1, 3, 3)}, "shape"),
        ({"input_ids": IDS, "labels": IDS[:, 1:]}, "shape"),
        ({"input_ids": IDS, "labels": IDS, "logits_to_keep": 1}, "logits_to_keep"),
        ({"input_ids": IDS, "labels": IDS, "shift_labels": IDS}, "shift_labels"),
        ({"input_ids": IDS, "position_ids": IDS}, "position_ids"),
        ({"input_ids": IDS, "use_cache": True}, "use_cache"),
        ({"input_ids": IDS, "output_attentions": True}, "output_attentions"),
        ({"input_ids": IDS, "num_thoughts": -1}, "num_thoughts"),
        ({"input_ids": IDS, "num_thoughts": 1.5}, "num_thoughts"),
    ],
)
def test_what_cannot_be_honoured_is_refused(one_pair, arguments, message):
    with pytest.raises(CycleCoTError, match=message):
        one_pair[0](**arguments)


def test_packed_rows_are_refused(one_pair):
    model, plain = one_pair
    rows = [plain.prompt(question)[0] for question in QUESTIONS[:2]]
    positions = torch.tensor([[*range(len(rows[0])), *range(len(rows[1]))]])
    with pytest.raises(CycleCoTError, match="packing"):
        model(torch.tensor([rows[0] + rows[1]]), position_ids=positions)


@pytest.mark.parametrize("role", ["base", "assistant"])
def test_a_prompt_longer_than_a_context_is_refused(make_model, tmp_path, role):
    short = tiny.make_backbone(tmp_path, "gpt2", max_position_embeddings=64)
    model = make_model(**{role: short}, assistant_reads="question")
    assert model(**model.tokenizer("yes", return_tensors="pt")).logits.isfinite().all()
    for call in (model, model.think, model.generate):
        with pytest.raises(CycleCoTError, match=f"the {role} reads at most 64"):
            call(**model.tokenizer("yes no " * 40, return_tensors="pt"))


def test_the_heads_get_whole_tensors_so_that_their_weights_are_not_copied_for_each_row(one_pair):
    model, _ = one_pair
    inputs = model.tokenizer(["What is 1 + 2?", "What is 30 - 4, then?"], padding=True, return_tensors="pt")
    with calls(model.base.get_output_embeddings()) as base, calls(model.assistant.get_output_embeddings()) as assistant:
        model.generate(**inputs, max_new_tokens=1)
    assert [(len(states), states.is_contiguous()) for (states,) in base + assistant] == [(2, True)] * 2
