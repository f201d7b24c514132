"""Reading a study, and the tables that made-up results give."""

import csv
import hashlib
import json

import pytest

from cyclecot.trainer.cli import main
from cyclecot.trainer.commands.study import write_report
from cyclecot.trainer.evaluation.comparison import compare_predictions
from cyclecot.trainer.studies.grid import Grid
from cyclecot.trainer.studies.records import Records
from cyclecot.trainer.studies.shards import steps_of_shard
from cyclecot.trainer.studies.study_file import read_study

LEAST = "datasets: [svamp]\nmethods: {cyclecot: }\n"


def grid_of(text, folder, *flags):
    (folder / "mine.yaml").write_text(text, encoding="utf-8")
    grid = Grid(read_study(str(folder / "mine.yaml"), list(flags)), Records(folder))
    grid.records.prepare()
    return grid


def store(grid, verdicts, cut_off=0):
    """One string of verdicts for each step."""
    for step, correct in zip(grid.steps(), verdicts, strict=False):
        task, n = grid.task(step, {}), len(correct)
        score = {"accuracy": correct.count("1") / n, "n": n, "answers": n, "correct": correct, "cut_off": cut_off}
        score |= {"tokens_per_answer": 9, "seconds_per_answer": 1, "examples_sha256": "x", "also_in_training": 0}
        score |= {
            "model": {"base_model": "b", "base_revision": "1234", "dtype": "float32"},
            "generation": {"max_new_tokens": 9},
        }
        grid.records.update(task.run, scores={one.id: score for one in task.scorings})


def test_a_table_gives_the_mean_the_deviation_and_the_paired_interval(tmp_path):
    text = "datasets: svamp\nseeds: [0, 1]\nmethods:\n  Zero-shot:\n  SoftCoT: {paper: {svamp: 85.37}}\n"
    grid, verdicts = grid_of(text, tmp_path), ["1100000000", "1111010000", "0111111100"]
    store(grid, verdicts, cut_off=1)

    def lines(*seeds):
        line = {"answer": "1", "prediction": None}
        return [
            line | {"id": n, "seed": seed, "correct": one[n] == "1"}
            for seed, one in enumerate(seeds)
            for n in range(10)
        ]

    paired = compare_predictions(lines(verdicts[0]), lines(*verdicts[1:]))
    interval = f"+40.0 ({100 * paired['ci_low']:+.1f} to {100 * paired['ci_high']:+.1f})"
    report = write_report(grid)
    assert f"| SoftCoT | 60.0 ± 14.1 | 85.37 | 2 | {interval} | 9 | 10.0 |" in report
    assert "The base: b at 1234, in float32.\n" in report
    assert "SoftCoT: 10 % of the answers were cut off at 9 tokens." in report
    assert rf"SoftCoT & 60.0 $\pm$ 14.1 & 85.37 & 2 & {interval}" in (tmp_path / "mine" / "tables.tex").read_text()
    row = list(csv.DictReader((tmp_path / "mine" / "accuracy.csv").read_text().splitlines()))[1]
    assert (row["accuracy"], row["difference against Zero-shot"], row["accuracy_in_paper"]) == ("0.6", "0.4", "0.8537")


def test_a_table_says_what_has_not_run(tmp_path):
    grid = grid_of("datasets: svamp\nseeds: [0, 1]\nmethods: {softcot: , lora: }", tmp_path)
    store(grid, ["10"])
    report = write_report(grid)
    assert "| softcot | 50.0 | 1 of 2 |" in report and "| lora | not run | 0 of 2 |" in report


def test_the_overview_marks_missing_seeds_and_takes_no_mean_over_them(tmp_path):
    grid = grid_of("datasets: [svamp, aqua]\nseeds: [0, 1]\nmethods: [softcot]", tmp_path)
    store(grid, ["10", "11", "10"])
    assert "| softcot | 50.0 ± 0.0 | 100.0 (1 of 2 seeds) |\n" in write_report(grid)


@pytest.mark.parametrize("shards", [2, 3])
def test_no_two_shards_can_need_the_same_run(tmp_path, shards):
    text = """
    datasets: svamp
    seeds: [0, 1]
    search: {learning_rate: [1, 2]}
    methods: {cyclecot: {max_new_tokens: [4, 8]}, Fixed: {method: cyclecot, learning_rate: 2}, softcot: , lora: }"""
    grid = grid_of(text, tmp_path)
    parts = [steps_of_shard(grid, shard, shards) for shard in range(1, shards + 1)]
    runs = [{grid.task(step, {"learning_rate": rate}).run.id for step in part for rate in (1, 2)} for part in parts]
    assert all(parts) and sum(map(len, runs)) == len(set().union(*runs))
    assert sorted(str(step) for part in parts for step in part) == sorted(map(str, grid.steps()))


def test_transfer_is_compared_with_the_model_of_the_domain(tmp_path):
    text = """
    datasets: [{train: aqua}, {train: svamp, test: aqua}]
    methods: {cyclecot: {paper: {aqua: 70, aqua from svamp: 60}}}"""
    grid = grid_of(text, tmp_path)
    store(grid, ["1110", "1000"])
    report = write_report(grid)
    assert "| cyclecot, trained on AQuA | 75.0 | 70.00 | 1 |  |" in report
    assert "| cyclecot, trained on SVAMP | 25.0 | 60.00 | 1 | -50.0 (" in report


def test_names_stay_text_in_every_format(tmp_path):
    name = r"=A1|<b>$\input{x}_&"
    grid = grid_of(f"title: '# {name}'\ndatasets: svamp\nmethods: {{'{name}': {{method: softcot}}}}", tmp_path)
    store(grid, ["10"])
    report, folder = write_report(grid), tmp_path / "mine"
    assert r"| =A1\|\<b\>\$\\input{x}\_\& | 50.0 |" in report
    assert (
        r"=A1\textbar{}\textless{}b\textgreater{}\$\textbackslash{}input\{x\}\_\&"
        in (folder / "tables.tex").read_text()
    )
    assert next(csv.DictReader((folder / "accuracy.csv").read_text().splitlines()))["method"] == f"'{name}"


def test_flags_and_methods_beat_a_dataset_which_beats_the_study_and_its_recipe(tmp_path):
    (tmp_path / "base.yaml").write_text(
        "dataset: gsm8k\nmax_steps: 1\nmax_length: 1\nlora_rank: 1\nnum_thoughts: 1\noptim: sgd"
    )
    text = """
    config: base.yaml
    settings: {max_steps: 2, max_length: 2, lora_rank: 2, num_thoughts: 2}
    datasets: [{train: svamp, settings: {max_steps: 3, max_length: 3, lora_rank: 3}}]
    methods: {cyclecot: {max_length: 4}}"""
    grid = grid_of(text, tmp_path, "--max_steps", "5")
    expected = {"max_steps": 5, "max_length": 4, "lora_rank": 3, "num_thoughts": 2, "optim": "sgd"}
    assert grid.task(grid.steps()[0], {}).run.settings == expected | {
        "method": "cyclecot",
        "dataset": "svamp",
        "seed": 0,
    }


def test_other_seeds_follow_the_files_own_search(tmp_path):
    (tmp_path / "mine.yaml").write_text(LEAST + "seeds: [3, 4]\nsearch: {learning_rate: [1, 2]}")
    grid = Grid(read_study(str(tmp_path / "mine.yaml"), [], seeds=[4]), Records(tmp_path))
    assert [(step.seed, bool(step.trial)) for step in grid.steps()] == [(3, True), (3, True), (4, False)]


def test_only_a_trial_that_diverged_has_lost(tmp_path):
    grid = grid_of(LEAST + "search: {learning_rate: [1, 2]}", tmp_path)
    first, second, last = grid.steps()
    grid.records.update(grid.task(first, {}).run, training={"validation_lm": 1.0})
    grid.records.update(grid.task(second, {}).run, error="Another run is writing.")
    assert grid.choice(last.arm, last.training) is None
    grid.records.update(grid.task(second, {}).run, diverged=True)
    assert grid.choice(last.arm, last.training) == {"learning_rate": 1}


def test_a_run_keeps_its_name_however_its_settings_are_written(tmp_path):
    def name(settings):
        grid = grid_of(f"datasets: svamp\nmethods: {{softcot: {{{settings}}}}}", tmp_path)
        return grid.task(grid.steps()[0], {}).run.id

    same = ["learning_rate: 1e-3, max_steps: 2", "max_steps: 2, learning_rate: 0.001, batch_size: 3, lambda_cycle: 1"]
    assert name(same[0]) == name(same[1]) != name("learning_rate: 1e-2, max_steps: 2")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("methods: {cyclecot: }", [], "lists no datasets"),
        (LEAST + "seed: 1", [], "unknown key 'seed' in the study. Did you mean 'seeds'?"),
        (LEAST + "seeds: [1, 1]", [], "each only once"),
        (LEAST + "seeds: [a]", [], "whole numbers"),
        (LEAST + "baseline: Cyclecot", [], "Did you mean 'cyclecot'?"),
        (LEAST + "settings: {learning_rat: 1}", [], "Did you mean learning_rate?"),
        (LEAST + "settings: {push_to_hub: true}", [], "cyclecot push"),
        (LEAST + "search: {learning_rate: [fast]}", [], "learning_rate cannot be 'fast'"),
        (LEAST + "search: {learning_rate: [1]}\nsettings: {eval_strategy: no}", [], "Set eval_strategy to epoch"),
        (LEAST + "search: {batch_size: [2, 8]}", [], "per_device_train_batch_size"),
        ("datasets: svamp\nmethods: {softcot: {num_thoughts: [1, 8]}}", ["--num_thoughts", "2"], "would undo"),
        (LEAST + "search: {rationales: [given, self]}", [], "rationales changes those"),
        ("datasets: svamp\nmethods: {lora: {max_new_tokens: [4, 8]}}", ["--max_new_tokens", "2"], "beats them"),
        ("datasets: svamp\nmethods: {softcot: {lambda_cycle: [0, 1]}}", [], "all give the same result"),
        ("datasets: svamp\nmethods: {lora: {lm_reduction: sum}}", [], "takes neither"),
        ("datasets: [/a/data.csv, /b/data.csv]\nmethods: [lora]", [], "one file name"),
        ("datasets: [{train: aqua, test: gsm8k}]\nmethods: [lora]\nsplit: validation", [], "Leave `test` out"),
        (LEAST + "settings: {trust_remote_code: true}", [], "trust_remote_code runs code"),
        (LEAST + "search: {metric: [a.py:f]}", [], "metric runs code"),
        ("datasets: [{train: svamp, settings: {report_to: all}}]\nmethods: [lora]", [], "report_to sends logs"),
        ("datasets: svamp\nmethods: {softcot: {model_class: a.py:A}}", [], "model_class runs code"),
        ("datasets: svamp\nmethods: {softcot: {model_class: a.py:A}}", ["--trust_remote_code"], "Cannot load the"),
        (LEAST + "split: train", [], "test or validation"),
        (
            LEAST + f"search: {{max_steps: {list(range(1, 200))}, max_length: {list(range(1, 200))}}}",
            [],
            "the limit is",
        ),
        (LEAST, ["--seed", "1"], "List it under seeds"),
        (LEAST, ["--shard", "3/2"], "K from 1 to N"),
        (LEAST, ["--max_step", "1"], "Did you mean --max_steps?"),
        (LEAST, ["--report_only"], "holds no results"),
        ("datasets: svamp\nmethods: {Soft CoT: }", [], "Soft CoT needs `like:` an earlier entry, or `method:`"),
        ("datasets: svamp\nmethods:\n  lora:\n  lora:", [], "line 4 sets lora again"),
        ("datasets: svamp\nmethods: {a: {like: b}}", [], "no earlier method"),
        ("datasets: svamp\nmethods: {lora: {controls: [zeros]}}", [], "takes no controls"),
        ("datasets: svamp\nmethods: {softcot: {controls: [zero]}}", [], "no control 'zero'"),
        ("datasets: svamp\nmethods: {softcot: {paper: {gsm8k: 1}}}", [], "unknown key 'gsm8k'"),
        ("datasets: svamp\nmethods: {softcot: {num_thoughts: [1], max_steps: [1]}}", [], "List one"),
        ("datasets: svamp\nmethods: {coconut: {num_thoughts: 3}}", [], "coconut on svamp, seed 0: Coconut adds"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(tmp_path, capsys, text, flags, message):
    (tmp_path / "mine.yaml").write_text(text.replace("svamp", "word_problems"))
    assert main(["study", str(tmp_path / "mine.yaml"), "--output_dir", str(tmp_path / "out"), *flags]) == 2
    assert message.replace("svamp", "word_problems") in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("head", "method", "stored_as", "is_reused"),
    [
        ("format_version: 1", "cyclecot: ", {}, True),
        ("format_version: 1", "cyclecot: ", {"format_version": 1}, True),
        ("format_version: 2", "cyclecot: ", {"format_version": 2}, True),
        ("", "cyclecot: ", {"format_version": 3}, True),
        ("", "cyclecot: ", {"format_version": 2}, False),
        ("", "cyclecot: {projector: anchored}", {"projector": "anchored"}, False),
        ("", "cyclecot: ", {}, False),
        ("", "cyclecot: {projector: residual}", {}, True),
        ("", "lora: ", {}, False),
        ("", "lora: {num_train_epochs: 1}", {"num_train_epochs": 1.0}, True),
    ],
)
def test_a_stored_run_is_reused_where_the_study_still_means_it(tmp_path, head, method, stored_as, is_reused):
    grid = grid_of(f"{head}\ndatasets: svamp\nmethods: {{{method}}}", tmp_path)
    name = method.partition(":")[0]
    settings = json.dumps({"method": name, "dataset": "svamp", "seed": 0} | stored_as, sort_keys=True)
    stored = tmp_path / "results" / f"svamp-{name}-0-{hashlib.sha256(settings.encode()).hexdigest()[:8]}.json"
    stored.write_text('{"format_version": 1}')
    assert (grid.records.path(grid.task(grid.steps()[0], {}).run) == stored) == is_reused
