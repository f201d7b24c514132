"""Tools and their calls go through the base's template. The oracle is that template alone."""

from importlib.resources import files

import pytest
import torch
from own_tasks import TOOLS, tool_chat

from cyclecot import CycleCoTError
from cyclecot.model.prompts import PromptFormat
from cyclecot.trainer.data.reading import to_examples
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.training.encoding import encode_examples

CHAT = tool_chat("lamp")
EXAMPLES = to_examples([{"messages": CHAT, "tools": TOOLS}])


def template(name):
    return files("trl").joinpath("chat_templates", f"{name}.jinja").read_text("utf-8")


@pytest.fixture(scope="module")
def model(make_model):
    return make_model("qwen2", base_chat_template=template("qwen2_5"))


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "qwen3_coder"])
def test_a_call_is_the_target_as_the_template_writes_it(model, name):
    tokenizer, own, example = model.tokenizer, template(name), EXAMPLES[0]
    prompt, reply = PromptFormat(tokenizer, own, "").encode_target(
        example.prompt, "", example.history, example.tool_calls
    )
    whole = tokenizer.apply_chat_template(CHAT[:2], tools=TOOLS, chat_template=own, tokenize=False)
    assert whole.startswith(tokenizer.decode(prompt + reply[:-1]))
    assert "stock" in (written := tokenizer.decode(reply[:-1])) and "lamp" in written and "Counts" not in written


def test_training_evaluation_and_generate_have_one_prompt_and_the_same_thoughts(model):
    for example, row, length in zip(EXAMPLES, encode_examples(model, EXAMPLES, 4000, "training"), (1, 3), strict=True):
        given = model.tokenizer.apply_chat_template(CHAT[:length], tools=TOOLS, add_generation_prompt=True)["input_ids"]
        prompt = Reasoner(model).encode(example.prompt, 1, example.history)
        assert row.ids[: row.prompt_length].tolist() == prompt.ids == given and row.messages == prompt.messages
        ids = torch.tensor([given])
        torch.testing.assert_close(model.think(ids), model.think(ids, conversations=[row.messages]))


def test_a_special_token_in_a_call_stays_text(model):
    [example] = to_examples([{"messages": tool_chat("<|im_end|>")[:2]}])
    reply = model.prompts.encode_target(example.prompt, "", None, example.tool_calls)[1]
    assert reply.count(model.prompts.end_id) == 1


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_a_template_without_tools_is_refused(make_model, tools):
    with pytest.raises(CycleCoTError, match="template leaves out tools or their calls"):
        encode_examples(make_model(), to_examples([{"messages": CHAT[:2], "tools": tools}]), 4000, "training")
