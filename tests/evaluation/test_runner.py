"""Evaluating tiny models: decoding, the files, and resuming after a kill."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy import stats
from transformers import HfArgumentParser, TrainingArguments

from cyclecot import CycleCoTError
from cyclecot.trainer import cli
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation import runner
from cyclecot.trainer.evaluation.folder import EVALUATION_FILES
from cyclecot.trainer.evaluation.runner import evaluate_model
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.decoding import Completion, Request, with_noise
from cyclecot.trainer.generation.engines import generate_completions
from cyclecot.trainer.generation.loading import LoadArguments, load_reasoner

ROWS = [{"question": "Tom has 12 apples. " * (n % 3) + f"What is {n} + 1?", "answer": str(n + 1)} for n in range(5)]
SAMPLING = {"max_new_tokens": 6, "num_samples": 3, "sampling_seeds": [1, 2]}


def load(folder):
    return load_reasoner(str(folder), LoadArguments(dtype="float32", device_map="cpu"))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_lines(folder):
    """The predictions, without their times."""
    lines = (folder / "predictions.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) | {"seconds": 0} for line in lines]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def argmax_tokens(reasoner, question, count):
    """Greedy decoding by plain forward passes, with no cache, no padding and no `generate`."""
    prompt, new = reasoner.encode(question, count).ids, []
    with torch.no_grad():
        for _ in range(count):
            new.append(int(reasoner.model(torch.tensor([prompt + new])).logits[0, -1].argmax()))
    return new


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data") / "sums.jsonl", ROWS)


@pytest.fixture(scope="module")
def data(dataset):
    return load_data(DataArguments(dataset=dataset), whole_as_test=True)


@pytest.fixture(scope="module")
def reasoner(checkpoint):
    return load(checkpoint)


@pytest.fixture
def run_eval(dataset, tmp_path, capsys):
    def run(model, *flags):
        usual = ["--dataset", dataset, "--output_dir", str(tmp_path / "out"), "--max_new_tokens", "4"]
        status = cli.main(["eval", str(model), *usual, *flags])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err

    return run


@pytest.mark.parametrize("family", ["qwen2", "gpt2", None])
def test_greedy_is_the_argmax_whatever_the_generation_config_says(family, backbones, checkpoint, data, tmp_path):
    reasoner = load(backbones[family] if family else checkpoint)
    expected = [argmax_tokens(reasoner, row["question"], 8) for row in ROWS]
    reasoner.model.generation_config.update(
        do_sample=True, temperature=5.0, top_k=20, repetition_penalty=3.0, num_beams=2, suppress_tokens=expected[0]
    )
    reasoner.model.train()
    evaluate_model(reasoner, data, GenerationArguments(max_new_tokens=8, batch_size=3), tmp_path)
    texts = reasoner.tokenizer.batch_decode(expected, skip_special_tokens=True)
    assert [line["completion"] for line in read_lines(tmp_path)] == texts
    assert reasoner.model.training


def test_an_end_token_ends_a_row_and_the_limit_cuts_one_off(backbones):
    reasoner = load(backbones["llama"])
    first, second = (argmax_tokens(reasoner, row["question"], 6) for row in ROWS[:2])
    end = next(token for token in first[1:] if token not in second)
    reasoner.model.generation_config.eos_token_id = end
    requests = [Request(reasoner.encode(row["question"], 6), 0) for row in ROWS[:2]]
    answers = dict(generate_completions(reasoner, requests, GenerationArguments(max_new_tokens=6)))
    assert answers[0].text == reasoner.tokenizer.decode(first[: first.index(end)], skip_special_tokens=True)
    assert [(answers[n].tokens, answers[n].cut_off) for n in (0, 1)] == [(first.index(end) + 1, False), (6, True)]


def test_the_sampler_draws_from_the_tempered_nucleus():
    chances = torch.tensor([0.4, 0.3, 0.2, 0.1])  # squared and scaled: 16, 9, 4 and 1 thirtieths
    generators = [torch.Generator().manual_seed(seed) for seed in range(3000)]
    counts = (
        with_noise(chances.log().repeat(3000, 1), generators, 0.5, 0.9).argmax(dim=-1).bincount(minlength=4).tolist()
    )
    assert counts[3] == 0
    assert stats.chisquare(counts[:3], [3000 * share / 29 for share in (16, 9, 4)]).pvalue > 0.01


def test_samples_depend_on_the_seed_and_not_on_the_batch(reasoner, data, tmp_path):
    evaluate_model(reasoner, data, GenerationArguments(**SAMPLING, batch_size=16), tmp_path / "a")
    alone = GenerationArguments(**SAMPLING | {"sampling_seeds": [2]}, batch_size=2)
    evaluate_model(reasoner, data, alone, tmp_path / "b")
    lines = read_lines(tmp_path / "a")
    assert [line for line in lines if line["seed"] == 2] == read_lines(tmp_path / "b")
    assert len({chain for line in lines for chain in line["samples"]}) == 5 * 2 * 3


def test_the_figures_and_score_gives_them_again(reasoner, data, tmp_path, monkeypatch, capsys):
    def scripted(reasoner, requests, args, done):
        """Seed 1 says 1, 2, 2 to every question. Seed 2 says nothing, and is cut off once."""
        for index in reversed(range(len(requests))):
            text = ["1", "The answer is 2.", "$2.00", "", "?", "Hm"][index % 6]
            yield index, Completion(text, tokens=10, cut_off=text == "Hm", seconds=0.25)

    monkeypatch.setattr(runner, "generate_completions", scripted)
    results = evaluate_model(reasoner, data, GenerationArguments(**SAMPLING), tmp_path)
    expected = {"accuracy": 0.1, "n": 5, "answers": 10, "no_answer": 5, "cut_off": 5, "tokens_per_answer": 30}
    expected |= {"seconds_per_answer": 0.75, "accuracy_by_seed": {"1": 0.2, "2": 0.0}, "model": reasoner.describe()}
    assert {name: results[name] for name in expected} == expected
    assert json.loads((tmp_path / "results.json").read_text("utf-8")) == results

    assert cli.main(["score", str(tmp_path / "predictions.jsonl")]) == 0
    again = json.loads(capsys.readouterr().out)
    assert again.pop("versions").items() <= results["versions"].items()
    assert again.items() <= results.items()


@pytest.mark.parametrize("settings", [{"max_new_tokens": 6}, SAMPLING])
def test_a_killed_run_goes_on_to_the_same_files(settings, reasoner, data, tmp_path, monkeypatch):
    args = GenerationArguments(**settings, batch_size=2)
    unbroken = evaluate_model(reasoner, data, args, tmp_path / "unbroken")
    generated, path = [], tmp_path / "out" / "predictions.jsonl"

    def watched(*arguments):
        assert sorted(arguments[3].values()) == sorted(chain.tokens for _, chain in generated)
        for item in generate_completions(*arguments):
            generated.append(item)
            yield item
            if len(generated) == 3 * args.num_samples:
                assert path.read_bytes().count(b"\n") == 3  # on disk already
                raise KeyboardInterrupt

    monkeypatch.setattr(runner, "generate_completions", watched)
    with pytest.raises(KeyboardInterrupt, match="Run the same command"):
        evaluate_model(reasoner, data, args, tmp_path / "out")
    assert not (tmp_path / "out" / "results.json").exists()
    path.write_bytes(path.read_bytes() + '{"id": "é'.encode()[:-1])

    resumed = evaluate_model(reasoner, data, args, tmp_path / "out")
    assert len(generated) == 5 * len(args.seeds) * args.num_samples
    assert read_lines(tmp_path / "out") == read_lines(tmp_path / "unbroken")
    assert resumed | {"seconds_per_answer": 0} == unbroken | {"seconds_per_answer": 0}


def test_eval_keeps_to_its_own_files_and_repeats_nothing(run_eval, checkpoint, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "README.md").write_text("mine")
    results = run_eval(checkpoint)
    files = contents(out)
    assert files.keys() == {"README.md", *EVALUATION_FILES}
    assert (results["n"], results["cut_off"], results["generation"]["temperature"]) == (5, 5, 0)
    assert run_eval(checkpoint) == results
    assert contents(out) == files
    assert run_eval(checkpoint, "--batch_size", "1")["seconds_per_answer"] == results["seconds_per_answer"]
    assert run_eval(checkpoint, "--max_eval_samples", "2", "--overwrite")["n"] == len(read_lines(out)) == 2
    assert (out / "README.md").read_text() == "mine"


def test_other_settings_are_never_mixed_in(run_eval, checkpoint, backbones, tmp_path):
    run_eval(checkpoint)
    files = contents(tmp_path / "out")
    edited = write_rows(tmp_path / "sums.jsonl", [ROWS[0] | {"answer": "9"}, *ROWS[1:]])
    assert "max_new_tokens was 4, and is now 5" in run_eval(checkpoint, "--max_new_tokens", "5")
    assert "rows was 5, and is now 2" in run_eval(checkpoint, "--max_eval_samples", "2")
    assert "examples_sha256" in run_eval(checkpoint, "--dataset", edited)
    assert "num_thoughts" in run_eval(checkpoint, "--num_thoughts", "1")
    assert "base_instruction" in run_eval(checkpoint, "--base_instruction", "Guess.")
    assert "base_model" in run_eval(backbones["gpt2"])
    assert contents(tmp_path / "out") == files


def test_folders_of_one_name_are_told_apart_by_their_weights(run_eval, checkpoint, backbones, tmp_path):
    def copy(family, place, changed):
        folder = shutil.copytree(backbones[family], tmp_path / place / family)
        weights = load_file(folder / "model.safetensors")
        weights["model.embed_tokens.weight"][77, 5] += changed
        save_file(weights, folder / "model.safetensors")
        return str(folder)

    base, assistant = copy("llama", "changed", 1e-3), copy("qwen2", "changed", 1e-3)
    results = run_eval(checkpoint, "--dtype", "float32")
    assert str(backbones["llama"].parent) not in json.dumps(results)
    assert run_eval(checkpoint, "--dtype", "float32", "--base_model", copy("llama", "moved", 0)) == results
    assert "base_fingerprint" in run_eval(checkpoint, "--dtype", "float32", "--base_model", base)
    assert "assistant_fingerprint" in run_eval(checkpoint, "--dtype", "float32", "--assistant_model", assistant)
    assert load(base).describe() != load(backbones["llama"]).describe()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("eval_settings.json", None, "nothing says which settings"),
        ("results.json", '{"format_version": 2}', "Upgrade cyclecot"),
        ("predictions.jsonl", "oops\n", "line 1 is damaged"),
    ],
)
def test_files_that_cannot_be_trusted_stay_as_they_are(name, text, cause, reasoner, data, tmp_path):
    args = GenerationArguments(max_new_tokens=1)
    evaluate_model(reasoner, data, args, tmp_path)
    (tmp_path / name).unlink()
    if text:
        (tmp_path / name).write_text(text)
    files = contents(tmp_path)
    with pytest.raises(CycleCoTError, match=cause):
        evaluate_model(reasoner, data, args, tmp_path)
    assert contents(tmp_path) == files


def test_two_runs_cannot_share_a_folder(reasoner, data, tmp_path, monkeypatch):
    args = GenerationArguments(max_new_tokens=1)
    monkeypatch.setattr(runner, "generate_completions", lambda *_: evaluate_model(reasoner, data, args, tmp_path))
    with pytest.raises(CycleCoTError, match="Another evaluation"):
        evaluate_model(reasoner, data, args, tmp_path)


def test_a_long_prompt_is_found_before_anything_is_written(run_eval, checkpoint, tmp_path):
    long = write_rows(tmp_path / "long.jsonl", [*ROWS, {"id": "essay", "question": "x y " * 900, "answer": "1"}])
    assert "Question " in run_eval(checkpoint, "--dataset", long)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--batch_size 0",
        "--max_eval_samples 0",
        "--temperature nan",
        "--top_p 1.5",
        "--sampling_seeds 1 1",
        "--num_samples 3 --temperature 0",
    ],
)
def test_bad_flags_are_named_before_the_model_is_loaded(run_eval, flags, tmp_path):
    assert flags.split()[0] in run_eval(tmp_path / "no such model", *flags.split())


def test_which_instructions_a_checkpoint_gets(run_eval, checkpoint, make_model, data, tmp_path):
    def instructions(task_name, *flags):
        folder = shutil.copytree(checkpoint, tmp_path / "model", dirs_exist_ok=True)
        stored = {"task_name": task_name, "base_instruction": "Base.", "assistant_instruction": "Assistant."}
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | stored))
        model = run_eval(folder, "--overwrite", "--max_eval_samples", "1", *flags)["model"]
        return model["base_instruction"], model["assistant_instruction"]

    assert instructions("word_problems", "--dataset", "word_problems") == ("Base.", "Assistant.")
    assert instructions("my_file") == ("Base.", "Assistant.")
    assert instructions("my_file", "--base_instruction", "Mine.") == ("Mine.", "Assistant.")
    assert instructions("aqua") == (data.task.base_instruction, "Assistant.")  # its statistics hold for that one
    make_model(projector="residual").save_pretrained(checkpoint := tmp_path / "residual")
    assert instructions("aqua") == (data.task.base_instruction, data.task.assistant_instruction)


def test_the_flags_fit_beside_the_trainers():
    parser = HfArgumentParser([GenerationArguments, TrainingArguments])
    flags = parser.parse_args(["--sampling_seeds", "1", "2", "--temperature", "0.5"])
    assert (flags.sampling_seeds, flags.temperature, flags.max_new_tokens) == ([1, 2], 0.5, 512)
