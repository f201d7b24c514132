"""`cyclecot ask` on tiny models."""

import json

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, TextStreamer

from cyclecot.trainer import cli
from cyclecot.trainer.commands.ask import AskArguments, answer
from cyclecot.trainer.generation.loading import LoadArguments, load_reasoner

QUESTION = "Tom has 12 apples. How many are left?"


def load(folder, **settings):
    return load_reasoner(str(folder), LoadArguments(dtype="float32", device_map="cpu", **settings))


def argmax_text(reasoner, count):
    prompt, new = reasoner.encode(QUESTION, count).ids, []
    while len(new) < count and reasoner.tokenizer.eos_token_id not in new:
        with torch.no_grad():
            new.append(int(reasoner.model(torch.tensor([prompt + new])).logits[0, -1].argmax()))
    return reasoner.tokenizer.decode(new, skip_special_tokens=True)


@pytest.fixture
def ask(capsys):
    def run(model, *flags, question=QUESTION):
        capsys.readouterr()
        usual = ["--max_new_tokens", "12", "--dtype", "float32", "--device_map", "cpu"]
        status = cli.main(["ask", str(model), question, *usual, *flags])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("family", ["gpt2", "gemma2", None])
def test_the_answer_alone_goes_to_standard_output(ask, family, backbones, checkpoint):
    folder = backbones[family] if family else checkpoint
    status, out, err = ask(folder)
    assert (status, out) == (0, argmax_text(load(folder), 12) + "\n")
    assert "cut off at 12 tokens" in err


def test_it_is_greedy_unless_asked(ask, tmp_path):
    folder = tiny.make_backbone(tmp_path, "qwen2")
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "repetition_penalty": 9.0}))
    greedy = ask(folder)[1]
    assert greedy == argmax_text(load(folder), 12) + "\n"
    assert ask(folder, "--temperature", "5")[1] != greedy


def test_no_thoughts_is_the_bare_base(ask, checkpoint, backbones):
    assert ask(checkpoint, "--num_thoughts", "0")[1] == ask(backbones["llama"])[1] != ask(checkpoint)[1]


@pytest.mark.parametrize(
    ("family", "extra_rows"), [("llama", 0), ("gemma2", 0), ("gpt2", 0), ("qwen2", 0), ("qwen2", 16)]
)
def test_a_draft_changes_no_text(ask, family, extra_rows, make_model, backbones, tmp_path):
    """The assistant is the base with some noise, so that drafts are both accepted and rejected."""
    torch.manual_seed(0)
    near = AutoModelForCausalLM.from_pretrained(tiny.make_backbone(tmp_path / "near", family))
    for weight in near.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    near.resize_token_embeddings(near.config.vocab_size + extra_rows, mean_resizing=False)
    near.save_pretrained(tmp_path / "near")
    make_model(family, tmp_path / "near").save_pretrained(tmp_path / "model")
    flags = (tmp_path / "model", "--max_new_tokens", "30")
    assert ask(*flags, "--draft")[:2] == ask(*flags)[:2]

    reasoner, calls = load(tmp_path / "model"), []
    reasoner.model.assistant.register_forward_hook(lambda *_: calls.append(1))
    drafted = answer(reasoner, QUESTION, AskArguments(max_new_tokens=30, draft=True))
    assert len(calls) > 1
    assert drafted.text == argmax_text(reasoner, 30)


@pytest.mark.parametrize(
    ("question", "flags", "cause"),
    [
        (" \n", [], "empty"),
        ("caf\udce9", [], "UTF-8"),
        ("x y " * 900, [], "Shorten it"),
        (QUESTION, ["--max_new_tokens", "0"], "at least 1"),
        (QUESTION, ["--max_new_tokens", "5000"], "lower --max_new_tokens"),
        (QUESTION, ["--draft"], "share a tokenizer"),
        (QUESTION, ["--draft", "--temperature", "1"], "greedy"),
    ],
    ids=range(7),
)
def test_bad_input_gets_one_short_error(ask, checkpoint, question, flags, cause):
    status, out, err = ask(checkpoint, *flags, question=question)
    assert (status, out) == (2, "")
    assert err.splitlines()[-1].startswith("error: ") and cause in err.splitlines()[-1]


def test_an_ordinary_model_has_no_draft(ask, backbones):
    assert "needs a CycleCoT checkpoint" in ask(backbones["llama"], "--draft")[2]


def test_ctrl_c_keeps_what_was_written(ask, checkpoint, monkeypatch):
    whole, show = ask(checkpoint)[1], TextStreamer.on_finalized_text

    def interrupted(self, text, stream_end=False):
        show(self, text)
        if text:
            raise KeyboardInterrupt

    monkeypatch.setattr(TextStreamer, "on_finalized_text", interrupted)
    status, out, err = ask(checkpoint)
    assert status == 130 and err.endswith("Interrupted.\n")
    assert out and whole.startswith(out)
