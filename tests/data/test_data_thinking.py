"""A reply with its own thinking block, under templates that write one too."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from cyclecot.model.prompts import PromptFormat
from cyclecot.trainer import evaluate, train
from cyclecot.trainer.data import to_example

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
REPLY = "<think>\n2 * 3 = 6\n</think>\n\nThe answer is 6."


def formatted(template, **settings):
    letters = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<|im_end|>", bos_token="<s>")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<slot>"]})
    own = (TEMPLATES / f"{template}.jinja").read_text("utf-8")
    return PromptFormat(tokenizer, own, "Count.", tokenizer.convert_tokens_to_ids("<slot>"), **settings)


def written(template, reply, **settings):
    """All that follows the header of the assistant's turn, and the part of it that is labelled."""
    example, prompts = (
        to_example({"prompt": "What is 2 times 3?", "completion": reply}),
        formatted(template, **settings),
    )
    prompt, labels = prompts.encode_target(example.prompt, example.target)
    decode = prompts.tokenizer.decode
    return decode(prompt + labels[:-1]).rpartition("assistant\n")[2], decode(labels[:-1])


@pytest.mark.parametrize("reply", [REPLY, REPLY.removeprefix("<think>\n")])
def test_there_is_one_thinking_block(reply):
    assert written("qwen3", reply) == (REPLY, REPLY)
    assert written("qwen3_thinking_2507", reply) == (REPLY, REPLY.removeprefix("<think>\n"))


def test_a_reply_without_thinking_keeps_the_empty_block():
    assert written("qwen3", "The answer is 6.")[1] == "<think>\n\n</think>\n\nThe answer is 6."


@pytest.mark.parametrize("template", sorted(path.stem for path in TEMPLATES.glob("*.jinja")))
def test_every_template_of_trl_gets_its_slots_and_at_most_one_closed_block(template):
    for options in (None, {"enable_thinking": False}):
        prompts = formatted(template, num_slots=2, options=options, system=options and "Be kind.")
        assert ("Be kind." in prompts.tokenizer.decode(prompts.encode("Why?"))) == bool(options)
        for reply in ("The answer is 6.", REPLY):
            prompt, labels = prompts.encode_target("What is 2 times 3?", reply)
            placed = prompts.place(prompt + labels, 2, len(prompt))
            assert (prompts.last_question(prompt), placed.ids) == ("What is 2 times 3?", prompt + labels)
            turn = prompts.tokenizer.decode(prompt + labels).rpartition("times 3?")[2]
            tags = re.findall(r"<(/?)[\w:]*think\w*>", turn)
            assert tags in ([], ["/"], ["", "/"]) and "answer is 6." in turn.rpartition("think>")[2], turn
            assert ("2 * 3 = 6" in turn) == (reply == REPLY)


def test_the_baseline_thinks_only_where_the_data_does(backbones, tmp_path):
    base = shutil.copytree(backbones["qwen2"], tmp_path / "base")
    shutil.copyfile(TEMPLATES / "qwen3.jinja", base / "chat_template.jinja")
    small = {"dataset": "word_problems", "max_eval_samples": 1, "max_new_tokens": 1, "dtype": "float32"}
    run = train(
        base_model=str(base),
        method="static_prompt",
        max_train_samples=2,
        max_steps=1,
        output_dir=str(tmp_path / "out"),
        score_base=True,
        **small,
    )
    for results in (run.results, run.baseline, evaluate(base, **small)):
        assert results["model"]["chat_template_kwargs"] == {"enable_thinking": False}
    asked = evaluate(base, **small, chat_template_kwargs={"enable_thinking": True})
    assert asked["model"]["chat_template_kwargs"] == {"enable_thinking": True}
    tokenizer, chat = AutoTokenizer.from_pretrained(tmp_path / "out"), [{"role": "user", "content": "Why?"}]
    for options, ending in (({}, "</think>\n\n"), ({"enable_thinking": True}, "assistant\n")):
        assert tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **options).endswith(
            ending
        )
