"""Models whose backbones and checkpoint come from a Hub, loaded with the installed classes."""

import shutil

import hub_fixtures
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer.publishing.hub import Repository

hub = hub_fixtures.hub


def logits(model):
    inputs = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": "What is 12 - 5?"}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        return model(inputs["input_ids"], inputs["attention_mask"]).logits


@pytest.fixture
def publish(hub, backbones, make_model, tmp_path):
    """Puts two backbones and the checkpoint me/x on the Hub, and returns the model."""

    def publish(private=False, gated=False):
        base = shutil.copytree(backbones["llama"], tmp_path / "base")
        (base / "README.md").write_text("---\nlicense: mit\n---\n")
        hub.add_repo("makers/base", base, gated=gated)
        hub.add_repo("makers/assistant", backbones["qwen2"], private=private)
        model = make_model("makers/base", "makers/assistant")
        model.save_pretrained(tmp_path / "run")
        Repository("me/x", private=private).upload(tmp_path / "run")
        return model

    return publish


def test_the_config_pins_each_backbone_and_records_its_licence(hub, publish):
    config = publish().config
    assert config.base_revision == hub.repos["makers/base"].branches["main"]
    assert config.assistant_revision == hub.repos["makers/assistant"].branches["main"]
    assert (config.base_license, config.assistant_license) == ("mit", None)


def test_a_backbone_that_changes_later_is_loaded_as_it_was(hub, publish, tmp_path):
    model = publish()
    weights = tmp_path / "base" / "model.safetensors"
    save_file({name: -value for name, value in load_file(weights).items()}, weights, metadata={"format": "pt"})
    hub.add_repo("makers/base", tmp_path / "base")

    loaded = CycleCoTForCausalLM.from_pretrained("me/x", cache_dir=tmp_path / "empty cache")
    assert torch.equal(logits(loaded), logits(model))
    with pytest.raises(CycleCoTError, match="other weights"):
        CycleCoTForCausalLM.from_pretrained("me/x", base_revision="main")
    newest = CycleCoTForCausalLM.from_pretrained("me/x", base_revision="main", allow_other_weights=True)
    assert not torch.allclose(logits(newest), logits(model))


def test_revision_chooses_the_checkpoint_and_never_reaches_a_backbone(hub, publish, tmp_path):
    model = publish()
    first, commit = logits(model), hub.repos["me/x"].branches["main"]
    model.forward_projector.anchors.weight.data *= -1
    model.save_pretrained(tmp_path / "run")
    Repository("me/x", private=False, revision="v2").upload(tmp_path / "run")

    assert not torch.allclose(logits(model), first)
    assert torch.equal(logits(AutoModel.from_pretrained("me/x", revision="v2")), logits(model))
    assert torch.equal(logits(AutoModel.from_pretrained("me/x", revision=commit)), first)
    with pytest.raises(CycleCoTError, match="no such revision"):
        CycleCoTForCausalLM.from_pretrained("me/x", revision="v3")


def test_token_opens_the_checkpoint_and_both_backbones_and_is_not_saved(hub, publish, tmp_path, monkeypatch):
    model = publish(private=True, gated=True)
    monkeypatch.delenv("HF_TOKEN")
    cache = tmp_path / "empty cache"
    with pytest.raises(CycleCoTError, match=r"me/x.*hf auth login"):
        CycleCoTForCausalLM.from_pretrained("me/x", cache_dir=cache)

    loaded = AutoModel.from_pretrained("me/x", cache_dir=cache, token=hub.read_token)
    assert torch.equal(logits(loaded), logits(model))
    loaded.save_pretrained(tmp_path / "again")
    assert not any(hub.read_token.encode() in path.read_bytes() for path in (tmp_path / "again").iterdir())


@pytest.mark.parametrize("by_environment", [False, True])
def test_a_cached_model_loads_offline(hub, publish, monkeypatch, by_environment):
    expected = logits(publish())
    AutoModel.from_pretrained("me/x")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", by_environment)
    options = {} if by_environment else {"local_files_only": True}
    hub.requests.clear()

    assert torch.equal(logits(AutoModel.from_pretrained("me/x", **options)), expected)
    assert hub.requests == []


def test_a_backbone_that_is_not_cached_gets_one_message_offline(hub):
    with pytest.raises(CycleCoTError, match="makers/uncached"):
        CycleCoTForCausalLM.from_backbones("makers/uncached", "makers/uncached", local_files_only=True)


@pytest.mark.parametrize(
    ("name", "message"), [("makers/gated", "is gated"), ("makers/private", "no model"), ("makers/typo", "no model")]
)
def test_a_backbone_out_of_reach_gets_one_message_before_any_weights_load(hub, backbones, monkeypatch, name, message):
    hub.add_repo("makers/base", backbones["llama"])
    hub.add_repo("makers/gated", backbones["qwen2"], gated=True)
    hub.add_repo("makers/private", backbones["qwen2"], private=True)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(CycleCoTError, match=f"{name}.*{message}") as caught:
        CycleCoTForCausalLM.from_backbones("makers/base", name)
    assert "\n" not in str(caught.value)
    assert not any(path.endswith(".safetensors") for _, path in hub.requests)


def test_push_to_hub_sends_all_that_loading_needs_and_no_backbone(hub, make_model, tmp_path):
    model = make_model()
    model.push_to_hub("me/pushed")
    files = hub.files("me/pushed")
    assert {"modeling_cyclecot.py", "configuration_cyclecot.py", "tokenizer.json"} <= set(files)
    (tmp_path / "weights").write_bytes(files["model.safetensors"])
    assert {name.split(".")[0] for name in load_file(tmp_path / "weights")} == {
        "forward_projector",
        "reverse_projector",
    }
    local = {name: getattr(model.config, name) for name in ("base_model", "assistant_model")}
    assert torch.equal(logits(AutoModel.from_pretrained("me/pushed", **local)), logits(model))
    assert AutoTokenizer.from_pretrained("me/pushed").chat_template == model.tokenizer.chat_template


def test_an_upload_leaves_out_no_file_that_a_model_saves(hub, make_model, backbones, tmp_path):
    for family in backbones:
        make_model(family).save_pretrained(tmp_path / family)
        Repository(family).upload(tmp_path / family)
        assert set(hub.files(f"me/{family}")) == {".gitattributes", *(p.name for p in (tmp_path / family).iterdir())}
