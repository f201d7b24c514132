"""Making, saving and loading a model."""

import copy
import json
import os
import shutil
import subprocess
from pathlib import Path

import model_fixtures
import pytest
import tiny
import torch
from huggingface_hub import HfApi, snapshot_download
from plain_method import QUESTIONS, Plain, chat, close
from publishing.wheel_check import borrowing_venv
from safetensors.torch import load_file, save_file
from stand_in_hub import StandInHub
from tqdm import tqdm
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from cyclecot import CycleCoTConfig, CycleCoTError, CycleCoTForCausalLM

each_pair, one_pair = model_fixtures.each_pair, model_fixtures.one_pair
QUESTION = QUESTIONS[0]
load = CycleCoTForCausalLM.from_pretrained
LOADERS = pytest.mark.parametrize("loader", [CycleCoTForCausalLM, AutoModel, AutoModelForCausalLM])


@torch.no_grad()
def logits(model):
    return model(**chat(model.tokenizer, QUESTION)).logits


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def copied(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "checkpoint")


def test_a_saved_model_loads_with_the_same_weights_and_prompt(each_pair, tmp_path):
    model, plain = each_pair
    model.save_pretrained(tmp_path)
    torch.manual_seed(1)
    loaded = AutoModel.from_pretrained(tmp_path)
    close(loaded.state_dict(), model.state_dict(), 0)
    close(loaded(**chat(AutoTokenizer.from_pretrained(tmp_path), QUESTION)).logits[0], plain.logits(QUESTION))
    assert not loaded.training
    tied = loaded.get_input_embeddings().weight is loaded.get_output_embeddings().weight
    assert tied == plain.base.config.tie_word_embeddings


def test_settings_survive_saving_and_can_be_changed_on_loading(make_model, tmp_path):
    settings = {"projector": "linear", "distance": "sum", "slot_position": "answer", "slot_token": "<|reserved_0|>"}
    model = make_model(**settings, num_thoughts=8)
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path, num_thoughts=2)
    assert {name: getattr(loaded.config, name) for name in settings} == settings
    inputs = chat(AutoTokenizer.from_pretrained(tmp_path), QUESTION)
    assert loaded.generate(**inputs)[0, inputs["input_ids"].shape[1] :].tolist() == Plain(model).greedy(QUESTION, 3, 2)


NEWCOMER = """
import importlib.util, json, sys, torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

assert importlib.util.find_spec("cyclecot") is None
model = AutoModel.from_pretrained("me/x", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("me/x", trust_remote_code=True)
messages = [{"role": "user", "content": sys.argv[1]}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
model.save_pretrained("again")
again = AutoModelForCausalLM.from_pretrained("again", trust_remote_code=True)
ask = pipeline("text-generation", model="me/x", trust_remote_code=True, device="cpu")
print(json.dumps({
    "logits": again(**inputs).logits[0].tolist(),
    "ids": model.generate(**inputs, max_new_tokens=5)[0, -5:].tolist(),
    "text": ask(messages, max_new_tokens=5, do_sample=False)[0]["generated_text"][-1]["content"],
}))
"""


def test_a_pushed_model_runs_and_saves_in_a_process_without_this_package(one_pair, tmp_path):
    model, plain = one_pair
    with StandInHub(tmp_path / "hub") as hub:
        with hub.as_default(tmp_path / "cache"):
            model.save_pretrained(tmp_path / "local")
            names = {f"{role}_model": f"me/{role}" for role in ("base", "assistant")}
            for role, name in names.items():
                hub.add_repo(name, getattr(model.config, role))
            load(tmp_path / "local", **names).push_to_hub("me/x", private=False)
        homes = {name: str(tmp_path / name) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE")}
        env = os.environ | hub.env | homes | {"PYTHONPATH": ""}
        command = [borrowing_venv(tmp_path / "venv"), "-c", NEWCOMER, QUESTION]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    result, expected = json.loads(done.stdout), plain.greedy(QUESTION, 5)
    close(torch.tensor(result["logits"]), plain.logits(QUESTION))
    assert (result["ids"], result["text"]) == (expected, plain.tokenizer.decode(expected, skip_special_tokens=True))


def test_a_push_is_private_and_names_no_path_unless_asked(make_model, tmp_path):
    model = make_model(task_name="merger.csv", task_columns={"question": "text"})
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        model.push_to_hub("me/x")
        assert HfApi().model_info("me/x").private
        for path in Path(snapshot_download("me/x")).iterdir():
            assert b"merger" not in path.read_bytes() and b"backbones0" not in path.read_bytes()
        assert "backbones0" in model.config.base_model
        HfApi().create_repo("me/open", private=False)
        with pytest.raises(CycleCoTError, match="me/open is public"):
            model.push_to_hub("me/open")
        assert "config.json" not in HfApi().list_repo_files("me/open")


def test_a_cached_private_backbone_loads_without_a_token(backbones, tmp_path):
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        commit = hub.add_repo("me/secret", backbones["llama"], private=True)
        CycleCoTForCausalLM.from_backbones("me/secret", method="static_prompt")
        model = CycleCoTForCausalLM.from_backbones("me/secret", method="static_prompt", token=False)
        assert model.config.base_revision == commit


def test_transformers_serve_finds_the_class(checkpoint):
    """Its loader takes a class that `architectures` names from transformers itself, and passes these options."""
    assert not AutoConfig.from_pretrained(checkpoint).architectures
    options = {"revision": "main", "attn_implementation": None, "dtype": "auto", "device_map": "auto"}
    model = AutoModelForCausalLM.from_pretrained(checkpoint, trust_remote_code=True, tqdm_class=tqdm, **options)
    assert torch.equal(logits(model), logits(load(checkpoint)))


def test_a_checkpoints_size_does_not_grow_with_its_backbones(make_model, checkpoint, tmp_path):
    large = tiny.make_backbone(tmp_path / "large", "llama", intermediate_size=8192)
    make_model(large).save_pretrained(tmp_path / "saved")
    sizes = [
        sum(path.stat().st_size for path in folder.iterdir()) for folder in (checkpoint, tmp_path / "saved", large)
    ]
    assert sizes[1] == pytest.approx(sizes[0], abs=500)
    assert sizes[1] < sizes[2] / 20
    assert {path.suffix for path in checkpoint.iterdir()} == {".json", ".jinja", ".py", ".safetensors", ""}


def test_the_same_model_twice_is_loaded_once(make_model, backbones, tmp_path):
    model = make_model("gpt2", f"{backbones['gpt2']}/../gpt2")
    model.save_pretrained(tmp_path)
    for each in (model, load(tmp_path), copy.deepcopy(model)):
        assert each.assistant is each.base
        close(logits(each)[0], Plain(model).logits(QUESTION))


@pytest.mark.parametrize("damage", ["missing", "misshapen", "extra", "truncated", "no file"])
def test_damaged_projectors_are_an_error(copied, damage):
    path, key = copied / "model.safetensors", "reverse_projector.w1.weight"
    weights = {name: value.clone() for name, value in load_file(path).items()}
    weight = weights.pop(key)
    changes = {"misshapen": {key: weight[1:]}, "extra": {key: weight, f"{key}s": weight.clone()}}
    save_file(weights | changes.get(damage, {}), path)
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:100])
    if damage == "no file":
        path.unlink()
    with pytest.raises(CycleCoTError, match="model.safetensors" if damage in ("truncated", "no file") else key):
        load(copied)


@pytest.mark.parametrize(("name", "same", "other"), [("states_layer", -1, 1), ("standardise_states", False, True)])
def test_another_reading_of_the_assistant_is_never_ignored(copied, name, same, other):
    edit_config(copied, **{name: same})
    assert CycleCoTForCausalLM.from_pretrained(copied).config.states_position == "placeholders"
    edit_config(copied, **{name: other})
    with pytest.raises(CycleCoTError, match=name):
        CycleCoTForCausalLM.from_pretrained(copied)


@LOADERS
def test_a_newer_format_is_refused(copied, loader):
    edit_config(copied, format_version=99, projector="of the future")
    with pytest.raises(CycleCoTError, match=r"format_version 99.*Upgrade"):
        loader.from_pretrained(copied)


@LOADERS
@pytest.mark.parametrize("option", [{"dtype": "bfloat16"}, {"torch_dtype": torch.bfloat16}], ids=str)
def test_dtype_reaches_the_backbones_and_spares_the_projectors(checkpoint, loader, option):
    model = loader.from_pretrained(checkpoint, assistant_dtype="bfloat16", **option)
    saved = load_file(checkpoint / "model.safetensors")
    for name, parameter in model.named_parameters():
        assert torch.equal(parameter, saved[name]) if name in saved else parameter.dtype == torch.bfloat16
    ids = chat(model.tokenizer, QUESTION)["input_ids"]
    loss = model(ids, labels=ids).loss
    assert loss.dtype == torch.float32
    close(loss, load(checkpoint)(ids, labels=ids).loss, 0.02)


def test_the_saved_precision_is_the_default(make_model, tmp_path):
    make_model(dtype="float64").save_pretrained(tmp_path)
    for model in (load(tmp_path), AutoModel.from_pretrained(tmp_path, dtype="auto")):
        assert {parameter.dtype for parameter in model.parameters()} == {torch.float64}


@LOADERS
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attn_implementation_reaches_both_backbones(checkpoint, one_pair, loader, attention):
    model = loader.from_pretrained(checkpoint, attn_implementation=attention)
    assert model.base.config._attn_implementation == model.assistant.config._attn_implementation == attention
    close(logits(model), logits(one_pair[0]))


@pytest.mark.parametrize("device_map", ["cpu", "auto", {"": "cpu"}, "disk"], ids=str)
def test_device_map(checkpoint, one_pair, tmp_path, device_map):
    options = {"device_map": "auto", "max_memory": {"cpu": 120_000}, "offload_folder": tmp_path}
    model = AutoModel.from_pretrained(checkpoint, **options if device_map == "disk" else {"device_map": device_map})
    for backbone in (model.base, model.assistant):
        assert any(parameter.is_meta for parameter in backbone.parameters()) == (device_map == "disk")
    close(logits(model).cpu(), logits(one_pair[0]))
    output = model.generate(**chat(model.tokenizer, QUESTION), max_new_tokens=3)
    assert output[0, -3:].tolist() == one_pair[1].greedy(QUESTION, 3)


@pytest.mark.parametrize("loader", [CycleCoTForCausalLM, AutoModel])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_thought": 2}, "num_thought"),
        ({"ignore_mismatched_sizes": True}, "ignore_mismatched_sizes"),
        ({"use_safetensors": False}, "use_safetensors"),
        ({"output_hidden_states": True}, "output_hidden_states"),
        ({"dtype": torch.int8}, "dtype"),
        ({"dtype": "bf16"}, "dtype"),
        ({"device_map": {"base": "cpu"}}, "device_map"),
        ({"device_map": "cpuu"}, "device_map"),
        ({"attn_implementation": "fast"}, "attn_implementation"),
        ({"revision": "v2"}, "no revision v2"),
        ({"base_revision": "v2"}, "no revision v2"),
        ({"bottleneck_size": 8}, "settings that it was trained with"),
        ({"num_thoughts": -1}, "num_thoughts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loading_option_that_cannot_be_honoured_is_refused(checkpoint, loader, options, message):
    with pytest.raises(CycleCoTError, match=message):
        loader.from_pretrained(checkpoint, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_thoughts", "4"),
        ("bottleneck_size", 0),
        ("lambda_align", -0.1),
        ("lambda_cycle", float("nan")),
        ("distance", "max"),
        ("base_instruction", None),
        ("detach_align_target", "false"),
        ("slot_token_id", 200),
        ("slot_token_id", "<|eot|>"),
        ("slot_token", "apples"),
        ("placeholder_token_id", 10**6),
        ("lambda_aling", 0.1),
        ("revision", "v2"),
    ],
)
def test_a_setting_without_meaning_is_refused(make_model, name, value):
    with pytest.raises(CycleCoTError, match=name):
        make_model(**{name: value})


def test_the_defaults_are_the_papers():
    config = CycleCoTConfig()
    assert (config.num_thoughts, config.bottleneck_size) == (4, 1024)
    assert (config.lambda_align, config.lambda_cycle) == (0.15, 0.08)
    assert (config.distance, config.lm_reduction, config.detach_align_target) == ("mean", "mean", True)


def test_what_could_not_be_loaded_again_is_not_saved(make_model, copied):
    model, before = make_model(), (copied / "config.json").read_bytes()
    for call, message in [
        (lambda: model.resize_token_embeddings(1000), "vocabularies"),
        (lambda: model.save_pretrained(copied, safe_serialization=False), "safetensors"),
        (lambda: model.save_pretrained(copied, push_to_hub=True), "push_to_hub"),
        (lambda: model.save_pretrained(copied / "config.json"), "is a file"),
    ]:
        with pytest.raises(CycleCoTError, match=message):
            call()
    model.config.distance = "max"
    with pytest.raises(CycleCoTError, match="distance"):
        model.save_pretrained(copied)
    assert (copied / "config.json").read_bytes() == before


@LOADERS
@pytest.mark.parametrize("role", ["base", "assistant"])
def test_another_copy_of_a_backbone_can_be_named(one_pair, backbones, copied, tmp_path, loader, role):
    model, name = one_pair[0], f"{role}_model"
    moved = shutil.copytree(getattr(model.config, name), tmp_path / "moved")
    edit_config(copied, **{name: str(tmp_path / "gone"), f"{role}_revision": "a" * 40})
    with pytest.raises(CycleCoTError, match=f"gone.*{name}="):
        loader.from_pretrained(copied)
    assert torch.equal(logits(loader.from_pretrained(copied, **{name: moved})), logits(model))
    with pytest.raises(CycleCoTError, match="40 wide"):
        loader.from_pretrained(copied, **{name: backbones["gemma2"]})


def test_a_base_as_wide_but_with_another_tokenizer_is_refused(checkpoint, backbones):
    with pytest.raises(CycleCoTError, match="a copy of its own base"):
        load(checkpoint, base_model=backbones["gpt2"], allow_other_weights=True)


@LOADERS
def test_the_installed_classes_run_none_of_a_checkpoints_code(copied, one_pair, loader):
    for path in copied.glob("*.py"):
        path.write_text("raise RuntimeError('the checkpoint ran')\n")
    names = ("attn_implementation", "_attn_implementation", "_attn_implementation_internal")
    edit_config(copied, **dict.fromkeys(names, "makers/kernel"))
    options = {"trust_remote_code": True} if loader is CycleCoTForCausalLM else {}
    assert torch.equal(logits(loader.from_pretrained(copied, **options)), logits(one_pair[0]))


OWN_CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path({marker!r}).touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_backbones_own_code_runs_only_with_consent(make_model, one_pair, backbones, tmp_path):
    base, marker = shutil.copytree(backbones["llama"], tmp_path / "base"), tmp_path / "ran"
    (base / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    edit_config(
        base, model_type="own", auto_map={"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    )
    one_pair[0].save_pretrained(saved := tmp_path / "saved")
    edit_config(saved, base_model=str(base), trust_backbone_code=True, trust_remote_code=True)
    for call in (lambda: make_model(base), lambda: load(saved, trust_remote_code=True)):
        with pytest.raises(CycleCoTError, match="trust_backbone_code=True"):
            call()
    assert not marker.exists()

    model = AutoModel.from_pretrained(saved, trust_backbone_code=True)
    assert marker.exists()
    assert type(model.base).__name__ == "OwnModel"
    close(logits(model), logits(one_pair[0]))
    model.save_pretrained(saved)
    with pytest.raises(CycleCoTError, match="trust_backbone_code=True"):
        load(saved)


@pytest.mark.parametrize(
    ("model_type", "message"),
    [("bert", "an encoder model"), ("t5", "an encoder-decoder"), ("vit", "another kind"), ("cyclecot", "is itself")],
)
def test_a_base_is_a_decoder_and_an_assistant_that_or_an_encoder(make_model, tmp_path, model_type, message):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    for role in ("base",) if model_type == "bert" else ("base", "assistant"):
        with pytest.raises(CycleCoTError, match=message):
            make_model(**{role: tmp_path})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "no folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "JSON"),
        (lambda folder: edit_config(folder, model_type="novel"), "novel"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "lacks the weight"),
        (lambda folder: edit_config(folder, intermediate_size=8), "shape"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_backbone_gets_one_line(make_model, backbones, tmp_path_factory, damage, message):
    folder = shutil.copytree(backbones["llama"], tmp_path_factory.mktemp("broken") / "base")
    damage(folder)
    with pytest.raises(CycleCoTError, match=message) as caught:
        make_model(folder)
    assert str(folder) in str(caught.value)
    assert "\n" not in str(caught.value)


def test_an_ordinary_model_is_not_a_checkpoint(backbones):
    with pytest.raises(CycleCoTError, match="from_backbones"):
        load(backbones["llama"])


def test_the_config_tells_the_bases_sizes(checkpoint, one_pair):
    config, own = AutoConfig.from_pretrained(checkpoint), one_pair[1].base.config
    assert (config.vocab_size, config.max_position_embeddings) == (own.vocab_size, 1024)
    assert config.get_text_config().num_key_value_heads == own.num_key_value_heads
