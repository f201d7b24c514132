"""`cyclecot train`: flags, recipes, the output folder, and runs in processes of their own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tiny
import torch
from training_tools import SCRIPT, rows

from cyclecot import CycleCoTError
from cyclecot.model.backbones import preferred_dtype
from cyclecot.trainer.cli import COMMANDS, main
from cyclecot.trainer.commands.train import parse
from cyclecot.trainer.generation.loading import DEFAULT_PAIR
from cyclecot.trainer.runs.recipes import flags_from, run_parser, shipped_recipes


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "out"
    assert main(["train", *command(folder, "--score_base")]) == 0
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(argv, capsys):
    capsys.readouterr()
    assert main(["train", *argv]) == 2
    return capsys.readouterr().err.partition("error: ")[2]


def test_a_run_leaves_its_model_card_and_scores(finished):
    results, base = (json.loads((folder / "results.json").read_text()) for folder in (finished, finished / "base"))
    assert (results["n"], results["model"]["num_thoughts"], base["model"]["num_thoughts"]) == (5, 4, 0)
    assert results["data"]["examples_sha256"] == base["data"]["examples_sha256"]
    assert len((finished / "predictions.jsonl").read_text().splitlines()) == 5
    assert "| training_rows | 19 |" in (finished / "README.md").read_text()


def test_no_arguments_is_the_quickstart_and_a_dataset_is_not():
    assert parse([]).run.score_base and parse(["--seed", "1"]).run.max_train_samples
    flags = parse(["--dataset=gsm8k"])
    assert (flags.run.score_base, flags.run.max_train_samples) == (False, None)


@pytest.mark.parametrize(("name", "lambdas"), [("paper-llama", (0.15, 0.08)), ("paper-qwen", (0.10, 0.05))])
def test_the_papers_recipes_hold_its_settings_and_run(command, tmp_path, name, lambdas):
    model, training = (flags := parse(["--config", name])).model, flags.training
    assert (model.lambda_align, model.lambda_cycle, model.num_thoughts) == (*lambdas, 4) and name in shipped_recipes()
    assert (training.learning_rate, training.num_train_epochs, flags.backbones.dtype) == (2e-5, 10, "bfloat16")
    assert main(["train", f"--config={name}", *command(tmp_path, "--max_steps", 1)]) == 0
    assert json.loads((tmp_path / "config.json").read_text())["lambda_cycle"] == lambdas[1]


@pytest.mark.parametrize("pair", ["smollm2", "llama", "qwen"])
def test_the_best_recipes_hold_the_settings_that_were_measured(pair):
    record = Path(__file__).parents[2] / "experiments/results/svamp-softcot-0-831356d3.json"
    measured = json.loads(record.read_text("utf-8"))["settings"]
    flags = parse(["--config", f"{pair}-svamp-best"])
    if pair != "smollm2":
        paper = parse(["--config", f"paper-{pair}"]).model
        measured |= {"base_model": paper.base_model, "assistant_model": paper.assistant_model}
    measured |= {"format_version": 2}
    same = parse([f"--{key}={value}" for key, value in measured.items() if key != "seed"])
    assert (flags.model, flags.backbones, flags.training) == (same.model, same.backbones, same.training)


def test_a_flag_beats_the_recipe_and_yaml_is_read_as_people_write_it(tmp_path):
    recipe = tmp_path / "mine.yaml"
    text = "learning_rate: 2e-5\nnum_thoughts: 8\neval_strategy: no\nreport_to: []\nfast_path: false\nseed:\n"
    recipe.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    flags = parse(["--num_thoughts", "2", "--config", str(recipe)])
    training = flags.training
    assert (flags.model.num_thoughts, training.learning_rate, training.eval_strategy) == (2, 2e-5, "no")
    assert (training.fast_path, training.seed, training.report_to) == (False, 42, [])
    recipe.write_text("lr_scheduler_kwargs: {min_lr: 1e-5, mode: min}\nrun_name: 1e5")
    training = parse(["--config", str(recipe)]).training
    assert (training.lr_scheduler_kwargs, training.run_name) == ({"min_lr": 1e-5, "mode": "min"}, "1e5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_thought: 3", "unknown setting num_thought. Did you mean num_thoughts?"),
        ("num_thoughts: many", "num_thoughts cannot be 'many'"),
        ("num_thoughts: 2.5", "num_thoughts cannot be 2.5"),
        ("projector: deep", "Choose from: anchored, classifier, residual, linear"),
        ("seed: 1\nseed: 2", "line 2 sets seed again"),
        ("seed: 1\n\tdataset: x", "line 2 is not valid YAML"),
        ("a: &a [*a]", "aliases of .* stand for over"),
        ("a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)), "aliases"),
        ("- seed", "one setting on each line"),
        ("", "one setting on each line"),
    ],
)
def test_a_bad_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(CycleCoTError, match=message):
        parse(["--config", str(tmp_path / "bad.yaml")])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_in_80_lines(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert len(capsys.readouterr().out.splitlines()) <= 80


def test_the_whole_help_shows_our_flags_first(capsys):
    with pytest.raises(SystemExit):
        parse(["--help-all"])
    text = capsys.readouterr().out
    places = [text.index(f"\n  --{name}") for name in ("base_model", "dataset", "prefix_cache_gb", "adam_beta1")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning_rat 1", "Unknown flag --learning_rat. Did you mean --learning_rate?"),
        ("--num_thoughts -1", "num_thoughts must be a whole number"),
        ("--config nothing", "There is no recipe nothing"),
        ("--method other", "invalid choice"),
        ("--warmup_steps -1", "warmup_steps"),
        ("--dataset absent.jsonl", "absent.jsonl"),
        ("--base_model ./absent/model", "Cannot load ./absent/model"),
        ("--max_new_tokens 5000", "passes the base's limit of 1024"),
        ("--seed -1", "seed must be"),
        ("--do_train false", "cyclecot eval"),
        ("--overwrite_output_dir", "Did you mean --overwrite?"),
        ("--report_to nowhere", "nowhere is not supported"),
        ("--max_length 10", "Every training example is longer"),
        ("--device_map cuda:7", "not on cuda:7"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(command, tmp_path, capsys, flags, message):
    error = refusal(command(tmp_path / "out", *flags.split()), capsys)
    assert message in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_own_data_with_own_instructions(command, tmp_path):
    (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(30)))
    flags = "--dataset", tmp_path / "mine.jsonl", "--base_instruction", "Count {{ them }}.", "--max_steps", 1
    assert main(["train", *command(tmp_path, *flags)]) == 0
    assert json.loads((tmp_path / "results.json").read_text())["model"]["base_instruction"] == "Count {{ them }}."


def test_the_precision_suits_the_device_unless_it_is_chosen(command, tmp_path, monkeypatch):
    for features, dtype in (({"avx512_bf16": True}, torch.bfloat16), ({"avx2": True}, torch.float32)):
        monkeypatch.setattr(torch.cpu, "get_capabilities", features.copy)
        assert preferred_dtype("cpu") == dtype
    monkeypatch.setattr(torch.cpu, "get_capabilities", {"amx_bf16": True}.copy)
    for given, dtype in (("auto", "bfloat16"), ("float32", "float32")):
        assert main(["train", *command(tmp_path / given, "--dtype", given, "--max_steps", 1, "--use_cpu")]) == 0
        assert json.loads((tmp_path / given / "config.json").read_text())["dtype"] == dtype


def test_nothing_is_overwritten_without_being_asked(command, finished, backbones, tmp_path, capsys):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    (out / "try_cyclecot.py").write_text("mine")
    before = contents(out)
    assert "already holds a run" in refusal(command(out), capsys)
    assert "with seed 42, not 1" in refusal(command(out, "--resume_from_checkpoint", "--seed", 1), capsys)
    assert "Cannot load" in refusal(command(out, "--overwrite", "--base_model", "./absent/model"), capsys)
    assert "the base's own folder" in refusal(command(backbones["llama"], "--overwrite"), capsys)
    for flags, message in (
        ("--overwrite --lr_scheduler_type cosine_with_min_lr", "min_lr"),
        ("--overwrite --adam_beta1 2", "beta"),
        ("--overwrite --dataloader_drop_last --per_device_train_batch_size 64", "leaves no batch"),
        ("--resume_from_checkpoint --dtype bfloat16", "dtype 'float32', not 'bfloat16'"),
        (f"--resume_from_checkpoint {out / 'checkpoint-3'} --max_steps 4", "had another length"),
    ):
        assert message in refusal(command(out, *flags.split()), capsys)
    assert contents(out) == before
    (tmp_path / "README.md").write_text("mine")
    for resume in ([], ["--resume_from_checkpoint"]):
        assert "README.md" in refusal(command(tmp_path, *resume), capsys)

    assert main(["train", *command(out, "--overwrite", "--max_steps", 1)]) == 0
    assert [path.name for path in out.glob("checkpoint-*")] == ["checkpoint-1"]
    assert (out / "try_cyclecot.py").exists()
    assert (out / "notes.txt").read_text() == "mine" and not (out / "base" / "results.json").exists()


def test_a_finished_run_is_not_trained_again_unless_it_is_made_longer(command, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "README.md").unlink()
    assert main(["train", *command(out, "--resume_from_checkpoint", "--score_base")]) == 0
    assert {path.name: data for path, data in contents(out).items() if path.parent == out} == {
        path.name: data for path, data in contents(finished).items() if path.parent == finished
    }
    assert main(["train", *command(out, "--resume_from_checkpoint", "--num_train_epochs", 3)]) == 0
    assert (out / "checkpoint-9").exists()
    hashes = [json.loads((f / "results.json").read_text())["model"]["projectors_sha256"] for f in (out, finished)]
    assert hashes[0] != hashes[1]


def test_resuming_notices_a_changed_backbone_and_spares_a_model_without_checkpoints(command, tmp_path, capsys):
    base = tiny.make_backbone(tmp_path / "base", "llama")
    flags = command(tmp_path / "out", "--base_model", base, "--save_strategy", "no", "--resume_from_checkpoint")
    assert main(["train", *flags]) == 0
    before = contents(tmp_path / "out")
    assert "as it has no checkpoint" in refusal([*flags, "--num_train_epochs", "3"], capsys)
    tiny.make_backbone(base, "llama", initializer_range=0.1)
    assert "other weights than this checkpoint's base" in refusal(flags, capsys)
    assert contents(tmp_path / "out") == before


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(command, tmp_path):
    flags = "--num_train_epochs", 12, "--save_steps", 4, "--save_total_limit", 20, "--early_stopping_patience", 0
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, SCRIPT, *command(killed, *flags)], stderr=subprocess.DEVNULL) as process:
        while not (killed / "checkpoint-6").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not (killed / "model.safetensors").exists()
    assert main(["train", *command(killed, *flags, "--resume_from_checkpoint")]) == 0
    assert main(["train", *command(tmp_path / "unbroken", *flags)]) == 0
    assert (killed / "model.safetensors").read_bytes() == (tmp_path / "unbroken" / "model.safetensors").read_bytes()


RISKY = [
    "env: {CYCLECOT_TEST: 1}",
    "trust_remote_code: true",
    "metric: mine.py:size",
    "model_class: mine.py:Mine",
    "use_kernels: yes",
    "attn_implementation: some/kernel",
    "resume_from_checkpoint: last",
    "overwrite: true",
    "push_to_hub: true",
    "hub_model_id: other/model",
    "hub_token: theirs",
    "hub_private_repo: false",
    "report_to: [trackio]",
    "trackio_space_id: other/space",
]


@pytest.mark.parametrize("line", RISKY)
def test_a_recipe_alone_runs_no_code_and_sends_nothing(command, tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("open('ran', 'w').close()")
    Path("theirs.yaml").write_text(line)
    error = refusal(command("out", "--config", "theirs.yaml", "--dry_run"), capsys)
    assert line.partition(":")[0] in error and "--trust_remote_code" in error
    assert "CYCLECOT_TEST" not in os.environ and not Path("ran").exists()


def test_the_user_can_allow_or_replace_a_recipes_risky_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("CYCLECOT_TEST", "0")
    (recipe := tmp_path / "mine.yaml").write_text(f"{RISKY[0]}\nmetric: a.py:f")
    assert parse(["--config", str(recipe), "--trust_remote_code"]).run.metric == "a.py:f"
    assert os.environ["CYCLECOT_TEST"] == "1"
    recipe.write_text("metric: a.py:f\nreport_to: none\npush_to_hub: false\nattn_implementation: eager")
    assert parse(["--config", str(recipe), "--metric", "b.py:f"]).run.metric == "b.py:f"


def test_a_flag_at_its_default_value_is_still_given(make_model, backbones, tmp_path, caplog):
    make_model(num_thoughts=2).save_pretrained(tmp_path)
    start = ["--start_from", str(tmp_path), "--dataset", "svamp"]
    flags = parse([*start, "--num_thoughts", "4", *(f"--{name}={value}" for name, value in DEFAULT_PAIR.items())])
    assert vars(flags.model).items() >= DEFAULT_PAIR.items() and "keeps its own num_thoughts." in caplog.text
    unset = run_parser().checked({"start_from": tmp_path, "dataset": "svamp", "base_model": None}, "the call")
    assert flags_from(unset).model.base_model == str(backbones["llama"])


@pytest.mark.parametrize(
    "name", ["run.json", "README.md", "config.json", "tokenizer.json", "base/results.json", "checkpoint-1/config.json"]
)
def test_a_users_own_file_is_never_replaced(command, tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1, "settings": {"mine": 1}}')
    before = contents(tmp_path)
    for flags in ([], ["--overwrite"], ["--resume_from_checkpoint", "--overwrite"]):
        assert "did not write" in refusal(command(tmp_path, *flags), capsys)
    assert contents(tmp_path) == before
