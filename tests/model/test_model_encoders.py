"""Encoders as assistants. sentence-transformers is the reference for their states."""

import json
import shutil

import pytest
import tiny
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer.publishing.card import card_for

TEXTS = ["What is 1 + 2?", "Tom has 12 APPLES and gives away 5.", "How many eggs are left? " * 30]


def saved(encoder, folder, pooling, then=(), reading=None, **options):
    steps = [modules.Transformer(str(encoder), **reading or {}), modules.Pooling(24, **pooling), *then]
    SentenceTransformer(modules=steps, device="cpu", **options).save(str(folder), create_model_card=False)
    return folder


def assert_same_states(model, folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(
        model.assistant_states(TEXTS, 2), expected[:, None].expand(-1, 2, -1), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "mpnet"])
def test_a_plain_encoder_gives_the_mean_of_its_last_layer(make_model, tmp_path, kind):
    folder = tiny.make_encoder(tmp_path, kind)
    model = make_model(assistant=folder)
    assert model.config.states_position == "pooled"
    assert_same_states(model, folder)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_each_pooling_with_a_prompt_a_limit_and_lower_case(make_model, encoder, tmp_path, include_prompt):
    modes = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
    prompts = {"prompts": {"query": "Question: ", "document": "no"}, "default_prompt_name": "query"}
    folder = saved(encoder, tmp_path, {"pooling_mode": modes, "include_prompt": include_prompt}, **prompts)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 30, "do_lower_case": true}')
    assert_same_states(make_model(assistant=folder), folder)


def test_the_former_spelling_of_pooling(make_model, encoder, tmp_path):
    folder = saved(encoder, tmp_path, {})
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"word_embedding_dimension": 24, **flags}))
    assert_same_states(make_model(assistant=folder), folder)


def test_a_checkpoint_holds_the_dense_layers_and_loads_as_remote_code(make_model, encoder, tmp_path):
    then = [modules.Dense(24, 16), modules.Normalize(), modules.Dense(16, 8, bias=False, activation_function=None)]
    folder = saved(encoder, tmp_path / "encoder", {"pooling_mode": "cls"}, then)
    make_model(assistant=folder).save_pretrained(tmp_path / "saved")
    assert json.loads((tmp_path / "saved" / "config.json").read_bytes())["model_type"] == "cyclecot"
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*_Dense", "modules.json"))
    assert_same_states(CycleCoTForCausalLM.from_pretrained(tmp_path / "saved", assistant_model=bare), folder)
    assert_same_states(AutoModel.from_pretrained(tmp_path / "saved", trust_remote_code=True), folder)


@pytest.mark.parametrize("is_dense", [True, False])
def test_the_card_credits_a_copy_of_dense_layers(make_model, encoder, tmp_path, is_dense):
    folder = saved(encoder, tmp_path, {}, [modules.Dense(24, 16) if is_dense else modules.Normalize()])
    assert ("under the assistant's licence" in card_for(make_model(assistant=folder).config.to_dict())) == is_dense


def test_it_reads_the_last_messages_that_fit(make_model, encoder):
    assistant = make_model(assistant=encoder).assistant_module
    chat = [
        {"role": role, "content": text} for role, text in (("user", TEXTS[2]), ("assistant", "no"), ("user", "yes"))
    ]
    assert assistant.prepare(chat, 4) == assistant.prepare(chat[1:], 4) != assistant.prepare(chat[2:], 4)
    assert assistant.prepare([{"role": "user", "content": "[SEP]"}], 4).count(assistant.tokenizer.sep_token_id) == 1


def test_what_cannot_be_followed_is_refused(make_model, encoder, tmp_path):
    with pytest.raises(CycleCoTError, match="has a LayerNorm module"):
        make_model(assistant=saved(encoder, tmp_path, {}, [modules.LayerNorm(24)]))
    with pytest.raises(CycleCoTError, match="takes no assistant_cue"):
        make_model(assistant=encoder, assistant_cue="It is")
    with pytest.raises(CycleCoTError, match="is an encoder"):
        make_model(base=encoder)


def test_tasks_share_a_loaded_encoder_whatever_its_idle_pooler_holds(make_model, encoder, tmp_path):
    make_model(assistant=AutoModel.from_pretrained(encoder)).save_pretrained(tmp_path)
    torch.manual_seed(1)
    shared = AutoModel.from_pretrained(encoder)
    model = CycleCoTForCausalLM.from_pretrained(tmp_path, assistant=shared)
    assert model.assistant is shared
    assert_same_states(model, encoder)
