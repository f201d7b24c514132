"""What the assistant reads, and kinds of assistant from a user's own script."""

import pytest
import tiny
import torch
from training_tools import completions, make_trainer, rows
from transformers import AutoModel, BertConfig, BertModel

from cyclecot import Assistant, CausalAssistant, CycleCoTError, CycleCoTForCausalLM
from cyclecot.model.checkpoint import trained_weights
from cyclecot.model.conversations import transcript
from cyclecot.trainer import evaluate
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.decoding import Request
from cyclecot.trainer.generation.fast_engine import generate_fast
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.generation.plain_engine import generate_plain
from cyclecot.trainer.training.encoding import as_examples, collate, encode_examples, size_of
from cyclecot.trainer.training.fast_path import FastPath, why_not_fast

QUESTIONS = ["Why?", "Tom has 12 apples and gives away 5. How many are left?", "What is 3 + 4?"]
GREEDY = {"max_new_tokens": 4, "do_sample": False}


def chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def inputs(model, *chats):
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
    return model.tokenizer.apply_chat_template(list(chats), **options)


def test_two_chats_with_one_ending_get_their_own_thoughts_in_training_and_in_the_engines(make_model):
    model = make_model()
    chats = [chat(first, "Shall I?", "Yes please.") for first in ("Count the eggs.", "Add 3 and 4.")]
    thoughts = model.think(**inputs(model, *chats))
    assert (thoughts[0] - thoughts[1]).norm() > 0.01 * thoughts[0].norm()

    examples = as_examples([{"messages": [*one, {"role": "assistant", "content": "7"}]} for one in chats])
    examples = [one for one in examples if one.history]  # each chat's last reply
    batch, reasoner = collate(encode_examples(model, examples, 512, "training")), Reasoner(model)
    torch.testing.assert_close(FastPath(model)._run(**batch).thoughts, thoughts, atol=1e-4, rtol=1e-4)
    prompts = [reasoner.encode(one.prompt, 4, one.history) for one in examples]
    assert [list(prompt.messages) for prompt in prompts] == chats


@pytest.mark.parametrize("base", ["llama", "qwen2", "gemma2", "gpt2"])
@pytest.mark.parametrize(
    "settings", [{}, {"system_prompt": "Be kind."}, {"system_prompt": "Hi.", "base_instruction": ""}]
)
def test_bare_ids_give_the_conversation_that_was_passed(make_model, base, settings):
    model = make_model(base, **settings)
    chats = [
        chat(" Why? "),
        chat("a", "b", "c", "d", "e"),
        chat("a", system="Short."),
        chat("a", "b", "c", system="No."),
    ]
    chats += [chat("a", system=settings.get("system_prompt"))]
    if base != "gpt2":  # whose turns are marked by plain words
        chats += [chat(model.tokenizer.decode(model.prompts.encode("x", chat("y", "z"))), "b", "c")]
    for messages in chats:
        ids = inputs(model, messages)["input_ids"][0].tolist()
        assert transcript(model.place(ids, None, 4).messages) == transcript(model.place(ids, messages, 4).messages)
        assert "Be kind." not in transcript(model.place(ids, None, 4).messages) or len(messages[0]["content"]) > 20


@pytest.mark.parametrize("cue", [None, "So"])
def test_of_a_long_conversation_it_reads_the_instruction_and_the_end(make_model, tmp_path, cue):
    short = tiny.make_backbone(tmp_path, "qwen2", max_position_embeddings=64)
    assistant = (model := make_model(assistant=short, assistant_cue=cue, new=True)).assistant_module
    messages = chat("apples " * 60, "eggs " * 10, "How many?")
    text = assistant.tokenizer.decode(ids := assistant.prepare(messages, 4))
    assert len(ids) == 64 and model.config.assistant_instruction in text and "eggs\n\nUser: How many?" in text
    assert model.generate(**inputs(model, messages), **GREEDY).shape[1] > 64
    model.config.assistant_instruction = "apples " * 70
    with pytest.raises(CycleCoTError, match="the assistant reads at most 64"):
        assistant.prepare(messages, 4)


class EachToken(Assistant):
    """An encoder that gives a thought for each token."""

    def num_slots(self, messages, num_thoughts):
        return len(self.prepare(messages, num_thoughts))

    def pool(self, hidden, count):
        return hidden


class Weighted(CausalAssistant):
    def __init__(self, config, model, tokenizer):
        super().__init__(config, model, tokenizer)
        self.gate = torch.nn.Parameter(torch.zeros(self.width))

    def pool(self, hidden, count):
        return super().pool(hidden, count) + (hidden @ self.gate).softmax(0) @ hidden


class PerToken(CycleCoTForCausalLM):
    assistant_class = EachToken


class WithGate(CycleCoTForCausalLM):
    assistant_class = Weighted


@pytest.fixture(scope="module")
def per_token(backbones, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("encoder"), tiny.make_tokenizer("qwen2")
    torch.manual_seed(0)
    BertModel(
        BertConfig(vocab_size=len(tokenizer), hidden_size=24, intermediate_size=32, **tiny.SHAPE)
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model = PerToken.from_backbones(backbones["llama"], folder, dtype="float32", bottleneck_size=16)
    with torch.no_grad():
        model.fit_projector(model.assistant_states(tiny.QUESTIONS, 4))
        model.forward_projector.w2.weight.normal_(std=0.02)
    return model


def test_each_row_gets_its_own_number_of_slots(per_token):
    model, batch = per_token, inputs(per_token, *map(chat, QUESTIONS))
    thoughts, logits = model.think(**batch), model(**batch).logits[:, -1]
    assert len({len(row) for row in thoughts}) == len(QUESTIONS)
    for question, row, found in zip(QUESTIONS, thoughts, logits, strict=True):
        read = torch.tensor([model.assistant_module.tokenizer.encode(question)])
        expected = model.forward_projector(model.assistant(read).last_hidden_state)[0]
        torch.testing.assert_close(row, expected, atol=1e-4, rtol=1e-4)
        ids = model.prompts.encode(question)
        embeddings, start = model.get_input_embeddings()(torch.tensor(ids)), ids.index(model.config.slot_token_id)
        embeddings = torch.cat([embeddings[:start], expected, embeddings[start + 4 :]])
        torch.testing.assert_close(found, model.base(inputs_embeds=embeddings[None]).logits[0, -1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"use_cache": False}], ids=str)
def test_such_rows_generate_what_they_do_alone(per_token, options):
    batch = inputs(per_token, *map(chat, QUESTIONS))
    together = per_token.generate(**batch, **GREEDY, **options)
    assert torch.equal(per_token.generate(**batch, thoughts=per_token.think(**batch), **GREEDY, **options), together)
    for question, row in zip(QUESTIONS, together, strict=True):
        assert torch.equal(
            per_token.generate(**inputs(per_token, chat(question)), **GREEDY, **options)[0, -4:], row[-4:]
        )


def test_such_rows_take_the_fast_path_and_the_fast_engine(per_token):
    batch = collate(encode_examples(per_token, as_examples(rows(5)), 512, "training"))
    fast, plain = per_token.named_losses(*FastPath(per_token)(**batch), size_of([batch])), per_token(**batch)
    torch.testing.assert_close(fast, {name: plain[name] for name in fast}, atol=1e-4, rtol=1e-4)
    assert why_not_fast(per_token, 512) is None
    reasoner, args = Reasoner(per_token), GenerationArguments(6, 2)
    requests = [Request(reasoner.encode(question, 6), 0) for question in QUESTIONS]
    fast, plain = ({n: one.text for n, one in run(reasoner, requests, args)} for run in (generate_fast, generate_plain))
    assert fast == plain


@pytest.mark.parametrize("kind", [PerToken, WithGate])
def test_a_users_kind_trains_and_travels_with_its_checkpoint(kind, per_token, backbones, tmp_path):
    assistant = per_token.config.assistant_model if kind is PerToken else backbones["qwen2"]
    model = kind.from_backbones(backbones["llama"], assistant, dtype="float32", bottleneck_size=16)
    trainer = make_trainer(model, tmp_path)
    trainer.train()
    trainer.save_model()
    own = [weight for name, weight in trained_weights(model).items() if name.startswith("assistant_module")]
    assert [bool(weight.any()) for weight in own] == [True] * (kind is WithGate)
    loaded, batch = AutoModel.from_pretrained(tmp_path, trust_remote_code=True), inputs(model, *map(chat, QUESTIONS))
    assert torch.equal(loaded(**batch).logits, model(**batch).logits)
    evaluate(model, rows(3, 50), tmp_path / "swapped", thoughts="swapped", max_new_tokens=2)
    assert len(completions(tmp_path / "swapped")) == 3
