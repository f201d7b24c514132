"""Many tasks on one base, without HTTP: what is shared, who writes, and that no request harms another."""

import json
import threading
from concurrent.futures import wait

import pytest
import tiny
import torch
from served_tasks import CHATS, LABELS, SCHEMA, generated
from stand_in_vllm import StandInVLLM

from cyclecot import CycleCoTError
from cyclecot.trainer import CycleCoTEngine
from cyclecot.trainer.cli import main
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.decoding import Request
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.serving.engine import BusyError
from cyclecot.trainer.serving.jobs import Job
from cyclecot.trainer.serving.writers import BatchWriter


def start(tasks, *names, **settings):
    return CycleCoTEngine({name: tasks[name][0] for name in names or tasks}, dtype="float32", **settings)


@pytest.fixture(scope="module")
def engine(tasks):
    with start(tasks, batch_size=8, max_queue=8) as engine:
        yield engine


def together(engine, requests):
    """The futures of requests that all wait while a pass is held up, and so enter the next one."""
    held, go = threading.Event(), threading.Event()
    engine.submit("static", "Hold.", 1, top_logprobs=0, on_text=lambda *_: held.set() or go.wait(30))
    assert held.wait(30)
    try:
        return [engine.submit(*request) for request in requests]
    finally:
        go.set()


def test_what_is_frozen_is_held_once(engine):
    sums, other, deep, static, tickets, bare = (task.model for task in engine._tasks.values())
    assert engine.models[-1] == "llama" and all(one.base is sums.base for one in (other, deep, static, tickets, bare))
    assert sums.assistant is other.assistant is deep.assistant is not tickets.assistant
    assert sums.tokenizer.backend_tokenizer is tickets.tokenizer.backend_tokenizer
    assert sums.assistant_module.tokenizer.backend_tokenizer is other.assistant_module.tokenizer.backend_tokenizer
    assert sums.tokenizer.chat_template != other.tokenizer.chat_template


def test_tasks_share_each_pass_and_no_instruction_is_read_again(engine, tasks):
    names, model, passes = ["sums", "other", "deep"], engine._tasks["sums"].model, {"base": [], "assistant": []}
    hooks = [
        getattr(model, role).model.norm.register_forward_hook(lambda _, x, y, seen=seen: seen.append(y.shape[1]))
        for role, seen in passes.items()
    ]
    replies = [future.result() for future in together(engine, [(name, "Why?", 3) for name in names])]
    for hook in hooks:
        hook.remove()
    own = [len(one.prompts.encode("Why?")) - len(one.prompts.shared_prefix()) for one in (tasks[n][1] for n in names)]
    assert passes["base"][1:] == [sum(own), 3, 3] and [reply.completion_tokens for reply in replies] == [3] * 3
    assert passes["assistant"] == [3 * len(model.assistant_module.prompts.tokenize("Why?")) + 4 + 2 + 4]


@pytest.mark.parametrize("fault", ["memory", "error", "not finite", "assistant"])
def test_a_fault_fails_only_the_request_that_has_it(engine, tasks, fault, caplog):
    model = engine._tasks["sums"].model
    part = model.assistant if fault == "assistant" else model.base
    tokenizer = model.assistant_module.tokenizer if fault == "assistant" else model.tokenizer

    def spoil(module, inputs, output):
        bad = inputs[0] == tokenizer.convert_tokens_to_ids("~")
        if fault == "memory" and (bad.any() or len(output) > 60):
            raise torch.OutOfMemoryError
        if fault in ("error", "assistant") and bad.any():
            raise KeyError("sec" + "ret")  # the log shows this line
        return output.masked_fill(bad[..., None], torch.nan)

    asked = [(name, chat, 6) for name in ("sums", "deep") for chat in CHATS[:3]]
    with part.get_input_embeddings().register_forward_hook(spoil):
        *before, bad, last = together(engine, [*asked[:-1], ("sums", "Why so ~ long?", 6), asked[-1]])
        assert isinstance(bad.exception(), CycleCoTError)
        texts = [future.result().text for future in (*before, last)]
    assert texts == [generated(tasks[name][1], *rest)[0] for name, *rest in asked]
    assert "secret" not in caplog.text + str(bad.exception())


def test_a_fault_that_no_batch_survives_leaves_no_request_waiting(tasks, monkeypatch):
    with start(tasks, "static") as engine:
        monkeypatch.setattr(BatchWriter, "step", None)
        assert "TypeError" in str(engine.submit("static", "Why?").exception(30))
        assert engine.is_closed


def test_a_full_queue_is_refused_and_a_cancelled_request_frees_its_place(engine):
    go, pieces = threading.Event(), []
    futures = [engine.submit("sums", "Why?", 500, on_text=lambda *_: pieces.append(go.wait(30))) for _ in range(16)]
    with pytest.raises(BusyError, match="queue of 8"):
        engine.submit("sums", "Why?")
    assert all(future.cancel() for future in futures) and not wait(futures, 0).not_done
    go.set()
    assert engine.submit("sums", "Why?", 2).result().completion_tokens == 2 and len(pieces) <= 1


@pytest.mark.parametrize(
    ("family", "written", "stop", "text"),
    [
        ("llama", "Tom é€ has 12 apples", [], "Tom é€ has 12 apples"),
        ("gemma2", "Tom has 12 apples and 5 eggs", ["2 eggs", "s and", "apples and 5"], "Tom has 12 apple"),
        ("gpt2", " It is 7.\n\nQuestion: Why?", [], " It is 7."),
    ],
)
def test_the_pieces_join_to_the_text_and_never_show_a_stop(make_model, family, written, stop, text):
    task, pieces = Reasoner(make_model(family, None, method="static_prompt")), []
    tokens = task.prompts.tokenize(written)
    request, args = Request(task.encode("Why?", 0), 0), GenerationArguments(len(tokens))
    job = Job(task, request, args, stop, None, lambda piece, _: pieces.append(piece))
    for token in tokens:
        job.write([token])
    reply = job.future.result(0)
    assert "".join(pieces) == reply.text == text and len(pieces) > 2
    assert reply.finish_reason == ("length" if text == written else "stop")


def test_a_base_that_cannot_join_a_batch_is_served_plainly(make_model, tmp_path, caplog):
    base = tiny.make_backbone(tmp_path / "bloom", "qwen2", "bloom", **tiny.SHAPE, hidden_size=32)
    (model := make_model(base)).save_pretrained(tmp_path / "task")
    with CycleCoTEngine({"task": tmp_path / "task"}, dtype="float32") as engine:
        free, kept = engine.submit("task", CHATS[0], 6), engine.submit("task", "Why?", json_schema=SCHEMA)
    assert free.result(0).text == generated(model, CHATS[0], 6)[0] and "one at a time" in caplog.text
    assert json.loads(kept.result(0).text).keys() == SCHEMA["properties"].keys() and kept.result().confidence > 0
    with pytest.raises(CycleCoTError, match="closed"):
        engine.submit("task", "Why?")


def test_an_adapted_assistant_is_not_shared_and_an_export_shares_the_base(make_model, tasks, tmp_path):
    adapted = make_model(adapters="assistant")
    for part in adapted.assistant_adapter.layers.values():
        part.lora_B.weight.data.normal_(std=0.1)
    adapted.save_pretrained(tmp_path / "adapted")
    assert main(["export", str(tasks["tickets"][0]), str(tmp_path / "export"), "--dtype", "float32"]) == 0
    models = tasks | {"adapted": (tmp_path / "adapted", adapted), "export": (tmp_path / "export", tasks["tickets"][1])}
    with start(models, "sums", "adapted", "export", constrain=False) as engine:
        for name in engine.models[:-1]:
            assert engine.submit(name, CHATS[1], 6).result().text == generated(models[name][1], CHATS[1], 6)[0]


def test_what_cannot_share_a_base_is_refused_and_can_be_served_alone(make_model, tasks, backbones, tmp_path):
    make_model("qwen2").save_pretrained(tmp_path / "qwen")
    make_model(assistant=None, method="lora").save_pretrained(tmp_path / "lora")
    for folder, cause in (
        (tmp_path / "qwen", "static was trained on .*llama, and b on other weights, those of .*qwen2"),
        (tmp_path / "lora", "b has an adapter on its base"),
        (backbones["llama"], "b is an ordinary model"),
    ):
        with pytest.raises(CycleCoTError, match=cause):
            start(tasks | {"b": [folder]}, "static", "b")
        with start({"b": [folder]}) as engine:
            assert engine.submit("b", "Why?", 2).result().completion_tokens == 2
            assert engine.models == (["b", "qwen2"] if folder.name == "qwen" else ["b"])


def test_vllm_gets_the_embeddings_and_the_constraints(tasks, backbones, engine):
    with StandInVLLM(backbones["llama"]) as server:
        with pytest.raises(CycleCoTError, match=r"every layer.*--thought_layers input"):
            start(tasks, "sums", "deep", server=server.url)
        with start(tasks, "sums", "tickets", server=server.url) as remote:
            for name in ("sums", "llama"):
                ours, theirs = (one.submit(name, CHATS[3], 6, top_logprobs=2).result() for one in (engine, remote))
                assert (ours.text, ours.finish_reason) == (theirs.text, theirs.finish_reason)
                for one, other in zip(ours.logprobs, theirs.logprobs, strict=True):
                    assert dict(one.top) == pytest.approx(dict(other.top), abs=1e-3)
            assert remote.submit("tickets", "Why?").result().text.strip() in LABELS
            assert json.loads(remote.submit("sums", "Why?", json_schema=SCHEMA).result().text)["size"]
            server.faults = ["drop"]
            assert "broke an answer off" in str(remote.submit("sums", "Why?", 4).exception())
            assert sum(not weight.is_meta for weight in remote._tasks["sums"].base.parameters()) == 1
