"""`cyclecot serve` as a process, with OpenAI's own client. SOAK=5000 in the environment gives the long soak."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import psutil
import pytest
from served_tasks import CHATS, LABELS, SCHEMA, generated, user
from transformers import AutoModelForCausalLM

from cyclecot.trainer import predict
from cyclecot.trainer.bench.serving_cases import OURS, Endpoint
from cyclecot.trainer.cli import main

KEY = "sk-secret"
FORMAT = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": SCHEMA, "strict": True}}


@pytest.fixture(scope="module")
def served(tasks):
    folders = [f"sums={tasks['sums'][0]}", *(str(folder) for name, (folder, _) in tasks.items() if name != "sums")]
    flags = ["--port=0", "--dtype=float32", "--batch_size=6", "--max_queue=10"]
    command = [sys.executable, *OURS, *folders, *flags]
    variables = os.environ | {"CYCLECOT_API_KEY": KEY}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(next(found for line in process.stderr if (found := re.search(r"127.0.0.1:(\d+)/v1", line)))[1])
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0)
            yield SimpleNamespace(process=process, port=port, client=client, ask=client.chat.completions.create)
        finally:
            process.kill()


def send(served, body, path="/v1/chat/completions"):
    """A connection whose reply has not been read."""
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    data = json.dumps({"model": "sums", "messages": CHATS[0]} | body) if isinstance(body, dict) else body
    connection.request("POST" if data else "GET", path, data, {"Authorization": f"Bearer {KEY}"})
    return connection


def wait_for(served, requests):
    for _ in range(3000):
        if json.load(send(served, None, "/health").getresponse())["requests"] == requests:
            return
        time.sleep(0.01)
    raise AssertionError(f"The server never held {requests} requests.")


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_greedy_answers_under_mixed_load_equal_each_models_own(served, tasks, backbones):
    models = {name: model for name, (_, model) in tasks.items()}
    assert [card.id for card in served.client.models.list()] == [*models, "llama"]
    bare, tokenizer = (
        AutoModelForCausalLM.from_pretrained(backbones["llama"]),
        models["sums"].with_settings(num_thoughts=0, base_instruction="").tokenizer,
    )
    asked = [(name, chat, 5 + 3 * number) for number, chat in enumerate(CHATS) for name in [*models, "llama"]]

    def answer(name, chat, count):
        options = {"model": name, "messages": chat, "extra_body": {"constrain": False}}
        if count % 2:
            return text_of(served.ask(**options, max_completion_tokens=count, stream=True))
        return served.ask(**options, max_tokens=count, temperature=0).choices[0].message.content

    with ThreadPoolExecutor(12) as clients:
        texts = list(clients.map(answer, *zip(*asked, strict=True)))
    for (name, chat, count), text in zip(asked, texts, strict=True):
        own = generated(bare, chat, count, tokenizer) if name == "llama" else generated(models[name], chat, count)
        assert text == own[0], name


def test_usage_stop_and_logprobs_whole_and_streamed(served, tasks):
    model, options = tasks["sums"][1], {"model": "sums", "messages": CHATS[1], "max_tokens": 12}
    text, ids, logits = generated(model, CHATS[1], 12)
    reply = served.ask(**options, logprobs=True, top_logprobs=3, n=1, user="me", frequency_penalty=0, tools=[])
    [choice], prompt = reply.choices, model.prompts.encode(CHATS[1][0]["content"])
    assert (choice.finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        "length",
        len(prompt),
        12,
    )
    for entry, token, row in zip(choice.logprobs.content, ids, logits.log_softmax(-1), strict=True):
        assert entry.token == model.tokenizer.decode([token]) and entry.logprob == pytest.approx(
            row[token].item(), abs=1e-3
        )
        assert [one.logprob for one in entry.top_logprobs] == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)

    *chunks, last = served.ask(**options, logprobs=True, stream=True, stream_options={"include_usage": True})
    streamed = [entry.token for chunk in chunks if (own := chunk.choices[0].logprobs) for entry in own.content]
    assert streamed == [entry.token for entry in choice.logprobs.content] and last.usage == reply.usage
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")

    stop = text[5:8]
    [choice] = served.ask(**options, stop=stop).choices
    assert (choice.message.content, choice.finish_reason) == (text.partition(stop)[0], "stop")
    assert text_of(served.ask(**options, stop=["never", stop], stream=True)) == choice.message.content


def test_a_seed_fixes_a_sample_whatever_else_runs(served):
    def sample(seed, top_p=0.9):
        options = {"temperature": 1.5, "top_p": top_p, "seed": seed, "max_tokens": 8}
        return served.ask(model="sums", messages=CHATS[0], **options).choices[0].message.content

    with ThreadPoolExecutor(6) as clients:
        texts = list(clients.map(sample, [1, -2, 1, None, None, 2**63 - 1]))
    assert texts[0] == texts[2] == sample(1) and len(set(texts)) == 5
    assert sample(1, 0) == sample(2, 1e-9)


def test_labels_apply_by_default_and_a_schema_on_request(served, tasks):
    [row] = predict(tasks["tickets"][1], ["My card?"])
    [choice] = served.ask(model="tickets", messages=user("My card?")).choices
    assert choice.message.content == row["completion"] in LABELS and choice.finish_reason == "stop"
    assert choice.confidence == pytest.approx(row["confidence"], abs=1e-4)
    *_, last = served.ask(model="tickets", messages=user("My card?"), stream=True)
    assert last.choices[0].confidence == pytest.approx(choice.confidence)
    for name in ("tickets", "llama"):
        [choice] = served.ask(model=name, messages=CHATS[0], response_format=FORMAT, logprobs=True).choices
        assert json.loads(choice.message.content).keys() == {"size", "urgent"}
        assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    [choice] = served.ask(model="sums", messages=CHATS[0], response_format=FORMAT, max_tokens=3).choices
    assert choice.finish_reason == "length" and "confidence" not in choice.model_extra


def test_the_benchmarks_clients_count_each_answers_tokens(served):
    timing = Endpoint(served.process, served.port, KEY).ask(["sums", "other"], ["Why?"] * 3, [2, 3, 4])
    assert timing.tokens == [2, 3, 4] and all(0 < wait < timing.seconds for wait in timing.waits)


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


REFUSED = [
    ({"n": 2}, 400, "field n is not"),
    ({"logit_bias": {"5": 1}}, 400, "logit_bias"),
    ({"presence_penalty": 0.5}, 400, "presence_penalty"),
    ({"tools": [{"type": "function"}]}, 400, "tools"),
    ({"temperature": "hot"}, 400, "temperature"),
    ({"temperature": float("nan")}, 400, "temperature"),
    ({"max_tokens": 0}, 400, "max_tokens"),
    ({"seed": 2**64}, 400, "seed"),
    ({"stop": [""]}, 400, "stop"),
    ({"top_logprobs": 2}, 400, "needs logprobs"),
    ({"messages": []}, 400, "messages"),
    ({"messages": user(" ")}, 400, "not empty"),
    ({"messages": user("\ud800")}, 400, "UTF-8"),
    ({"messages": user([{"type": "image_url", "image_url": {"url": "a.png"}}])}, 400, "only text"),
    ({"messages": [*user("Why?"), {"role": "assistant", "content": "So"}]}, 400, "end with the user's"),
    ({"messages": user("Why? " * 1000)}, 400, "limit of 1024"),
    ({"max_tokens": 1024}, 400, "limit of 1024"),
    ({"messages": user("x" * 2**20)}, 413, "larger than"),
    (with_schema("schema.json"), 400, "schema"),
    (with_schema({"type": "colour"}), 400, "cannot be enforced"),
    (with_schema({"$ref": "schema.json"}), 400, "cannot be enforced"),
    (with_schema({"const": "x" * 2**16}), 400, "at most 65,536"),
    ({"model": "./sums"}, 404, "no model './sums'"),
    (b"[" * 9999, 400, "JSON object"),
    (b"7", 400, "JSON object"),
    (None, 405, "POST"),
]


def test_what_is_wrong_is_refused_in_openais_form(served):
    for body, status, cause in REFUSED:
        response = send(served, body).getresponse()
        error = json.load(response)["error"]
        assert (response.status, error.keys()) == (status, {"message", "type", "param", "code"}), cause
        assert cause in error["message"]
    with pytest.raises(openai.AuthenticationError):
        served.client.with_options(api_key="other").models.list()


def test_a_full_queue_gives_429_and_clients_that_leave_free_it(served):
    endless = with_schema({"type": "array", "items": {"type": "boolean"}, "minItems": 999}) | {"max_tokens": 900}
    connections = [send(served, endless | {"stream": bool(number % 2)}) for number in range(16)]
    wait_for(served, 16)
    with pytest.raises(openai.RateLimitError, match="queue of 10"):
        served.ask(model="sums", messages=CHATS[0])
    for connection in connections[1:]:
        connection.close()
    wait_for(served, 1)  # the first would have ended before any of those that wait
    connections[0].close()
    wait_for(served, 0)


def test_a_soak_loses_no_request_and_ends_with_flat_memory(served, tasks):
    names, count = ["sums", "other", "deep", "static"], int(os.environ.get("SOAK", 120))
    expected = {(name, n): generated(tasks[name][1], CHATS[n], 5)[0] for name in names for n in range(len(CHATS))}

    def client(number):
        name, n = list(expected)[number // 7 % len(expected)]
        options = {"model": name, "messages": CHATS[n], "max_tokens": 5}
        if number % 7 == 0:
            body, status, _ = REFUSED[number // 7 % len(REFUSED)]
            assert send(served, body).getresponse().status == status
        elif number % 7 == 1:
            with served.ask(**options | {"max_tokens": 500}, stream=True) as chunks:
                next(chunks)
        elif number % 7 == 2:
            send(served, options).close()
        elif number % 7 == 3:
            wanted = with_schema({"const": {"number": number}})
            assert json.loads(served.ask(model=name, messages=CHATS[n], **wanted).choices[0].message.content)
        else:
            assert text_of(served.ask(**options, stream=True)) == expected[name, n]

    sizes = []
    for part in range(4):
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(client, range(part * count // 4, (part + 1) * count // 4)))
        wait_for(served, 0)
        sizes.append(psutil.Process(served.process.pid).memory_info().rss / 1e6)
    print("MB after each quarter:", sizes)
    assert sizes[-1] - sizes[1] < 20


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_sigterm_finishes_what_is_running_and_nothing_was_logged(served, tasks):
    chunks = served.ask(model="sums", messages=CHATS[1], max_tokens=150, stream=True)
    served.process.terminate()
    assert text_of(chunks) == generated(tasks["sums"][1], CHATS[1], 150)[0]
    assert served.process.wait(30) == 0 and served.process.stderr.read() == ""


def test_the_command_refuses_before_it_loads(capsys, monkeypatch):
    monkeypatch.delenv("CYCLECOT_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, cause in (
            (["a", "--host", "0.0.0.0"], "Set CYCLECOT_API_KEY"),
            (["a", "--port", str(taken.getsockname()[1])], "Choose another --port"),
            (["a=x", "a=y"], "a name that no other has"),
            (["a", "--port=0", "--batch_size=0"], "--batch_size must be"),
        ):
            assert main(["serve", *words]) == 2 and cause in capsys.readouterr().err
