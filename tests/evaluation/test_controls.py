"""`--thoughts` and `--controls`: what goes into the slots, and where the results are shown."""

import json

import pytest
import torch

from cyclecot.trainer.cli import main
from cyclecot.trainer.data import DataArguments, Example, load_data
from cyclecot.trainer.evaluation.controls import Control
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.engines import Request, generate_fast, generate_plain
from cyclecot.trainer.generation.loading import LoadArguments, Reasoner, load_reasoner

TEXTS = ["What is 30 + 4?", "Tom has 12 apples. How many?", "What is 30 + 4?", "yes or no", "A farmer had 30 eggs."]
EXAMPLES = [Example(text, "1", id=str(number)) for number, text in enumerate(TEXTS)]
SMALL = ["--dtype", "float32", "--max_eval_samples", "6", "--max_new_tokens", "6"]


def own(reasoner, examples):
    with torch.no_grad():
        return torch.cat([reasoner.model.think(torch.tensor([reasoner.encode(one.prompt, 0).ids])) for one in examples])


def given(reasoner, name, examples=EXAMPLES, training=()):
    thoughts = Control(name, training).thoughts(reasoner, examples)
    return torch.stack([thoughts[example.id] for example in examples])


def evaluate(model, folder, *flags):
    return main(["eval", str(model), "--output_dir", str(folder), *SMALL, *map(str, flags)])


def completions(folder):
    return [json.loads(line)["completion"] for line in (folder / "predictions.jsonl").read_bytes().splitlines()]


@pytest.fixture(params=["cyclecot", "coconut"])
def reasoner(request, make_model):
    return Reasoner(make_model("llama", "qwen2" if request.param == "cyclecot" else None, method=request.param))


def test_swapped_thoughts_are_always_another_questions(reasoner):
    distances = torch.cdist(given(reasoner, "swapped").flatten(1), own(reasoner, EXAMPLES).flatten(1))
    donors = [TEXTS[index] for index in distances.argmin(1)]
    assert distances.min(1).values.max() < 1e-3
    assert all(donor != text for donor, text in zip(donors, TEXTS, strict=True)) and set(donors) == set(TEXTS)


def test_noise_has_each_thoughts_length_and_depends_on_the_question_alone(reasoner):
    noise, thoughts = given(reasoner, "noise"), own(reasoner, EXAMPLES)
    torch.testing.assert_close(noise.norm(dim=-1), thoughts.norm(dim=-1))
    assert torch.cosine_similarity(noise, thoughts, dim=-1).abs().mean() < 0.3
    assert torch.cosine_similarity(noise[0], noise[1], dim=-1).abs().mean() < 0.4
    torch.testing.assert_close(given(reasoner, "noise", EXAMPLES[3:]), noise[3:], rtol=1e-4, atol=1e-4)


def test_the_mean_is_over_the_training_rows_and_zeros_are_zeros(reasoner):
    mean = given(reasoner, "mean", EXAMPLES[:2], training=EXAMPLES[2:])
    torch.testing.assert_close(mean, own(reasoner, EXAMPLES[2:]).mean(0).expand(2, -1, -1), rtol=1e-4, atol=1e-4)
    assert torch.equal(given(reasoner, "zeros"), torch.zeros(5, 4, 32))


@pytest.mark.parametrize("engine", [generate_fast, generate_plain])
def test_both_engines_put_the_given_thoughts_in_the_slots(reasoner, engine):
    prompts, thoughts = [reasoner.encode(text, 6) for text in TEXTS], given(reasoner, "noise")
    requests = [Request(ids, 0, vectors) for ids, vectors in zip(prompts, thoughts, strict=True)]
    answers = dict(engine(reasoner, requests, GenerationArguments(max_new_tokens=6, batch_size=3)))
    for index, ids in enumerate(prompt.ids for prompt in prompts):
        output = reasoner.model.generate(torch.tensor([ids]), thoughts=thoughts[index, None], max_new_tokens=6)
        assert answers[index].text == reasoner.tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)


def test_eval_runs_each_control_and_none_is_the_bare_base(checkpoint, backbones, tmp_path, capsys):
    names = ["own", "none", "zeros", "noise", "mean", "swapped"]
    for name in names:
        assert evaluate(checkpoint, tmp_path / name, "--thoughts", name) == 0
        assert json.loads((tmp_path / name / "results.json").read_text())["thoughts"] == name
    assert evaluate(backbones["llama"], tmp_path / "bare") == 0
    assert completions(tmp_path / "none") == completions(tmp_path / "bare")
    assert all(completions(tmp_path / name) != completions(tmp_path / "own") for name in names[1:4])

    reasoner, data = load_reasoner(str(checkpoint), LoadArguments()), load_data(DataArguments())
    reasoner = reasoner.on_task(data)
    examples = data.split("test", 6)
    for example, thoughts, text in zip(
        examples, given(reasoner, "swapped", examples), completions(tmp_path / "swapped"), strict=True
    ):
        ids = torch.tensor([reasoner.encode(example.prompt, 6).ids])
        output = reasoner.model.generate(ids, thoughts=thoughts[None], max_new_tokens=6)
        assert reasoner.tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True) == text

    capsys.readouterr()
    assert evaluate(checkpoint, tmp_path / "own", "--thoughts", "zeros") == 2
    assert "thoughts was None, and is now 'zeros'" in capsys.readouterr().err


def test_controls_that_have_no_meaning_are_refused(checkpoint, backbones, tmp_path, capsys):
    (tmp_path / "one.csv").write_text("question,answer\nWhat is 1 + 1?,2\n")
    for model, flags, message in [
        (backbones["llama"], ["--thoughts", "noise"], "no thoughts to replace"),
        (checkpoint, ["--thoughts", "swapped", "--dataset", tmp_path / "one.csv"], "two different questions"),
        (checkpoint, ["--thoughts", "mean", "--dataset", tmp_path / "one.csv"], "needs the training rows"),
    ]:
        assert evaluate(model, tmp_path / "out", *flags) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_card_shows_the_controls_that_were_run_on_its_own_rows(command, tmp_path, capsys):
    assert main(["train", *command(tmp_path, "--controls", "swapped", "mean")]) == 0
    assert "With another question's thoughts: " in capsys.readouterr().out
    assert evaluate(tmp_path, tmp_path / "controls" / "zeros", "--thoughts", "zeros") == 0  # other rows
    assert main(["train", *command(tmp_path, "--controls", "none", "--resume_from_checkpoint")]) == 0
    card = (tmp_path / "README.md").read_text()
    assert all(f"| {row} | " in card for row in ("No slots", "The mean thoughts", "Another question's thoughts"))
    assert "Zeros" not in card

    assert main(["train", *command(tmp_path, "--overwrite")]) == 0
    assert "In the slots" not in (tmp_path / "README.md").read_text() and not list(tmp_path.glob("controls/*/*.json"))


def test_varied_thoughts_give_each_greedy_chain_its_own_prompt_on_both_engines(checkpoint, tmp_path, monkeypatch):
    seen = []

    def both(reasoner, requests, args, done):
        seen.extend((reasoner.model.think(torch.tensor([one.prompt.ids]))[0], one.thoughts) for one in requests)
        fast, plain = (dict(engine(reasoner, requests, args)) for engine in (generate_fast, generate_plain))
        assert {index: one.ids for index, one in fast.items()} == {index: one.ids for index, one in plain.items()}
        return fast.items()

    monkeypatch.setattr("cyclecot.trainer.evaluation.runner.generate_completions", both)
    flags = [
        "--dataset",
        "word_problems",
        "--num_samples",
        3,
        "--temperature",
        0,
        "--thought_noise",
        2.0,
    ]
    assert evaluate(checkpoint, tmp_path, *flags) == 0
    lines = [json.loads(line) for line in (tmp_path / "predictions.jsonl").read_bytes().splitlines()]
    assert any(len(set(line["samples"])) == 3 for line in lines)
    assert len(seen) == len({tuple(varied.flatten().tolist()) for _, varied in seen}) == 18
    for thoughts, varied in seen:
        moved = (varied - thoughts).norm(dim=-1) / thoughts.norm(dim=-1)
        torch.testing.assert_close(moved, torch.full((4,), 2.0), atol=1e-3, rtol=0)
    assert evaluate(checkpoint, tmp_path, *flags[:-1], 0.4) == 2
    assert evaluate(checkpoint, tmp_path / "none", *flags, "--thoughts", "none") == 2
