"""A reply with its own thinking block, under templates that write one too."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from cyclecot.prompts_cyclecot import PromptFormat
from cyclecot.trainer.data import to_example

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
REPLY = "<think>\n2 * 3 = 6\n</think>\n\nThe answer is 6."


def written(template, reply):
    """All that follows the header of the assistant's turn, and the part of it that is labelled."""
    letters = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<|im_end|>")
    example = to_example({"prompt": "What is 2 times 3?", "completion": reply})
    prompts = PromptFormat(tokenizer, (TEMPLATES / f"{template}.jinja").read_text("utf-8"), "")
    prompt, labels = prompts.encode_target(example.prompt, example.target)
    return tokenizer.decode(prompt + labels[:-1]).rpartition("assistant\n")[2], tokenizer.decode(labels[:-1])


@pytest.mark.parametrize("reply", [REPLY, REPLY.removeprefix("<think>\n")])
def test_there_is_one_thinking_block(reply):
    assert written("qwen3", reply) == (REPLY, REPLY)
    assert written("qwen3_thinking_2507", reply) == (REPLY, REPLY.removeprefix("<think>\n"))


def test_a_reply_without_thinking_keeps_the_empty_block():
    assert written("qwen3", "The answer is 6.")[1] == "<think>\n\n</think>\n\nThe answer is 6."
