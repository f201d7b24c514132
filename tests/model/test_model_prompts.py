"""The chat template, and where the slots go in any row of ids."""

import datetime
import itertools

import model_fixtures
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_method import PAIRS, QUESTIONS, Plain, chat, close, user
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

each_pair, one_pair = model_fixtures.each_pair, model_fixtures.one_pair
QUESTION = QUESTIONS[0]


def specials(tokenizer):
    return {index: token.content for index, token in tokenizer.added_tokens_decoder.items()}


def test_training_and_the_template_build_the_same_prompt(each_pair):
    model, plain = each_pair
    expected = plain.prompt(QUESTION)[0]
    assert chat(model.tokenizer, QUESTION)["input_ids"][0].tolist() == expected
    assert chat(model.tokenizer, [user([{"type": "text", "text": QUESTION}])])["input_ids"][0].tolist() == expected
    prompt, target = model.prompts.encode_target(QUESTION, "The answer is 7.")
    end = {"llama": "<|eot|>", "qwen2": "<|im_end|>", "gemma2": "</turn>", "gpt2": "<|endoftext|>"}
    assert prompt == expected
    assert plain.tokenizer.decode(target).strip() == "The answer is 7." + end[plain.base.config.model_type]
    shared = model.prompts.shared_prefix()
    assert expected[: len(shared)] == shared
    assert model.config.base_instruction in plain.tokenizer.decode(shared)


def test_neither_vocabulary_changes(each_pair):
    model, plain = each_pair
    assert model.tokenizer.get_vocab() == plain.tokenizer.get_vocab()
    for ours, own in ((model.base, plain.base), (model.assistant, plain.assistant)):
        assert torch.equal(ours.get_input_embeddings().weight, own.get_input_embeddings().weight)


def test_the_placeholder_is_the_unknown_token_or_else_a_spare_one(each_pair):
    model, plain = each_pair
    expected = {"llama": "<|reserved_1|>", "qwen2": "<|endoftext|>", "gemma2": "<unk>", "gpt2": "<|endoftext|>"}
    token = plain.assistant_tokenizer.convert_ids_to_tokens(model.config.placeholder_token_id)
    assert token == expected[plain.assistant.config.model_type]


def test_special_tokens_in_a_question_or_target_stay_text(each_pair, tmp_path):
    model, plain = each_pair
    tokens = [*specials(plain.tokenizer).values(), *specials(plain.assistant_tokenizer).values()]
    text = f"What is {' '.join(tokens)}{plain.tail}{plain.head}so {model.config.slot_token * 4}"
    model.save_pretrained(tmp_path)
    (ids,) = chat(AutoTokenizer.from_pretrained(tmp_path), text)["input_ids"].tolist()

    def special_ids(ids, tokenizer=plain.tokenizer):
        return [index for index in ids if index in specials(tokenizer)]

    assert special_ids(ids) == special_ids(plain.prompt("x")[0])
    assert text in plain.tokenizer.decode(ids)
    with model_fixtures.calls(model.assistant) as seen:
        model(torch.tensor([ids]))
    read, own = seen[0][0][0].tolist(), plain.assistant_tokenizer
    assert own.decode(read[:-4]).endswith(text)
    assert special_ids(read[:-4], own) == special_ids(own.encode(plain.assistant_head, add_special_tokens=False), own)
    assert len(special_ids(model.prompts.encode_target("x", text)[1])) == 1


def test_the_slot_tokens_text_in_a_plain_string_stays_text(each_pair):
    model, _ = each_pair
    text = f"What is {model.config.slot_token} for?"
    expected = model(**chat(model.tokenizer, text)).logits[0, -1]
    close(model(**model.tokenizer(text, return_tensors="pt")).logits[0, -1], expected)


def test_text_that_the_tokenizer_does_not_know_stays_unknown(make_model):
    model = make_model("gemma2", slot_token="<pad>")
    ids = model.tokenizer.encode("What is € 5?")
    assert model.tokenizer.unk_token_id in ids
    assert model.prompts.place(ids, 4).ids == Plain(model).prompt("What is € 5?")[0]


def test_the_prompt_does_not_depend_on_the_day(make_model, monkeypatch):
    class Later(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2031, 2, 3)

    monkeypatch.setattr(chat_template_utils, "datetime", Later)
    model = make_model("llama", "llama")
    plain, inputs = Plain(model), chat(model.tokenizer, QUESTION)
    assert "03 Feb 2031" in plain.tokenizer.apply_chat_template([user(QUESTION)], tokenize=False)
    assert inputs["input_ids"][0].tolist() == plain.prompt(QUESTION)[0]
    close(model.think(**inputs)[0], plain.thoughts(QUESTION))


def test_the_template_follows_the_config(make_model):
    model = make_model()
    model.config.update({"num_thoughts": 2, "base_instruction": "Be brief.", "assistant_instruction": "Plan."})
    inputs = chat(model.tokenizer, QUESTION)
    assert f"Be brief.\n\n{QUESTION}{model.config.slot_token * 2}<|eot|>" in model.tokenizer.decode(
        inputs["input_ids"][0]
    )
    close(model(**inputs).logits[0], Plain(model).logits(QUESTION))


@pytest.mark.parametrize("position", ["question", "answer"])
def test_a_reply_can_be_started_for_the_model(make_model, position):
    model = make_model(slot_position=position)
    plain, turns = Plain(model), [user(QUESTION), {"role": "assistant", "content": "12 -"}]
    inputs = chat(model.tokenizer, turns, add_generation_prompt=False, continue_final_message=True)
    close(model(**inputs).logits[0], plain.logits(QUESTION, plain.encode("12 -")))


def test_a_template_that_joins_a_space_to_the_question(make_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny.make_backbone(tmp_path, "llama"))
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}"
        "{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else ' ' + m.content + eos_token }}{% endfor %}"
    )
    tokenizer.save_pretrained(tmp_path)
    model = make_model(tmp_path, tmp_path)
    plain = Plain(model, [("<|begin|>[INST] ", " [/INST]")] * 2)
    for question in ("How many apples?", "12 - 5"):
        for source in (tokenizer, model.tokenizer):
            close(model(chat(source, question, padding=False)["input_ids"]).logits[0, -1], plain.logits(question)[-1])


def test_a_user_turn_is_found_whatever_stands_before_it(make_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny.make_backbone(tmp_path, "llama"))
    tokenizer.chat_template = (  # a system message has no marks, and every other turn ends as the row starts, in "|>"
        "{{ bos_token }}{% for m in messages %}"
        "{{ {'user': '<|head|>' + m.content + '<|/head|>', 'system': m.content}.get(m.role, m.content + eos_token) }}"
        "{% endfor %}"
    )
    tokenizer.save_pretrained(tmp_path)
    ids = chat(tokenizer, [{"role": "system", "content": "Be brief."}, user(QUESTION)], padding=False)["input_ids"]
    assert make_model(tmp_path).prompts.last_question(ids[0].tolist()) == QUESTION


def test_a_prompt_may_lack_the_templates_default_system_turn(one_pair):
    model, plain = one_pair
    ids = plain.encode(f"<|begin|><|head|>user<|/head|>\n\n{QUESTION}{plain.tail}")
    close(model.think(torch.tensor([ids]))[0], plain.thoughts(QUESTION))


WORDS = ["apples", " How", "12", "?", " ", "\n", "\n\n", "(A)", '"', "user", "assistant", "The answer is", "<", "|>"]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map("".join).filter(str.strip)


@pytest.fixture(scope="module", params=itertools.product(PAIRS, ["question", "answer"]), ids=str)
def formats(request, make_model):
    """The plain computations of a model with its instruction and of one without."""
    pair, position = request.param
    return [Plain(make_model(*pair, slot_position=position, **more)) for more in ({}, {"base_instruction": ""})]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    instructed=st.booleans(),
    kind=st.sampled_from(["ours", "ours without slots", "the base's", "string"]),
    text=texts,
    reply=st.just("") | texts,
    told=st.booleans(),
    count=st.integers(1, 6),
)
def test_every_kind_of_prompt_becomes_the_templates_own(formats, instructed, kind, text, reply, told, count):
    plain, question = formats[not instructed], text.strip()
    prompt = {
        "ours": plain.prompt(question)[0],
        "ours without slots": plain.prompt(question, 0)[0],
        "the base's": plain.encode(plain.head + question + plain.tail),
        "string": plain.tokenizer.encode(text),
    }[kind]
    written = [*plain.encode(reply), plain.model.prompts.end_id] if reply else []
    ids = prompt + written
    labelled = [False] * len(prompt) + [True] * len(written)
    length = plain.model.prompts.prompt_length(ids, labelled) if told or kind == "string" else None
    placed = plain.model.prompts.place(ids, count, length)

    expected, start = plain.prompt(question, count)
    assert plain.model.prompts.conversation(ids[:length]) == [{"role": "user", "content": question}]
    assert (placed.ids, placed.slots) == (expected + written, range(start, start + count))
    assert len(placed.sources) == len(ids)
    assert placed.sources == sorted(placed.sources)
    assert placed.sources[len(prompt) - 1 :] == list(range(len(expected) - 1, len(placed.ids)))


def test_each_given_position_gets_the_logits_that_predict_its_next_token(each_pair):
    model, plain = each_pair
    ids = plain.tokenizer.encode("Tom has 12 apples.\n\n  He gives away 5.\n")
    placed = model.prompts.place(ids, 4)
    assert [placed.ids[source + 1] for source in placed.sources[:-2]] == ids[1:-1]
