"""The commands that need no model, the metric, and the statistics behind them."""

import csv
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
from fractions import Fraction

import pytest
from scipy import stats

from cyclecot.trainer import cli
from cyclecot.trainer.evaluation.intervals import accuracy_interval, difference_interval, paired_p_value
from cyclecot.trainer.evaluation.predictions import read_predictions


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return path


def run_folder(folder, verdicts, questions=None, **results):
    lines = [
        {"id": str(n), "question": f"Question {n}?", "answer": "1", "completion": "1" if right else "2"}
        for n, right in zip(questions or range(len(verdicts)), verdicts, strict=True)
    ]
    write(folder / "predictions.jsonl", lines)
    write(folder / "results.json", [{"format_version": 1, **results}])
    return str(folder)


@pytest.fixture
def score(tmp_path, capsys):
    def score(lines, *flags):
        status = cli.main(["score", str(write(tmp_path / "p.jsonl", lines)), *flags])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err

    return score


def test_score_needs_only_answers_and_completions(score):
    results = score(
        [
            {"answer": "1,000", "completion": "It is $1000.", "correct": False},
            {"answer": -3, "completion": "The answer is 3"},
            {"answer": 0, "completion": "The answer is 0"},
            {"answer": "5", "completion": None},
            {"answer": "B", "completion": "The answer is blue.", "choices": ["red", "blue"]},
        ]
    )
    assert (results["accuracy"], results["n"], results["no_answer"]) == (3 / 5, 5, 1)
    assert results["cut_off"] is results["tokens_per_answer"] is None


def test_the_kind_comes_from_each_answer_or_the_flag(score):
    lines = [{"answer": "007", "completion": "The answer is 7"}, {"answer": "12", "completion": "So $12.00"}]
    assert score(lines)["accuracy"] == 0.5
    assert score(lines, "--answer_kind", "number")["accuracy"] == 1


def test_score_reads_a_table(tmp_path, capsys):
    with open(tmp_path / "p.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [
                ["Answer", "Completion", "choices", "cut_off"],
                ["B", "Hm.\nThe answer is blue.", '["red", "blue"]', "FALSE"],
                ["A", "", '["red", "blue"]', "TRUE"],
            ]
        )
    assert cli.main(["score", str(tmp_path / "p.csv")]) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["accuracy"], results["no_answer"], results["cut_off"]) == (0.5, 1, 1)


@pytest.mark.parametrize(
    ("samples", "correct"),
    [(["5", "$7.00", "7"], True), (["?", "?", "7"], True), (["7", "5"], True), (["5", "7"], False), (["?"], False)],
)
def test_votes_count_values_and_ties_go_to_the_first(score, samples, correct):
    assert score([{"answer": "7", "completion": "", "samples": samples}])["accuracy"] == correct


def test_seeds_give_a_deviation_and_do_not_narrow_the_interval(score):
    right = {0: 2, 1: 4, 2: 9}  # seed: how many of 10 questions
    results = score(
        {"id": str(n), "seed": seed, "answer": "1", "completion": str(int(n < count))}
        for seed, count in right.items()
        for n in range(10)
    )
    assert (results["accuracy"], results["n"], results["answers"]) == (0.5, 10, 30)
    assert results["accuracy_by_seed"] == {"0": 0.2, "1": 0.4, "2": 0.9}
    assert results["accuracy_std"] == pytest.approx(statistics.stdev([0.2, 0.4, 0.9]))
    assert (results["ci_low"], results["ci_high"]) == pytest.approx(
        stats.binomtest(5, 10).proportion_ci(0.95, "wilson")
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"answer": "1"}, "no 'completion'"),
        ({"answer": "", "completion": "1"}, "gold answer is empty"),
        ({"answer": "1", "completion": ["1"]}, "'completion' must be text"),
        ({"answer": "C", "completion": "C", "choices": ["x", "y"]}, "one of the choices"),
        ({"answer": "1", "completion": "1", "tokens": "many"}, "'tokens' must be a number"),
        ({"answer": "1", "completion": "1", "id": "q", "seed": 0}, "only once"),
    ],
)
def test_a_bad_line_is_named(score, line, cause):
    message = score([{"answer": "1", "completion": "1", "id": "q", "seed": 0}, line])
    assert "p.jsonl, line 2" in message
    assert cause in message


def test_gold_numbers_that_a_spreadsheet_changed_do_not_pass_in_silence(score, tmp_path, capsys):
    lines = [{"answer": answer, "completion": "The answer is 2.5"} for answer in ("2,5", "1.250", "#N/A", "3")]
    assert "line 2: the gold answer may be 1.250 or 1250" in score(lines)
    del lines[1]
    assert cli.main(["score", str(write(tmp_path / "p.jsonl", lines))]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["accuracy"] == 1 / 3
    assert "compared as text, such as '#N/A'" in printed.err


def test_one_list_does_not_make_a_file_ambiguous(score):
    lines = [
        {"answer": gold, "completion": f"The answer is {said}."} for gold, said in [("37,200", 37200), ("3,8",) * 2]
    ]
    assert score(lines)["accuracy"] == 1
    assert "line 1: the gold answer may be 37200 or 37.200" in score([*lines, {"answer": "2,5", "completion": ""}])


def test_a_file_of_mathematical_answers_needs_no_flag(score):
    pairs = [("(4,9)", "(4, 9)"), ("37,200", "37200"), ("1.125", r"\frac98"), ("3,8", "3, 8"), (r"\text{east}", "East")]
    results = score({"answer": gold, "completion": rf"So $\boxed{{{said}}}$."} for gold, said in pairs)
    assert (results["accuracy"], results["kind"]) == (1, "math, text")


def test_a_row_of_totals_is_left_out_with_a_note(tmp_path, capsys):
    (tmp_path / "p.csv").write_text("id,answer,completion\n1,3,3\n2,4,4\nTotal,7,\n")
    assert cli.main(["score", str(tmp_path / "p.csv")]) == 0
    printed = capsys.readouterr()
    assert [json.loads(printed.out)[name] for name in ("accuracy", "n")] == [1, 2]
    assert "line 4 is left out" in printed.err


def test_a_line_may_have_several_answers_or_a_json_one(score):
    lines = [
        {"answer": "New York", "other_answers": ["NYC"], "completion": "NYC"},
        {"answer": ["New York", "NYC"], "completion": "NYC"},
        {"answer": {"n": 1.5, "ok": True, "m": 2}, "completion": '{"ok": true, "m": 2, "n": 1.50}'},
        {"answer": ["a", "b"], "kind": "json", "completion": '["a", "b"]'},
    ]
    assert score(lines)["accuracy"] == 1
    assert score(line | {"completion": "a"} for line in lines)["accuracy"] == 0
    assert "gold answer is empty" in score([{"answer": [], "completion": "a"}])


def test_a_missing_or_empty_file_is_refused(score, tmp_path, capsys):
    assert "p.jsonl" in score([])
    assert cli.main(["score", str(tmp_path / "absent.jsonl")]) == 2
    assert "absent.jsonl" in capsys.readouterr().err


@pytest.mark.parametrize(("right", "n"), [(0, 1), (0, 20), (7, 20), (20, 20), (1100, 1319)])
def test_the_interval_is_wilsons(right, n):
    assert accuracy_interval(right / n, n) == pytest.approx(stats.binomtest(right, n).proportion_ci(0.95, "wilson"))


def test_the_test_with_seeds_counts_every_way_to_flip_the_signs():
    differences = [Fraction(n, 6) for n in (6, 4, 4, -2, 3, 0, -3, 2, 6)]
    sums = [
        sum(sign * difference for sign, difference in zip(signs, differences, strict=True))
        for signs in itertools.product((1, -1), repeat=len(differences))
    ]
    expected = statistics.mean(abs(total) >= abs(sum(differences)) for total in sums)
    assert paired_p_value(differences) == pytest.approx(expected)
    assert paired_p_value([Fraction(0)] * 5) == 1


@pytest.mark.parametrize("seeds", [1, 3])
def test_the_paired_interval_covers_the_true_difference(seeds):
    rng, covered = random.Random(0), 0
    for _ in range(400):
        chances = [rng.choice([0.05, 0.85]) for _ in range(40)]  # B's chance is always 0.1 higher
        differences = [
            Fraction(sum((rng.random() < p + 0.1) - (rng.random() < p) for _ in range(seeds)), seeds) for p in chances
        ]
        low, high = difference_interval(differences)
        covered += low <= 0.1 <= high
    assert 0.92 <= covered / 400 <= 0.995


def test_compare_pairs_the_questions(tmp_path, capsys):
    a = run_folder(tmp_path / "a", [0] * 9 + [1] * 2 + [1] * 9, generation={"max_new_tokens": 8})
    b = run_folder(tmp_path / "b", [1] * 9 + [0] * 2 + [1] * 10, generation={"max_new_tokens": 9})
    assert cli.main(["compare", a, b, "--json"]) == 0
    printed = capsys.readouterr()
    comparison = json.loads(printed.out)
    assert [comparison[name] for name in ("n", "gained", "lost", "only_in_b")] == [20, 9, 2, 1]
    assert (comparison["accuracy_a"], comparison["accuracy_b"], comparison["difference"]) == (0.55, 0.9, 0.35)
    assert comparison["p_value"] == pytest.approx(stats.binomtest(9, 11).pvalue)
    centre, reach = 7 / 22, 1.959964 * ((9.5 + 2.5) - 7**2 / 22) ** 0.5 / 22  # the formula for a 2 x 2 table
    assert (comparison["ci_low"], comparison["ci_high"]) == pytest.approx((centre - reach, centre + reach))
    assert [change["id"] for change in comparison["changed"]] == [str(n) for n in range(11)]
    assert "max_new_tokens: 8 in A, 9 in B" in printed.err

    assert cli.main(["compare", a, b]) == 0
    text = capsys.readouterr().out
    assert "+35.0 points" in text
    assert "lost 10: Question 10?\n  gold: 1   A: 1   B: 2" in text
    assert "Question 11?" not in text


def test_compare_refuses_what_cannot_be_paired(tmp_path, capsys):
    a = run_folder(tmp_path / "a", [1, 0])
    others = {
        "no question in common": run_folder(tmp_path / "other", [1, 0], questions=[5, 6]),
        "Upgrade cyclecot": run_folder(tmp_path / "newer", [1, 0], format_version=2),
        "has no results.json": str(tmp_path),
    }
    for cause, b in others.items():
        assert cli.main(["compare", a, b]) == 2
        assert cause in capsys.readouterr().err


def test_score_and_compare_start_without_torch(tmp_path):
    a = run_folder(tmp_path / "a", [1, 0])
    script = f"""
import sys
from cyclecot.trainer import cli
assert cli.main(["score", {a!r}]) == cli.main(["compare", {a!r}, {a!r}]) == 0
assert not {{"torch", "transformers", "datasets"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_metric_loads_offline(tmp_path):
    script = """
import json, evaluate
from cyclecot.trainer.evaluation import METRIC_PATH
metric = evaluate.load(METRIC_PATH)
numbers = metric.compute(predictions=["The answer is -10", "10", "?"], references=["-10"] * 3)
choices = metric.compute(predictions=["The answer is blue."], references=["B"], choices=[["red", "blue"]])
print(json.dumps([numbers, choices]))
"""
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_EVALUATE_OFFLINE": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    numbers, choices = json.loads(run.stdout)
    assert (numbers["correct"], numbers["accuracy"], numbers["no_answer"]) == ([True, False, False], 1 / 3, 1)
    assert choices["accuracy"] == 1


def test_small_letters_under_listed_options_are_choices(tmp_path):
    row = {"question": "Which is red? a) sky b) rose", "answer": "b", "completion": "The answer is (B) rose."}
    for question, kind in ((row["question"], "choice"), ("Which letter follows a?", "text")):
        (tmp_path / "a.jsonl").write_text(json.dumps(row | {"question": question}))
        [line] = read_predictions(tmp_path / "a.jsonl")
        assert (line["kind"], line["correct"]) == (kind, kind == "choice")
