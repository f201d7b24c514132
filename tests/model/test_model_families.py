"""The table of families in docs/model.md, with a tiny random model of each."""

import re
from pathlib import Path
from unittest import mock

import pytest
import tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.decoding import Request
from cyclecot.trainer.generation.fast_engine import generate_fast
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.generation.probe import UnsupportedModelError
from cyclecot.trainer.training.encoding import collate, encode
from cyclecot.trainer.training.fast_path import why_not_fast

PAGE = (Path(__file__).parents[2] / "docs" / "model.md").read_text("utf-8")
ROWS = re.findall(r"^\| [^|]+ \| (`.+`) \| (yes|no) \| (yes|no) \|$", PAGE.partition("## Families")[2], re.MULTILINE)
CLAIMS = {
    name: (path == "yes", engine == "yes") for names, path, engine in ROWS for name in re.findall("`(.*?)`", names)
}

SHAPE = {**tiny.GROUPED, "hidden_size": 32, "head_dim": 8}
PER_LAYER = {"num_hidden_layers": 4, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 390}
PER_LAYER |= {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "sliding_window": 16,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
SPECIAL = {
    "gemma3n_text": PER_LAYER | {"activation_sparsity_pattern": [0.0] * 4, "laurel_rank": 4, "pad_token_id": None},
    "gemma4_text": PER_LAYER | {"global_head_dim": 8},
    "qwen3_5_text": LINEAR | {"layer_types": ["linear_attention", "full_attention"]},
    "qwen3_moe": EXPERTS | {"num_experts": 4},
    "mixtral": {"num_local_experts": 4},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
}
VISION = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 1, "head_dim": 8}


def backbone(folder, name):
    tokenizer = tiny.make_tokenizer("qwen2")
    ids = {"vocab_size": 390, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0, "bos_token_id": None}
    text = SHAPE | ids | SPECIAL.get(name, {})
    torch.manual_seed(0)
    if name == "mistral3":
        config = AutoConfig.for_model(
            name, text_config=text | {"model_type": "mistral"}, vision_config=VISION, image_token_index=3
        )
        model = AutoModelForImageTextToText.from_config(config)
    elif name == "gemma4":
        marks = dict.fromkeys(("image_token_id", "video_token_id", "audio_token_id"), 389)
        config = AutoConfig.for_model(
            name, text_config=SHAPE | ids | SPECIAL["gemma4_text"], vision_config=None, audio_config=None, **marks
        )
        model = AutoModelForCausalLM.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **text))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


def test_the_table_is_found():
    assert {"llama", "gemma3n_text", "gemma4_text", "mistral3", "qwen3_5_text"} <= CLAIMS.keys()


@pytest.mark.parametrize("name", CLAIMS)
def test_a_family_works_as_the_table_says(make_model, tmp_path, name):
    bare, model = backbone(tmp_path, name), make_model(tmp_path, tmp_path)
    ids = torch.tensor([model.prompts.encode("What is 12 + 30?")])
    plain = ids[:, ids[0] != model.config.slot_token_id]
    torch.testing.assert_close(model(plain, num_thoughts=0).logits, bare(plain).logits, atol=1e-4, rtol=0)
    own = model.assistant_module.prompt_for("Why?", 4)
    states = bare.base_model(torch.tensor([own])).last_hidden_state
    torch.testing.assert_close(model.assistant_states(["Why?"], 4), states[:, -4:], atol=1e-4, rtol=0)

    batch = collate([encode(model.prompts, *row) for row in (("Why?", "So."), ("What is 12 + 30?", "42"))])
    for one in (model, make_model(tmp_path, None, method="coconut", num_thoughts=2)):
        ids = torch.tensor([one.prompts.encode("What is 12 + 30?")])
        output = one.generate(ids, max_new_tokens=2, min_new_tokens=2, return_dict_in_generate=True, output_logits=True)
        whole = one(output.sequences[:, :-1]).logits[:, -2:]
        torch.testing.assert_close(torch.stack(output.logits, 1), whole, atol=1e-3, rtol=0)
        one(**batch).loss.backward()
        gradient = torch.cat([weight.grad.flatten() for weight in one.parameters() if weight.grad is not None])
        assert gradient.isfinite().all() and gradient.any()

    try:
        has_engine = bool(
            list(
                generate_fast(Reasoner(model), [Request(Reasoner(model).encode("Why?", 2), 0)], GenerationArguments(2))
            )
        )
    except UnsupportedModelError:
        has_engine = False
    assert (why_not_fast(model, 256) is None, has_engine) == CLAIMS[name]


def test_mistral_never_gets_the_tokenizer_of_mistral_common(make_model, tmp_path):
    backbone(tmp_path, "mistral")
    with mock.patch.object(AutoTokenizer, "from_pretrained", wraps=AutoTokenizer.from_pretrained) as load:
        make_model(tmp_path, None, method="static_prompt")
    assert load.call_args.kwargs["mistral_format"] is False
