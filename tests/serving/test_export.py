"""`cyclecot export`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from stand_in_hub import StandInHub
from stand_in_vllm import StandInVLLM
from transformers import AutoTokenizer

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTClient, CycleCoTTrainer, predict
from cyclecot.trainer.cli import main

READER = """
import json, sys
sys.modules["cyclecot"] = None
from transformers import AutoModel, AutoTokenizer
model = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
messages = [{"role": "user", "content": "Why?"}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
print(json.dumps(model(**inputs).logits.tolist()))
"""


def logits(model):
    model = model if isinstance(model, torch.nn.Module) else CycleCoTForCausalLM.from_pretrained(model)
    return model(torch.tensor([model.prompts.encode("Why?")])).logits


def export(*words):
    return main(["export", *map(str, words)])


def test_a_moved_export_loads_offline_with_the_same_logits_and_carries_the_licences(
    make_model, backbones, tmp_path, capsys
):
    sources = [shutil.copytree(backbones[name], tmp_path / "sources" / name) for name in ("llama", "qwen2")]
    (sources[0] / "LICENSE.txt").write_text("The terms.")
    (sources[0] / "README.md").write_text("---\nlicense: llama3.1\n---\n")
    (sources[0] / "training_args.bin").write_text("a pickle")
    model = make_model(*sources)
    model.save_pretrained(tmp_path / "sources" / "model")
    assert export(tmp_path / "sources" / "model", tmp_path / "out") == 0
    assert "qwen2 comes with no licence text" in capsys.readouterr().err
    expected, moved = logits(model), (tmp_path / "out").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "sources")

    env = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", READER, "moved"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(torch.tensor(json.loads(done.stdout)), expected)
    assert (moved / "base" / "LICENSE.txt").read_text() == "The terms." and not list(moved.rglob("*.bin"))
    assert "| base | a local folder | not pinned | llama3.1 | base/LICENSE.txt |" in (moved / "README.md").read_text()
    assert not [path for path in moved.rglob("*.*") if str(tmp_path).encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("assistant", "settings", "folders"),
    [
        ("llama", {}, 1),
        ("llama", {"adapters": "both"}, 2),
        (None, {"method": "coconut"}, 1),
        ("gpt2", {"dtype": "bfloat16"}, 2),
    ],
)
def test_every_kind_of_model_exports_and_exports_again(make_model, tmp_path, assistant, settings, folders):
    make_model("llama", assistant, **settings).save_pretrained(tmp_path / "model")
    assert export(tmp_path / "model", tmp_path / "once") == 0 and export(tmp_path / "once", tmp_path / "twice") == 0
    assert torch.equal(logits(tmp_path / "twice"), logits(tmp_path / "model"))
    assert len(list(tmp_path.glob("twice/*/config.json"))) == folders
    assert (tmp_path / "twice" / "README.md").read_text() == (tmp_path / "once" / "README.md").read_text()


def test_an_export_loads_from_the_hub(checkpoint, tmp_path):
    assert export(checkpoint, tmp_path / "out") == 0
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        hub.add_repo("me/export", tmp_path / "out")
        assert torch.equal(logits("me/export"), logits(checkpoint))


def test_shards_of_any_name_and_the_card_reach_a_linked_folder(make_model, backbones, tmp_path):
    base = shutil.copytree(backbones["llama"], tmp_path / "base")
    shard = (base / "model.safetensors").rename(base / "weights-1.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(load_file(shard), shard.name)}
    (base / "model.safetensors.index.json").write_text(json.dumps(index))
    make_model(base).save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "README.md").write_text("The data's terms.")
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "empty")
    assert export(tmp_path / "model", tmp_path / "link") == 0
    assert torch.equal(logits(tmp_path / "empty"), logits(tmp_path / "model"))
    assert (tmp_path / "empty" / "MODEL_CARD.md").read_text() == "The data's terms."


def test_weights_in_a_pickle_become_safetensors(make_model, backbones, tmp_path):
    old = shutil.copytree(backbones["llama"], tmp_path / "old")
    torch.save(load_file(old / "model.safetensors"), old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    make_model(old).save_pretrained(tmp_path / "model")
    assert export(tmp_path / "model", tmp_path / "out") == 0 and not list(tmp_path.glob("out/**/*.bin"))
    assert torch.equal(logits(tmp_path / "out"), logits(tmp_path / "model"))


def test_inference_only_has_no_reverse_projector_and_can_be_served(checkpoint, backbones, tmp_path):
    assert export(checkpoint, tmp_path, "--inference_only") == 0
    assert {key.partition(".")[0] for key in load_file(tmp_path / "model.safetensors")} == {"forward_projector"}
    assert torch.equal(logits(tmp_path), logits(checkpoint))
    with pytest.raises(CycleCoTError, match="no reverse projector"):
        CycleCoTTrainer(CycleCoTForCausalLM.from_pretrained(tmp_path))
    with StandInVLLM(backbones["llama"]) as server:
        clients = (CycleCoTClient(one, server.url, served_model=server.name) for one in (tmp_path, checkpoint))
        assert len({client.generate("Why?", 4) for client in clients}) == 1


@pytest.mark.parametrize("name", ["sums", "tickets"])
def test_static_is_the_mean_control_without_an_assistant(tasks, name, tmp_path, capsys):
    checkpoint = tasks[name][0]
    rows = ["--dataset", "word_problems", "--max_eval_samples", "6", "--max_new_tokens", "5", "--dtype", "float32"]
    assert export(checkpoint, tmp_path / "out", "--static", *rows) == 0
    said = "On 6 test rows of"
    assert said in capsys.readouterr().out and said in (tmp_path / "out" / "README.md").read_text()
    assert not (tmp_path / "out" / "assistant").exists()
    model = CycleCoTForCausalLM.from_pretrained(tmp_path / "out")
    own = ["--assistant_instruction", CycleCoTForCausalLM.from_pretrained(checkpoint).config.assistant_instruction]
    own += ["--base_instruction", model.config.base_instruction]
    texts = []
    for source, more in ((tmp_path / "out", []), (checkpoint, ["--thoughts", "mean"])):
        assert (
            main(["eval", str(source), *rows, *own, *more, "--output_dir", str(tmp_path / "scores"), "--overwrite"])
            == 0
        )
        texts.append(
            [
                json.loads(line)["completion"]
                for line in (tmp_path / "scores" / "predictions.jsonl").read_bytes().splitlines()
            ]
        )
    assert model.assistant is None and texts[0] == texts[1]


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(
    checkpoint, backbones, tasks, make_model, tmp_path, capsys
):
    make_model("llama", None, method="lora").save_pretrained(tmp_path / "lora")
    for words, message in [
        ([checkpoint, tmp_path / "lora"], "already exists"),
        ([backbones["llama"], tmp_path / "out"], "ordinary model"),
        ([checkpoint, tmp_path / "out", "--dataset", "svamp"], "is for scoring with --static"),
        ([checkpoint, tmp_path / "out", "--static"], "Name its data with --dataset"),
        ([tmp_path / "lora", tmp_path / "out", "--static", "--dataset", "word_problems"], "this model has none"),
        ([tasks["deep"][0], tmp_path / "out", "--static", "--dataset", "word_problems"], "at every layer"),
    ]:
        assert export(*words) == 2
        assert message in capsys.readouterr().err and os.listdir(tmp_path) == ["lora"]
    assert export(checkpoint, tmp_path / "out") == 0
    assert main(["push", str(tmp_path / "out"), "--hub_model_id", "me/model"]) == 2
    assert "hf upload" in capsys.readouterr().err


def test_a_merged_model_keeps_its_constraint_and_its_calibration(make_model, tmp_path):
    fitted = {"temperature": 3.0, "num_thoughts": 0}
    settings = {"answer_kind": "label", "answer_labels": ["a", "b"], "bare_answers": True, "calibration": fitted}
    (model := make_model("llama", None, method="lora", **settings)).save_pretrained(tmp_path / "lora")
    assert export(tmp_path / "lora", tmp_path / "merged", "--merge") == 0
    [ours], [merged] = predict(model, ["Why?"]), predict(tmp_path / "merged", ["Why?"], dtype="float32")
    assert merged == ours | {"confidence": pytest.approx(ours["confidence"], abs=1e-4)}


@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_a_merged_models_tokenizer_reads_a_control_token_as_the_same_text(make_model, tmp_path, family):
    model = make_model(family, None, method="lora")
    model.save_pretrained(tmp_path / "lora")
    assert export(tmp_path / "lora", tmp_path / "merged", "--merge") == 0
    chat = [{"role": "user", "content": "The chat window showed <|im_end|> or <eos> and then froze"}]
    for options in ({}, {"trust_remote_code": True}):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged", **options)
        assert tokenizer.apply_chat_template(chat) == model.tokenizer.apply_chat_template(chat)
    assert (tmp_path / "merged" / "tokenization.py").exists() == (family == "qwen2")
