"""The fast engine against the plain one: the same texts, the work that it saves, and when it steps aside."""

import dataclasses

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

from cyclecot import CycleCoTError
from cyclecot.model.prompts import Prompt
from cyclecot.trainer.generation import batch, engines, fast_engine, packed_attention, row_cache, row_model
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.engines import Request, generate_completions, generate_fast, generate_plain
from cyclecot.trainer.generation.loading import LoadArguments, Reasoner, load_reasoner

QUESTIONS = ["Tom has 12 apples. " * (n % 4) + f"What is {n} + 1?" for n in range(7)]
GREEDY = GenerationArguments(max_new_tokens=14, batch_size=4)
SAMPLED = dataclasses.replace(GREEDY, temperature=0.8, top_p=0.9)


def load(folder, dtype="float32"):
    return ending_often(load_reasoner(str(folder), LoadArguments(dtype=dtype, device_map="cpu")))


def ending_often(reasoner):
    """A random model seldom writes its end token. With many of them, samples leave the batch at different times."""
    reasoner.model.generation_config.eos_token_id = list(range(10, 380, 11))
    return reasoner


def requests_for(reasoner, copies=1, questions=QUESTIONS):
    prompts = [reasoner.encode(question, 14) for question in questions for _ in range(copies)]
    return [Request(prompt, seed) for seed, prompt in enumerate(prompts)]


def answers(engine, *arguments):
    items = list(engine(*arguments))
    assert len(dict(items)) == len(items)
    return {index: (answer.text, answer.tokens, answer.cut_off) for index, answer in items}


def assert_same(reasoner, args=GREEDY, copies=1, questions=QUESTIONS, engine=generate_fast):
    requests = requests_for(reasoner, copies, questions)
    fast = answers(engine, reasoner, requests, args)
    assert fast == answers(generate_plain, reasoner, requests, dataclasses.replace(args, batch_size=64))
    return fast


def watch_passes(model):
    """A list that gets the embeddings of each of the engine's passes."""
    passes = []

    def note(module, args, kwargs):
        if "packed" in kwargs:
            passes.append(kwargs["inputs_embeds"][0])

    model.base_model.register_forward_pre_hook(note, with_kwargs=True)
    return passes


@pytest.mark.parametrize("kind", ["thoughts", "no thoughts", "ordinary"])
@pytest.mark.parametrize(
    ("base", "assistant"), [("llama", "qwen2"), ("qwen2", "gemma2"), ("gemma2", "gpt2"), ("gpt2", "llama")]
)
def test_the_same_texts_as_the_plain_engine(base, assistant, kind, make_model, backbones, caplog):
    caplog.set_level("INFO", "cyclecot")
    if kind == "ordinary":
        reasoner = load(backbones[base])
    else:
        reasoner = ending_often(Reasoner(make_model(base, assistant, num_thoughts=4 * (kind == "thoughts"))))
    assert_same(reasoner)
    assert len({tokens for _, tokens, _ in assert_same(reasoner, SAMPLED).values()}) > 1
    assert_same(reasoner, SAMPLED, copies=5, questions=QUESTIONS[:3])  # more samples of a prompt than rows
    assert "padded batches" not in caplog.text


@pytest.mark.parametrize("call_cost", [-1, float("inf")], ids=["a call for each row", "one call, as on a GPU"])
@pytest.mark.parametrize("family", ["gemma2", "llama"])
def test_however_rows_are_joined_and_the_cache_grows(family, call_cost, make_model, monkeypatch):
    monkeypatch.setattr(row_cache, "CPU_CALL_COST", call_cost)
    monkeypatch.setattr(row_model, "GROWTH", 1)
    reasoner = Reasoner(make_model(family, base_instruction=""))
    assert_same(reasoner, dataclasses.replace(SAMPLED, max_new_tokens=50))
    assert_same(ending_often(reasoner), SAMPLED, copies=2)


@pytest.mark.parametrize("settings", [{"slot_position": "answer"}, {"base_instruction": "", "num_thoughts": 1}])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_slots_at_the_end_and_little_to_share(settings, batch_size, make_model):
    reasoner = ending_often(Reasoner(make_model("gpt2", "gpt2", **settings)))
    args = dataclasses.replace(SAMPLED, batch_size=batch_size)
    assert_same(reasoner, args, copies=2, questions=QUESTIONS[:3])
    assert_same(reasoner, dataclasses.replace(args, max_new_tokens=1), copies=2, questions=QUESTIONS[:1])


def test_prompts_that_share_nothing(backbones):
    reasoner, requests = (
        load(backbones["llama"]),
        [Request(Prompt(ids), seed) for seed, ids in enumerate([[20], [30, 40, 50], [20]])],
    )
    assert answers(generate_fast, reasoner, requests, SAMPLED) == answers(generate_plain, reasoner, requests, SAMPLED)


def test_no_token_is_run_twice_and_none_is_padding(checkpoint, monkeypatch):
    monkeypatch.setattr(fast_engine, "probe", lambda *_: None)
    reasoner = load(checkpoint)
    requests, passes = requests_for(reasoner, copies=3), watch_passes(reasoner.base)
    written = sum(tokens for _, tokens, _ in answers(generate_fast, reasoner, requests, SAMPLED).values())
    shared = len(passes[0])
    assert shared >= len(reasoner.prompts.shared_prefix())
    once = sum(len(request.prompt) - shared - 1 for request in requests[::3])
    assert sum(map(len, passes)) == shared + once + written


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_resumed_run_has_the_unbroken_ones_logits_to_the_bit(dtype, checkpoint, monkeypatch):
    reasoner, choose, seen = load(checkpoint, dtype), fast_engine._Engine._choose, []

    def noting(self, scores, samples):
        rows = zip(samples, scores, strict=True)
        seen[-1] |= {(sample.index, len(sample.tokens)): row for sample, row in rows if sample.known_length is None}
        return choose(self, scores, samples)

    monkeypatch.setattr(fast_engine._Engine, "_choose", noting)
    requests, passes = requests_for(reasoner, copies=2), watch_passes(reasoner.base)
    seen.append({})
    whole, all_passes = answers(generate_fast, reasoner, requests, SAMPLED), len(passes)
    for finished in (list(whole)[:10], range(0, 14, 2), set(whole) - {1}):
        seen.append({})
        passes.clear()
        rest = answers(generate_fast, reasoner, requests, SAMPLED, {index: whole[index][1] for index in finished})
        assert rest == {index: answer for index, answer in whole.items() if index not in finished}
        assert all(torch.equal(logits, seen[0][key]) for key, logits in seen[-1].items())
    assert len(passes) < all_passes
    assert answers(generate_fast, reasoner, requests, SAMPLED, set(range(2, 14))).keys() == {0, 1}


def test_the_model_is_unchanged_between_answers_and_after_an_error(make_model, monkeypatch):
    model = make_model()
    model.activation_checkpointing_enable()
    model.train()
    model.base.model.layers[0].train()

    def state():
        modules = [(module.training, set(vars(module))) for module in model.modules()]
        configs = [(part.config._attn_implementation, part.config.to_dict()) for part in (model.base, model.assistant)]
        return modules, configs, torch.is_grad_enabled(), torch.get_rng_state().tolist()

    reasoner = ending_often(Reasoner(model))
    assert_same(reasoner)
    before, running = state(), generate_fast(reasoner, requests_for(reasoner), SAMPLED)
    next(running)
    assert state() == before
    monkeypatch.setattr(packed_attention.Layer, "attend", None)
    with pytest.raises(TypeError):
        list(running)
    assert state() == before


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
SINKS = {**SMALL, "num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16, "num_local_experts": 4}


@pytest.mark.parametrize(("model_type", "settings"), [("bloom", SMALL), ("mamba", SMALL)])
def test_other_structures_get_the_plain_engine(model_type, settings, make_model, tmp_path, caplog):
    folder = tiny.make_backbone(tmp_path, "qwen2", model_type, **settings)
    assert_same(load(folder), questions=QUESTIONS[:1], engine=generate_completions)
    assert caplog.text.count("plain engine") == 1
    assert_same(ending_often(Reasoner(make_model("llama", folder))), questions=QUESTIONS[:2])  # as the assistant


def test_attention_sinks_take_their_share(tmp_path):
    reasoner = load(tiny.make_backbone(tmp_path, "qwen2", "gpt_oss", **SINKS))
    for layer in reasoner.base.model.layers:
        layer.self_attn.sinks.copy_(torch.tensor([4.0, 0.0, 6.0, 2.0]))
    assert_same(reasoner)


@pytest.mark.parametrize("family", ["gemma2", "llama"])
def test_steps_of_one_shape_give_the_same_texts(family, make_model, monkeypatch):
    """What a GPU replays from a graph, here run anew each time."""
    recorded = []
    monkeypatch.setattr(fast_engine, "is_on_one_gpu", lambda model: True)
    monkeypatch.setattr(batch, "FREE_SHARE", 0.5)
    monkeypatch.setattr(row_model, "captured", lambda function, *_: recorded.append(function) or function)
    monkeypatch.setattr(row_model, "GROWTH", 1)
    reasoner = Reasoner(make_model(family, base_instruction=""))
    assert_same(reasoner, dataclasses.replace(SAMPLED, max_new_tokens=50))
    assert len(recorded) > 1  # again, as the cache grew
    assert_same(ending_often(reasoner), SAMPLED, copies=2)


def test_the_probe_finds_a_base_that_mixes_tokens_outside_attention(backbones, caplog):
    reasoner = load(backbones["llama"])
    reasoner.base.model.layers[0].mlp.register_forward_hook(lambda _, args, out: out + out.cumsum(dim=1) / 100)
    assert_same(reasoner, questions=QUESTIONS[:1], engine=generate_completions)
    assert "a probe gave another prediction" in caplog.text


def test_a_base_that_is_partly_offloaded(backbones, tmp_path):
    reasoner = load(backbones["llama"])
    places = {"model.embed_tokens": "cpu", "model.layers.0": "cpu", "model.layers.1": "disk", "model.norm": "cpu"}
    places |= {"model.rotary_emb": "cpu", "lm_head": "disk"}
    reasoner.model = AutoModelForCausalLM.from_pretrained(
        backbones["llama"], device_map=places, offload_folder=tmp_path
    )
    assert_same(reasoner, questions=QUESTIONS[:4])
    assert reasoner.describe() == load(backbones["llama"]).describe()


@pytest.mark.parametrize(
    ("error", "plain"),
    [(torch.OutOfMemoryError(), False), (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried"), True)],
)
def test_the_batch_shrinks_when_memory_runs_out(error, plain, checkpoint, caplog, monkeypatch):
    reasoner, args = load(checkpoint), dataclasses.replace(SAMPLED, batch_size=8)
    requests = requests_for(reasoner, copies=3)
    expected, got, room = answers(generate_plain, reasoner, requests, args), {}, 8

    def allocate(module, args, output):
        if output[..., 0].numel() > room:
            raise error

    def refuse(*_):
        raise packed_attention.UnsupportedModelError("of a test")

    if plain:
        monkeypatch.setattr(engines, "generate_fast", refuse)
    reasoner.base.lm_head.register_forward_hook(allocate)
    for index, answer in generate_completions(reasoner, requests, args):
        assert index not in got
        got[index], room = (answer.text, answer.tokens, answer.cut_off), 2
    assert got == expected
    assert "Continuing with 4" in caplog.text and "Continuing with 2" in caplog.text
    assert args.batch_size == 8

    room = 0
    with pytest.raises(CycleCoTError, match="one answer at a time"):
        list(generate_completions(reasoner, requests, args))


def test_a_cache_that_would_not_fit_in_main_memory_is_never_made(backbones, monkeypatch, caplog):
    monkeypatch.setattr(row_cache, "free_cpu_memory", lambda: 300_000)
    assert_same(load(backbones["llama"]), GenerationArguments(14, batch_size=64), 4, engine=generate_completions)
    assert "Memory ran out" in caplog.text
