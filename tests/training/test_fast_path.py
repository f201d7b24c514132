"""The fast path against the plain forward pass, and its two caches."""

import logging

import pytest
import tiny
import torch
from training_tools import make_trainer, rows, weights

from cyclecot.model.conversations import as_messages
from cyclecot.modeling_cyclecot import Counts
from cyclecot.trainer import CycleCoTTrainingArguments
from cyclecot.trainer.generation import packed_attention, packing, prepacking
from cyclecot.trainer.generation.probe import UnsupportedModelError, check_agreement
from cyclecot.trainer.training.encoding import as_examples, collate, encode, encode_examples, size_of
from cyclecot.trainer.training.fast_path import FastPath, head, states, trial, why_not_fast

PAIRS = [("llama", "qwen2"), ("qwen2", "gemma2"), ("gemma2", "gpt2"), ("gpt2", "llama"), ("llama", "llama")]
TERMS = ("loss", "lm_loss", "align_loss", "cycle_loss")


def encoded(model, count=5):
    return encode_examples(model, as_examples(rows(count)), 1024, "training")


def assert_same_as_plain(model, batch, path=None, size=None):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    plain = model(**batch)
    fast = model.named_losses(*(path or FastPath(model))(**batch), (size or size_of([batch])))
    for name in TERMS:
        torch.testing.assert_close(fast[name], plain[name], rtol=1e-5, atol=1e-6)
    for ours, theirs in zip(*(torch.autograd.grad(one["loss"], trained) for one in (fast, plain)), strict=True):
        assert theirs.norm() > 0 and (ours - theirs).norm() <= 1e-4 * theirs.norm()


def count_tokens(backbone):
    """A list that gets the number of positions of each pass through the first layer, and whether it had gradients."""
    passes = []
    backbone.model.layers[0].register_forward_pre_hook(
        lambda _, args: passes.append((args[0].shape[:2].numel(), args[0].requires_grad))
    )
    return passes


@pytest.mark.parametrize("padded", [False, True], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_loss_and_gradients_are_those_of_the_plain_pass(make_model, monkeypatch, pair, padded):
    monkeypatch.setattr(packing, "pads_attention", lambda device: padded)
    monkeypatch.setattr(head, "LOGITS_AT_ONCE", 7000)
    model = make_model(*pair).train()
    assert why_not_fast(model, 1024) is None
    assert_same_as_plain(model, collate(encoded(model)))


@pytest.mark.parametrize(
    "settings",
    [
        {"slot_position": "answer"},
        {"detach_align_target": False},
        {"distance": "sum", "lm_reduction": "sum"},
        {"projector": "linear", "num_thoughts": 1},
        {"base_instruction": "", "attn_implementation": "eager"},
    ],
    ids=str,
)
def test_every_setting_holds_on_the_fast_path(make_model, settings):
    model = make_model(**settings)
    assert_same_as_plain(model, collate(encoded(model)))


@pytest.mark.parametrize(
    "architecture",
    [
        {"model_type": "mistral", "sliding_window": 16},
        {"model_type": "qwen3", "head_dim": 8},
        {"model_type": "gemma3_text", "head_dim": 8, "sliding_window": 16},
        {"model_type": "phi3"},
        {"model_type": "granite", "logits_scaling": 4.0, "embedding_multiplier": 3.0},
    ],
    ids=lambda architecture: architecture["model_type"],
)
def test_other_architectures_take_the_fast_path(make_model, tmp_path, architecture):
    model = make_model(tiny.make_backbone(tmp_path, "qwen2", **tiny.GROUPED, hidden_size=32, **architecture))
    assert why_not_fast(model, 1024) is None
    assert_same_as_plain(model, collate(encoded(model)))


@pytest.mark.parametrize(
    "architecture",
    [
        {"model_type": "bloom", "n_layer": 2, "n_head": 4},
        {"model_type": "lfm2", **tiny.GROUPED, "layer_types": ["conv", "full_attention"]},
    ],
    ids=lambda architecture: architecture["model_type"],
)
def test_a_base_that_it_cannot_serve_trains_on_the_plain_path(make_model, tmp_path, caplog, architecture):
    base = tiny.make_backbone(tmp_path / "base", "qwen2", hidden_size=32, **architecture)
    fallen, plain = make_model(base), make_model(base)
    with caplog.at_level(logging.WARNING):
        make_trainer(fallen, tmp_path / "a").train()
    assert "takes the plain, slower path" in caplog.text
    make_trainer(plain, tmp_path / "b", fast_path=False).train()
    assert torch.equal(weights(fallen), weights(plain)) and not torch.equal(weights(plain), weights(make_model(base)))


@pytest.mark.parametrize("padded", [False, True], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("llama", {"adapters": "both"}),
        ("gpt2", {"method": "lora"}),
        ("gemma2", {"method": "coconut", "num_thoughts": 3}),
        ("llama", {"method": "coconut", "num_thoughts": 1}),
    ],
    ids=str,
)
def test_an_adapter_on_the_base_gets_the_gradients_of_the_plain_pass(make_model, monkeypatch, base, settings, padded):
    monkeypatch.setattr(packing, "pads_attention", lambda device: padded)
    model = make_model(base, None if "method" in settings else "qwen2", **settings).train()
    data, path = encoded(model), FastPath(model, 1e9)
    path.prepare(data, keep_prefixes=True)
    for _ in range(2):  # nothing is kept from one update to the next
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.02)
        assert_same_as_plain(model, collate(data), path)


def test_a_wrong_result_on_the_trial_batch_turns_it_off(make_model, monkeypatch):
    monkeypatch.setattr(packed_attention, "_window", lambda *_: 3)
    assert "another prediction" in why_not_fast(make_model(), 1024)


def test_labels_before_the_slots_and_prompts_without_slots(make_model):
    model = make_model()
    batch = collate(encoded(model, 3))
    everywhere = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    tokens = int(batch["attention_mask"].sum()) - 3 * (1 + model.config.num_thoughts)
    assert_same_as_plain(model, batch | {"labels": everywhere}, size=Counts(tokens, 3))

    model.config.num_thoughts = 0
    bare = collate(encoded(model, 3))
    model.config.num_thoughts = 4
    assert_same_as_plain(model, bare)


def test_only_the_slots_and_what_follows_them_get_gradients(make_model):
    model = make_model()
    data, path = encoded(model), FastPath(model)
    passes, logits = count_tokens(model.base), []
    model.base.lm_head.register_forward_hook(lambda _, args, output: logits.append(output.shape[1]))
    path(**collate(data))
    starts = [row.ids.tolist().index(model.config.slot_token_id) for row in data]
    shared = len(model.prompts.shared_prefix())
    after = sum(len(row.ids) - 1 - start for row, start in zip(data, starts, strict=True))
    assert shared > 10 and passes == [(sum(starts) - len(data) * shared, False), (after, True)]
    assert sum(logits) == sum(len(row.ids) - row.prompt_length for row in data)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_prefixes_are_kept_within_the_budget(make_model, share):
    model = make_model()
    data, whole = encoded(model, 8), FastPath(model, 1e9)
    whole.prepare(data, keep_prefixes=True)
    path = FastPath(model, share * whole.prefixes.used_bytes)
    path.prepare(data, keep_prefixes=True)
    storages = [past.table.untyped_storage() for past in path.prefixes._kept.values()]
    held = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    assert 0.6 * path.prefixes.budget_bytes <= held <= path.prefixes.budget_bytes
    passes = count_tokens(model.base)
    path(**collate(data))
    assert len(passes) == (1 if share == 1 else 2)
    assert_same_as_plain(model, collate(data), path)


def test_the_assistant_reads_each_question_once_in_a_run_and_never_in_the_next(make_model, tmp_path):
    def questions_read(**settings):
        model, read = make_model(), []
        trainer = make_trainer(model, tmp_path / "out", num_train_epochs=3, save_strategy="no", **settings)
        trainer._choose_path()
        states = trainer._fast_path.states
        compute, states._compute = states._compute, lambda questions: read.append(len(questions)) or compute(questions)
        trainer.train()
        return sum(read), weights(model)

    (first, trained), (second, again) = (questions_read(states_cache_dir=str(tmp_path / "c")) for _ in range(2))
    assert (first, second) == (16 + 5, 0) and torch.equal(trained, again)
    assert questions_read(states_cache_dir=str(tmp_path / "c"), cache_states=False)[0] == 16 + 5


def test_prefixes_on_disk_serve_another_seed_and_no_other_base_or_prompt(make_model, tmp_path):
    def files_after(model):
        data, path = encoded(model), FastPath(model, 1e9, prefix_folder=tmp_path)
        passes = count_tokens(model.base)
        path.prepare(data, keep_prefixes=True)
        computed = bool(passes)
        assert_same_as_plain(model, collate(data), path)
        return computed, len(list(tmp_path.iterdir()))

    changed = make_model()
    changed.base.model.layers[0].mlp.up_proj.weight[3] += 1
    models = [make_model(), make_model("llama", "gpt2", num_thoughts=2), make_model(base_instruction="Go."), changed]
    assert list(map(files_after, models)) == [(True, 1), (False, 1), (True, 2), (True, 3)]


def test_a_run_of_one_epoch_stores_its_prefixes_only_if_asked(make_model, tmp_path):
    for asked, files in ((False, 0), (True, 2)):
        make_trainer(make_model(), tmp_path / "out", states_cache_dir=str(tmp_path), cache_prefixes=asked).train()
        assert len(list(tmp_path.glob("prefixes/*"))) == files


def cached_states(model, folder, question="How many?"):
    path = FastPath(model, 0, folder)
    path.prepare([encode(model.prompts, question, "4")], keep_prefixes=False)
    with torch.no_grad():
        assert torch.equal(
            path.states([as_messages(question)]), model.assistant_states([question], model.config.num_thoughts)
        )
    return set(folder.glob("*"))


def test_states_from_other_settings_are_never_read(make_model, tmp_path):
    assistant, folder = tiny.make_backbone(tmp_path / "assistant", "qwen2"), tmp_path / "states"
    assert cached_states(make_model("llama", assistant), folder) == cached_states(make_model("gpt2", assistant), folder)
    for settings in ({"assistant_instruction": "Plan."}, {"num_thoughts": 2}, {"assistant_dtype": "bfloat16"}):
        cached_states(make_model("llama", assistant, **settings), folder)
    cached_states(make_model("llama", assistant), folder, "How much?")
    changed = make_model("llama", assistant)
    changed.assistant.model.norm.weight[3] += 1
    assert len(cached_states(changed, folder)) == 6


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:-40] + bytes(40), lambda data: b""])
def test_a_damaged_file_of_states_is_computed_again(make_model, tmp_path, damage):
    (file,) = cached_states(make_model(), tmp_path)
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert cached_states(make_model(), tmp_path) == {file} and file.read_bytes() == whole


def test_states_stay_in_memory_where_the_folder_cannot_be_written(make_model, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(states, "ROWS_PER_FILE", 2)
    (tmp_path / "file").touch()
    model = make_model()
    path = FastPath(model, 0, tmp_path / "file" / "states")
    path.prepare(encoded(model), keep_prefixes=False)
    assert caplog.text.count("stays in memory") == 1
    assert_same_as_plain(model, collate(encoded(model)), path)


def test_packed_weights_give_the_plain_loss_and_gradient(make_model):
    model = make_model("llama", "qwen2")
    model.base.bfloat16().float()  # as from a checkpoint in 16 bits
    path = FastPath(model, layers=prepacking.prepacked_linears(model.base, for_training=True))
    if not path.layers:
        pytest.skip("This CPU has no packed product.")
    assert_same_as_plain(model, collate(encoded(model)), path)


def test_the_trial_runs_the_packed_weights_that_training_will(make_model, tmp_path, monkeypatch, caplog):
    model, args = make_model(), CycleCoTTrainingArguments(tmp_path, use_cpu=True)
    model.base.bfloat16().float()  # as from a checkpoint in 16 bits
    monkeypatch.setattr(trial, "wants_prepacking", lambda *_: True)
    monkeypatch.setattr(prepacking, "can_pack", lambda dtype: True)
    monkeypatch.setattr(prepacking, "_pack", lambda weight, bias: lambda x: torch.nn.functional.linear(x, weight, bias))
    assert trial.choose_fast_path(model, args, 1024).layers
    monkeypatch.setattr(prepacking, "_pack", lambda weight, bias: lambda x: x @ weight.flip(0).T)
    assert trial.choose_fast_path(model, args, 1024) is None and "another prediction" in caplog.text


def test_the_trial_allows_for_bfloat16s_rounding_and_no_more():
    fast, plain = torch.tensor(1.073), torch.tensor(1.137)  # SmolLM2's, where both paths give 1.096 in float32
    check_agreement("lm_loss", fast, plain, torch.bfloat16)
    for ours, dtype in ((fast, torch.float32), (plain * 1.2, torch.bfloat16)):
        with pytest.raises(UnsupportedModelError):
            check_agreement("lm_loss", ours, plain, dtype)
