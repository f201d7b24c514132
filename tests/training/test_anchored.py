"""The anchored projector: its statistics, its defaults, and what earlier recipes and runs still mean."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from training_tools import logged, make_trainer, rows, weights

from cyclecot import CycleCoTConfig, CycleCoTError, CycleCoTForCausalLM
from cyclecot.model.anchored import Whitening
from cyclecot.model.projectors import new_projectors
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments
from cyclecot.trainer.cli import main
from cyclecot.trainer.commands.train import parse
from cyclecot.trainer.data import loading


def read(path):
    return json.loads(path.read_bytes())


def think(model, *questions, **options):
    chats = [[{"role": "user", "content": text}] for text in questions]
    inputs = model.tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    return model.think(**inputs, **options).detach()


def test_whitening_follows_its_formula():
    torch.manual_seed(0)
    states = 50 + torch.randn(200, 2, 6, dtype=torch.float64) @ torch.randn(6, 6, dtype=torch.float64)
    whitening = Whitening(2, 6).double()
    whitening.fit(states)
    standard = (states - states.mean(0)) / states.std(0, correction=0)
    correlation = sum(torch.corrcoef(states[:, slot].T) for slot in range(2)) / 2
    values, vectors = torch.linalg.eigh(correlation + torch.eye(6))
    expected = standard @ vectors @ values.rsqrt().diag() @ vectors.T
    expected /= expected.square().mean().sqrt()
    usual = expected.square().mean(-1) < 4
    torch.testing.assert_close(whitening(states)[usual], expected[usual])
    torch.testing.assert_close(whitening(states + 1e6).square().mean(-1), torch.full((200, 2), 4.0).double())


@pytest.mark.parametrize("cue", [None, "So"])
def test_states_after_a_cue_are_only_standardised(make_model, cue):
    model = make_model(new=True, assistant_cue=cue)
    torch.manual_seed(0)
    states = torch.rand(200, 4, 1) + torch.rand(200, 4, model.config.assistant_width)
    model.fit_projector(states)
    standard = (states - states.mean(0)) / states.std(0, correction=0)
    assert torch.allclose(model.forward_projector.whiten(states), standard, atol=1e-4) == bool(cue)


@pytest.mark.parametrize("count", [1, 2, 10])
def test_a_feature_that_never_varied_is_ignored(count):
    torch.manual_seed(0)
    states = torch.randn(count, 3, 8).index_fill(-1, torch.tensor([0]), 2.3).index_fill(-1, torch.tensor([1]), 0)
    whitening = Whitening(3, 8)
    whitening.fit(states)
    moved = states + torch.tensor([5.0, 5, 0, 0, 0, 0, 0, 0])
    assert whitening(moved).isfinite().all() and torch.equal(whitening(moved), whitening(states))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("train", [rows(10), rows(1) * 10], ids=["ten rows", "identical rows"])
def test_few_rows_train_to_finite_thoughts_of_the_set_size(make_model, tmp_path, train, dtype):
    model = make_model(new=True, dtype=dtype)
    trainer = make_trainer(model, tmp_path, train)
    trainer.train()
    sizes = think(model, "Something else entirely?", "7").square().mean(-1).sqrt()
    torch.testing.assert_close(sizes, torch.full((2, 4), model.config.thought_size), rtol=1e-3, atol=0)
    assert logged(trainer, "eval_lm")[-1] < logged(trainer, "eval_lm")[0]


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_statistics_come_from_the_training_rows_alone_and_are_stored(make_model, tmp_path, fast_path):
    model = make_model(new=True)
    first, second = think(model, "One?", "Another one?")
    assert torch.equal(first, second)  # it starts as a static prompt
    trainer = make_trainer(model, tmp_path, rows(12) + rows(3), rows(5, 100), fast_path=fast_path)
    trainer.train()
    trainer.save_model()
    expected = model.assistant_states([row["question"] for row in rows(12)], 4).mean(0)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors")["forward_projector.whiten.mean"], expected)

    loaded = CycleCoTForCausalLM.from_pretrained(tmp_path)
    first, second = think(loaded, "One?", "Another one?")
    assert torch.equal(first, think(model, "One?", "Another one?")[0]) and not torch.equal(first, second)
    make_trainer(loaded, tmp_path / "more", rows(9, 50)).train()  # what it has learned rests on those statistics
    assert torch.equal(loaded.forward_projector.whiten.mean, model.forward_projector.whiten.mean)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, torch.float32),
        ({"assistant_dtype": "bfloat16"}, torch.bfloat16),
        ({"assistant_cue": "So"}, torch.bfloat16),
        ({"projector": "residual"}, torch.bfloat16),
        ({"assistant": "llama"}, torch.bfloat16),
        ({"assistant": "llama", "assistant_dtype": "float32"}, torch.float32),
    ],
)
def test_the_assistant_is_in_float32_where_its_rounding_is_scaled_up(make_model, tmp_path, settings, expected):
    make_model(dtype="bfloat16", **settings).save_pretrained(tmp_path)
    model = CycleCoTForCausalLM.from_pretrained(tmp_path)
    assert (model.base.dtype, model.assistant.dtype) == (torch.bfloat16, expected)
    assert (model.assistant is model.base) == (settings == {"assistant": "llama"})


def test_the_thoughts_do_not_depend_on_the_bases_precision_or_on_mixed_precision(make_model, tmp_path):
    model = make_model()
    model.save_pretrained(tmp_path)
    narrow = CycleCoTForCausalLM.from_pretrained(tmp_path, dtype="bfloat16")
    assert torch.equal(think(narrow, "Why?"), think(model, "Why?"))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.assistant_states(["Why?"], 4)
    assert torch.equal(mixed, model.assistant_states(["Why?"], 4))


def test_what_an_adapter_adds_to_all_states_does_not_reach_the_thoughts(make_model, tmp_path):
    model = make_model(new=True, adapters="assistant")
    make_trainer(model, tmp_path).train()
    before = think(model, "One?", "Another one?")
    assert not torch.allclose(*before, atol=1e-5, rtol=0)
    model.assistant.base_model.norm.register_forward_hook(lambda layer, inputs, states: states + 3)
    torch.testing.assert_close(think(model, "One?", "Another one?"), before)


@pytest.mark.parametrize("name", ["assistant_instruction", "assistant_cue"])
def test_another_prompt_for_a_trained_assistant_gets_a_warning(make_model, tmp_path, caplog, name):
    make_model(**{name: "Mine."}).save_pretrained(tmp_path)
    for value, warns in (("Mine.", False), ("", True), ("Another.", True)):
        caplog.clear()
        CycleCoTForCausalLM.from_pretrained(tmp_path, **{name: value})
        assert caplog.text.count(f"hold only for the {name}") == warns


@pytest.mark.parametrize(
    ("flags", "cue"),
    [([], "So"), (["--assistant_cue", "My"], "My"), (["--assistant_cue", ""], ""), (["--projector", "residual"], None)],
)
def test_a_tasks_cue_goes_to_an_anchored_projector_and_is_recorded(command, tmp_path, monkeypatch, flags, cue):
    monkeypatch.setattr(loading, "replace", partial(replace, assistant_cue="So"))  # as a benchmark gives it
    assert main(["train", *command(tmp_path, "--max_steps", 1, *flags)]) == 0
    assert read(tmp_path / "config.json")["assistant_cue"] == cue
    assert read(tmp_path / "run.json")["settings"]["assistant_cue"] == cue


def test_a_resumed_run_ends_like_an_unbroken_one(make_model, tmp_path):
    unbroken = make_trainer(make_model(new=True), tmp_path, num_train_epochs=2)
    unbroken.train()
    resumed = make_trainer(make_model(new=True), tmp_path / "again", num_train_epochs=2)
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert torch.equal(weights(resumed.model), weights(unbroken.model))


@pytest.mark.parametrize("settings", [{}, {"assistant_cue": "So"}, {"method": "static_prompt", "assistant": None}])
def test_any_number_of_thoughts_repeats_those_of_training(make_model, settings):
    model = make_model(**settings)
    own = think(model, "Why?")
    for count in (1, 9):
        torch.testing.assert_close(think(model, "Why?", num_thoughts=count), own.repeat(1, 3, 1)[:, :count])


@pytest.mark.parametrize("count", [2, 6])
def test_the_number_of_thoughts_may_change_before_training(make_model, tmp_path, count):
    model = make_model(new=True)
    model.config.num_thoughts = count
    make_trainer(model, tmp_path, max_steps=1).train()
    assert think(model, "Why?").shape[1] == count and not model.needs_fitting


def test_starting_from_a_checkpoint_keeps_its_assistants_instruction(make_model, tmp_path):
    make_model(task_name="word_problems", assistant_instruction="Mine.").save_pretrained(tmp_path)
    flags = parse(["--start_from", str(tmp_path), "--reinforce_steps", "1", "--dataset", "svamp"])
    assert (flags.data.assistant_instruction, flags.data.base_instruction) == ("Mine.", None)


def test_a_static_prompt_has_the_same_size_which_follows_the_base(make_model):
    model, static = make_model(), make_model(assistant=None, method="static_prompt")
    ids = torch.randint(len(model.tokenizer), (1, 40))
    layers = torch.stack(model.base(ids, output_hidden_states=True).hidden_states[:-1])
    assert model.config.thought_size == pytest.approx(float(layers.square().mean(-1).sqrt().mean()), rel=0.25)
    assert float(think(static, "Why?").square().mean().sqrt()) == pytest.approx(model.config.thought_size, rel=1e-3)


def test_a_checkpoint_for_the_papers_widest_pair_is_under_100_mb(make_model):
    config = CycleCoTConfig(assistant_width=2048, base_width=4096, thought_size=1.0)
    base = make_model().base
    base.set_input_embeddings(torch.nn.Embedding(8, 4096))
    parts = new_projectors(config, base)
    assert sum(tensor.nbytes for part in parts for tensor in part.state_dict().values()) < 100e6


@pytest.mark.parametrize(
    ("settings", "count", "given", "epochs"),
    [
        ({}, 20, {}, 5),
        ({}, 900, {}, 3),
        ({}, 2400, {}, 1),
        ({}, 20, {"num_train_epochs": 2}, 2),
        ({"projector": "residual"}, 20, {}, 2),
    ],
)
def test_the_default_length_follows_the_rows(make_model, tmp_path, settings, count, given, epochs):
    args = CycleCoTTrainingArguments(str(tmp_path), **given)
    assert CycleCoTTrainer(make_model(**settings), args, rows(count), rows(2)).args.num_train_epochs == epochs


@pytest.mark.parametrize(
    ("recipe", "flags", "projector", "gain"),
    [
        ("format_version: 2", [], "anchored", "hidden"),
        ("format_version: 2", ["--projector", "residual"], "residual", "embedding"),
        ("format_version: 2", ["--states_position", "draft"], "residual", "embedding"),
        ("format_version: 2", ["--method", "static_prompt"], "residual", "hidden"),
        ("seed: 1", [], "anchored", "hidden"),
        ("seed: 1", ["--method", "static_prompt"], "residual", "hidden"),
        ("format_version: 1", [], "residual", "embedding"),
        ("format_version: 1", ["--method", "static_prompt"], "residual", "embedding"),
        ("format_version: 1", ["--projector", "anchored"], "anchored", "hidden"),
    ],
)
def test_a_recipe_means_what_its_flags_mean_unless_it_is_of_format_1(tmp_path, recipe, flags, projector, gain):
    (tmp_path / "recipe.yaml").write_text(recipe)
    config = parse(["--config", str(tmp_path / "recipe.yaml"), *flags]).config()
    assert (config.projector, config.initial_gain) == (projector, gain)


def test_a_run_from_before_the_new_defaults_is_resumed_with_its_own(command, tmp_path):
    flags = [word for word in command(tmp_path) if word not in ("--num_train_epochs", "2")]
    assert main(["train", *flags, "--format_version", "1"]) == 0
    record, before = read(tmp_path / "run.json"), (tmp_path / "model.safetensors").read_bytes()
    del record["settings"]["thought_size"], record["settings"]["assistant_cue"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    for more in (["--resume_from_checkpoint", str(tmp_path / "checkpoint-3")], ["--resume_from_checkpoint"]):
        assert main(["train", *flags, *more]) == 0
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert read(tmp_path / "config.json")["projector"] == "residual"


def test_the_command_keeps_the_assistants_prompt_on_another_task(command, tmp_path, capsys):
    assert main(["train", *command(tmp_path / "out", "--assistant_cue", "First,", "--max_steps", 2)]) == 0
    config = read(tmp_path / "out" / "config.json")
    assert (config["projector"], config["assistant_cue"], config["format_version"]) == ("anchored", "First,", 4)
    (tmp_path / "other.jsonl").write_text(json.dumps({"question": "Is it?", "answer": "yes"}))
    capsys.readouterr()
    scoring = ["--dataset", tmp_path / "other.jsonl", "--output_dir", tmp_path / "scores", "--max_new_tokens", 2]
    assert main(["eval", *map(str, [tmp_path / "out", *scoring])]) == 0
    scored = json.loads(capsys.readouterr().out)["model"]
    assert scored["assistant_instruction"] == config["assistant_instruction"]
    assert scored["base_instruction"] != config["base_instruction"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"projector": "anchored", "states_position": "draft"}, "A draft is read as tokens"),
        ({"assistant_cue": "So", "states_position": "draft"}, "A draft is read as tokens"),
        ({"assistant_cue": 3}, "must be a string"),
        ({"thought_size": 0}, "above 0"),
        ({"thought_size": float("nan")}, "must be a number"),
    ],
)
def test_settings_without_a_meaning_are_refused(settings, message):
    with pytest.raises(CycleCoTError, match=message):
        CycleCoTConfig(**settings)
