"""Which of the assistant's states are read, and their standardisation, on every path that reads them."""

import json

import pytest
import torch
from training_tools import make_trainer, rows, weights

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer.cli import main
from cyclecot.trainer.encoding import as_examples, collate, encode_examples, size_of
from cyclecot.trainer.evaluation.thinking import Thinker
from cyclecot.trainer.fast_path import FastPath
from cyclecot.trainer.fast_path.states import AssistantStates

QUESTIONS = [row["question"] for row in rows(16)]
ALL_THREE = {"states_layer": 1, "states_position": "question", "standardise_states": True}


@pytest.mark.parametrize("layer", [1, -1, -2])
@pytest.mark.parametrize(("position", "placeholders"), [("placeholders", 4), ("question", 0)])
@torch.no_grad()
def test_the_states_are_those_of_the_named_layer_and_positions(make_model, layer, position, placeholders):
    model = make_model(states_layer=layer, states_position=position)
    for question, states in zip(QUESTIONS[:4], model.assistant_states(QUESTIONS[:4], 4), strict=True):
        ids = model.assistant_ids(question, 0) + [model.config.placeholder_token_id] * placeholders
        layers = model.assistant(torch.tensor([ids]), output_hidden_states=True).hidden_states
        torch.testing.assert_close(states, layers[layer][0, -4:])


def test_a_prompt_with_fewer_tokens_than_thoughts_is_filled_with_placeholders(make_model):
    model = make_model(states_position="question")
    ids = model.assistant_ids("Why?", 0)
    assert model.assistant_ids("Why?", len(ids) + 2) == ids + [model.config.placeholder_token_id] * 2


def test_the_cache_tells_layers_and_positions_apart(make_model, tmp_path):
    for settings in ({}, {"states_layer": 1}, {"states_position": "question"}):
        model = make_model(**settings)
        cache = AssistantStates(model, tmp_path)
        cache.keep(QUESTIONS)
        torch.testing.assert_close(cache(QUESTIONS), model.assistant_states(QUESTIONS, 4))


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_statistics_are_the_training_questions_and_a_checkpoint_keeps_them(make_model, tmp_path, fast_path):
    model = make_model(**ALL_THREE)
    make_trainer(model, tmp_path, fast_path=fast_path).train()
    model.save_pretrained(tmp_path / "saved")
    loaded = CycleCoTForCausalLM.from_pretrained(tmp_path / "saved")
    assert loaded.config.format_version == 2 and torch.equal(weights(loaded), weights(model))
    states = loaded.as_projected(loaded.assistant_states(QUESTIONS, 4))
    assert states.mean(0).abs().max() < 1e-3
    assert states.std(0, correction=0).median() == pytest.approx(1, abs=1e-3)

    make_trainer(loaded, tmp_path / "further", rows(8, 500)).train()
    assert torch.equal(loaded.forward_projector.mean, model.forward_projector.mean)


def test_states_that_do_not_vary_give_finite_thoughts(make_model):
    model = make_model(standardise_states=True)
    states = model.assistant_states(QUESTIONS, 4)
    model.forward_projector.measure(states[:1])
    assert model.forward_projector(states).isfinite().all()


@pytest.mark.parametrize("projector", ["residual", "linear"])
def test_the_fast_paths_give_what_the_model_gives(make_model, projector):
    model = make_model(**ALL_THREE, projector=projector)
    model.forward_projector.measure(model.assistant_states(QUESTIONS, 4))
    batch = collate(encode_examples(model, as_examples(rows(5)), 1024, "training"))
    fast, plain = model.combine_losses(*FastPath(model)(**batch), *size_of([batch])), model(**batch)
    for name, value in fast.items():
        torch.testing.assert_close(value, plain[name], rtol=1e-4, atol=1e-5)

    prompts = [model.prompts.place(model.prompts.encode(question), 4) for question in QUESTIONS[:3]]
    thinker = Thinker(model, prompts, 2)
    assert thinker._assistant is not None
    for index, prompt in enumerate(prompts):
        torch.testing.assert_close(thinker(index), model.think(torch.tensor([prompt.ids]))[0], rtol=1e-3, atol=1e-4)


def test_statistics_fix_the_number_of_thoughts(make_model):
    model = make_model(standardise_states=True)
    ids = torch.tensor([model.prompts.encode("Why?")])
    assert model.think(ids, num_thoughts=0).shape == (1, 0, model.config.base_width)
    with pytest.raises(CycleCoTError, match="statistics of 4 thoughts"):
        model.think(ids, num_thoughts=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--states_layer", 0], "counts from 1"),
        (["--states_layer", 9], "has only 2 layers"),
        (["--states_layer", -3], "has only 2 layers"),
        (["--standardise_states", "--num_train_thoughts", 8], "Leave --num_train_thoughts out"),
    ],
)
def test_settings_without_a_meaning_are_refused(command, tmp_path, capsys, flags, message):
    assert main(["train", *command(tmp_path / "out", *flags)]) == 2
    assert message in capsys.readouterr().err


def test_such_a_model_is_trained_described_and_exported_as_a_static_prompt(command, tmp_path):
    flags = [word for name, value in ALL_THREE.items() for word in (f"--{name}", value)]
    assert main(["train", *command(tmp_path / "out", *flags)]) == 0
    assert json.loads((tmp_path / "out" / "results.json").read_text())["model"].items() >= ALL_THREE.items()
    rows = ["--dataset", "word_problems", "--max_eval_samples", "3", "--max_new_tokens", "2"]
    assert main(["export", str(tmp_path / "out"), str(tmp_path / "static"), "--static", *rows]) == 0
    assert CycleCoTForCausalLM.from_pretrained(tmp_path / "static").config.reads_as_the_paper
