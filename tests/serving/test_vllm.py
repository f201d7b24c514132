"""The client and `--server`, against a stand-in for vLLM that runs the real tiny base."""

import json
import shutil
import socket
import threading

import pytest
import torch
from stand_in_vllm import StandInVLLM
from transformers import AutoModelForCausalLM

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTClient, predict
from cyclecot.trainer.cli import main
from cyclecot.trainer.serving import server as server_module

QUESTIONS = ["Tom has 12 apples and gives away 5. How many are left?", "Is <|eot|> é?"]


@pytest.fixture
def server(backbones):
    with StandInVLLM(backbones["llama"]) as server:
        yield server


def greedy(model, question, count=8):
    ids = torch.tensor([model.prompts.encode(question)])
    output = model.generate(ids, max_new_tokens=count, do_sample=False)
    return model.tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True)


def evaluate(model, folder, *flags):
    small = ["--max_eval_samples", 6, "--max_new_tokens", 5, "--dtype", "float32", "--output_dir", folder]
    return main(["eval", *map(str, (model, *small, *flags))])


def lines(folder, *names):
    return [
        [json.loads(line)[name] for name in names] for line in (folder / "predictions.jsonl").read_bytes().splitlines()
    ]


@pytest.mark.parametrize(
    ("base", "assistant", "settings"),
    [
        ("llama", "qwen2", {}),
        ("gemma2", "gpt2", {}),  # scaled embeddings
        ("qwen2", "qwen2", {}),  # tied ones, and one model in both roles
        ("gpt2", "llama", {"slot_position": "answer", "adapters": "assistant"}),
        ("llama", None, {"method": "static_prompt"}),
    ],
)
def test_the_greedy_text_is_that_of_generate_and_the_base_is_not_loaded(
    make_model, backbones, tmp_path, base, assistant, settings
):
    model = make_model(base, assistant, **settings)
    model.save_pretrained(tmp_path)
    with StandInVLLM(backbones[base]) as server:
        client = CycleCoTClient(tmp_path, server.url, dtype="float32")
        for question in QUESTIONS:
            assert client.generate(question, 8) == greedy(model, question)
    loaded = client._served.model
    held = [weight for weight in loaded.base.parameters() if not weight.is_meta]
    assert len(held) == 1 and held[0] is loaded.get_input_embeddings().weight and loaded.reverse_projector is None


def test_of_a_sharded_base_only_the_embeddings_file_is_needed(checkpoint, backbones, server, tmp_path):
    copy = shutil.copytree(backbones["llama"], tmp_path / "llama", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(backbones["llama"]).save_pretrained(copy, max_shard_size="20KB")
    places = json.loads((copy / "model.safetensors.index.json").read_text())["weight_map"]
    for file in set(places.values()) - {places["model.embed_tokens.weight"]}:
        (copy / file).unlink()
    client = CycleCoTClient(checkpoint, f"{server.url}/v1/", base_model=str(copy), dtype="float32")
    assert client.generate(QUESTIONS[0], 8) == greedy(CycleCoTForCausalLM.from_pretrained(checkpoint), QUESTIONS[0])


def test_ask_streams_the_same_answer(checkpoint, server, capsys):
    flags = ["ask", str(checkpoint), QUESTIONS[0], "--max_new_tokens", "8", "--dtype", "float32"]
    assert main(flags) == 0
    local = capsys.readouterr().out
    assert main([*flags, "--server", server.url]) == 0
    printed = capsys.readouterr()
    assert printed.out == local and "cut off at 8 tokens" in printed.err and server.requests[0]["stream"]
    server.faults = ["drop"]
    assert main([*flags, "--server", server.url]) == 2
    assert "broke an answer off" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["own", "swapped", "zero-shot"])
def test_eval_writes_the_same_answers_with_requests_side_by_side(checkpoint, backbones, server, tmp_path, case):
    model, flags = (backbones["llama"], []) if case == "zero-shot" else (checkpoint, ["--thoughts", case])
    server.gate = threading.Barrier(3)  # it lets none through alone
    assert evaluate(model, tmp_path / "served", *flags, "--server", server.url, "--batch_size", 3) == 0
    assert evaluate(model, tmp_path / "local", *flags) == 0
    fields = "id", "completion", "correct", "cut_off", "tokens"
    assert lines(tmp_path / "served", *fields) == lines(tmp_path / "local", *fields)
    served, local = (json.loads((tmp_path / name / "results.json").read_text()) for name in ("served", "local"))
    assert served.keys() == local.keys() and served["model"]["served"] and server.url not in json.dumps(served)


def test_labels_go_to_the_server_as_its_constraint(tasks, server, tmp_path, capsys):
    folder, labels = tasks["tickets"][0], tasks["tickets"][1].config.answer_labels
    [row] = predict(folder, ["Why?"], server=server.url)
    assert row["prediction"] == row["completion"].strip() in labels and "confidence" not in row
    assert main(["ask", str(folder), "Why?", "--server", server.url]) == 0
    assert capsys.readouterr().out.strip() == row["prediction"]
    assert CycleCoTClient(folder, server.url).generate("Why?", 5, constrain=False).strip() not in labels


def test_each_chain_of_a_vote_has_its_own_seed(checkpoint, server, tmp_path):
    for name in "ab":
        assert evaluate(checkpoint, tmp_path / name, "--server", server.url, "--num_samples", 3) == 0
    assert lines(tmp_path / "a", "samples") == lines(tmp_path / "b", "samples")
    assert all(len(set(samples)) == 3 for [samples] in lines(tmp_path / "a", "samples"))


def test_passing_faults_are_tried_again(checkpoint, server):
    client = CycleCoTClient(checkpoint, server.url, timeout=1)
    expected = client.generate(QUESTIONS[0], 3)
    server.faults = ["slow", 429, 500, 503]
    assert client.generate(QUESTIONS[0], 3) == expected and not server.faults


@pytest.mark.parametrize(
    ("faults", "message"),
    [([503] * 9, "answered 503 in 5 tries"), (["abort"], "broke an answer off"), ([400], "answered 400: ")],
)
def test_a_failed_request_is_never_scored_and_the_run_goes_on(
    checkpoint, server, tmp_path, capsys, monkeypatch, faults, message
):
    monkeypatch.setenv("VLLM_API_KEY", "sk-secret")
    server.key, server.faults = "sk-secret", [None, None, *faults]
    flags = ["--server", server.url, "--batch_size", 1]
    assert evaluate(checkpoint, tmp_path, *flags) == 2
    said = capsys.readouterr().err
    assert message in said and "sk-secret" not in said and len(server.requests) == 2 + min(len(faults), 5)
    assert len(lines(tmp_path, "id")) == 2 and not (tmp_path / "results.json").exists()

    server.faults, server.requests = [], []
    assert evaluate(checkpoint, tmp_path, *flags) == 0 and len(server.requests) == 4
    assert not [path for path in tmp_path.iterdir() if b"sk-secret" in path.read_bytes()]


def test_the_server_must_hold_the_base_and_accept_embeddings(checkpoint, backbones, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")  # which is not for this server
    for folder, options, message in [
        (backbones["qwen2"], {}, "holds '.*qwen2', not .*llama"),
        (backbones["qwen2"], {"name": "llama"}, "hidden_size"),
        (backbones["gpt2"], {"name": "llama"}, "another model"),
        (backbones["llama"], {"embeds": False}, "--enable-prompt-embeds"),
        (backbones["llama"], {"key": "key"}, "Set VLLM_API_KEY"),
    ]:
        with StandInVLLM(folder, **options) as server, pytest.raises(CycleCoTError, match=message):
            CycleCoTClient(checkpoint, server.url)
        assert not server.requests
    with StandInVLLM(shutil.copytree(backbones["llama"], tmp_path / "copy"), name="mine") as server:
        assert CycleCoTClient(checkpoint, server.url, served_model="mine").generate("Why?", 2)


@pytest.mark.parametrize(
    ("name", "is_base"),
    [
        ("org/Model", True),
        ("/srv/model/", True),
        ("/hub/models--org--model/snapshots/1", True),
        ("other/model", False),
        ("org/model-2", False),
    ],
)
def test_a_base_is_known_by_its_id_or_its_folder(name, is_base):
    assert server_module._names("org/model", name) == is_base


def test_what_cannot_be_served_is_refused(checkpoint, make_model, server, tmp_path, capsys, monkeypatch):
    make_model(adapters="base").save_pretrained(tmp_path)
    monkeypatch.setattr(server_module, "RETRIES", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        for model, flags, message in [
            (tmp_path, ["--server", server.url], "adapter on its base"),
            (checkpoint, ["--server", server.url.removeprefix("http://")], "http://HOST:PORT"),
            (checkpoint, ["--server", server.url.replace("//", "//me:secret@")], "any key in VLLM_API_KEY"),
            (checkpoint, ["--server", f"http://127.0.0.1:{closed.getsockname()[1]}"], "cannot be reached"),
            (checkpoint, ["--server", server.url, "--draft"], "--draft needs the base here"),
            (checkpoint, ["--server", server.url, "--load_in_4bit"], "quantise it there"),
            (checkpoint, ["--served_model", "x"], "need --server"),
        ]:
            assert main(["ask", str(model), "Why?", *flags]) == 2
            said = capsys.readouterr().err
            assert message in said and "secret" not in said


def test_a_base_without_a_chat_template_stops_at_its_next_question(backbones, tmp_path):
    with StandInVLLM(backbones["gpt2"]) as server:
        script = server.tokenizer.encode(" The answer is 7.\n\nQuestion: How many apples are left? Tom has 12 apples.")
        client, written = CycleCoTClient(backbones["gpt2"], server.url, dtype="float32"), []

        def scripted(head, inputs, logits):
            if server.requests:  # after the client's probe
                written.append((len(server.requests), script[sum(n == len(server.requests) for n, _ in written)]))
                logits[0, -1, written[-1][1]] += 1000

        server.base.lm_head.register_forward_hook(scripted)
        flags = ["--server", server.url, "--max_new_tokens", len(script), "--max_eval_samples", 1]
        assert evaluate(backbones["gpt2"], tmp_path, *flags) == 0
        assert lines(tmp_path, "completion", "cut_off") == [[" The answer is 7.", False]]
        assert server.tokenizer.decode([token for _, token in written]).endswith("Question:")
        assert client.generate("Why?", len(script)) == " The answer is 7."
