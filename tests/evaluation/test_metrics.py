"""A user's own measure: whose code may run, and what its figure means."""

import json
from pathlib import Path

import evaluate as library
import pytest
from datasets import Features, List, Value
from own_tasks import save

from cyclecot import CycleCoTError
from cyclecot.trainer import evaluate
from cyclecot.trainer.cli import main
from cyclecot.trainer.evaluation import METRIC_PATH

LINES = [{"answer": "5", "completion": "5"}, {"answer": "6", "completion": "It is 7."}]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lines.jsonl").write_text("\n".join(map(json.dumps, LINES)))
    return "lines.jsonl"


@pytest.fixture
def loaded(monkeypatch):
    """The names that `evaluate.load` was asked for."""
    names = []
    monkeypatch.setattr(library, "load", lambda name: names.append(name) or (lambda completion, answer: 1))
    return names


@pytest.mark.parametrize("name", ["a/b", "a\\b", "..%2Fa%2Fb"])
def test_a_strangers_space_runs_only_if_it_is_trusted(name, file, loaded, capsys):
    Path("a/b").mkdir(parents=True)  # `evaluate` passes over a folder without a script, and asks the Hub
    assert main(["score", file, "--metric", name]) == 2 and "--trust_remote_code" in capsys.readouterr().err
    with pytest.raises(CycleCoTError, match="--trust_remote_code"):
        evaluate("no/model", "word_problems", metric=name)
    assert loaded == []
    assert main(["score", file, "--metric", name, "--trust_remote_code"]) == 0
    with pytest.raises(CycleCoTError, match="at least 1"):
        evaluate("no/model", "word_problems", metric=name, trust_remote_code=True, max_eval_samples=0)
    assert loaded == [name, name]


def test_the_librarys_own_metrics_and_a_folder_need_no_trust(file, loaded):
    assert main(["score", file, "--metric", "rouge"]) == main(["score", file, "--metric", METRIC_PATH]) == 0
    assert loaded == ["rouge", str(Path(METRIC_PATH, "answer_accuracy.py"))]


class Precision(library.Metric):
    """The share of all written words that a reference has. Like BLEU, it is no mean, and fails on no words."""

    def _info(self):
        text = Value("string")
        forms = [Features(predictions=text, references=one) for one in (text, List(text))]
        return library.MetricInfo(
            description="", citation="", features=forms if self.config_name == "lists" else forms[0]
        )

    def _compute(self, predictions, references):
        known = [(one if isinstance(one, str) else " ".join(one)).split() for one in references]
        hits = [word in words for text, words in zip(predictions, known, strict=True) for word in text.split()]
        return {"precision": sum(hits) / len(hits)}


@pytest.mark.parametrize(("config", "right"), [("lists", 3), ("texts", 2)])
def test_score_gives_the_corpus_figure_of_each_seed(config, right, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(library, "load", lambda name: Precision(config, keep_in_memory=True))
    rows = [("on", "on"), ("left right x x x x x", ["left", "right"]), ("", "off")]
    lines = [{"id": str(n), "seed": 0, "completion": said, "answer": gold} for n, (said, gold) in enumerate(rows)]
    lines += [line | {"seed": 1, "completion": "x"} for line in lines]
    assert main(["score", save(tmp_path / "lines.jsonl", lines), "--metric", "precision"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["score"] == pytest.approx((right / 8 + 0) / 2)
    assert results["score_is_corpus"] and results["score_ci_low"] is None


def test_train_validation_and_eval_give_the_corpus_figure(command, tmp_path):
    """The metric's `n` is 1 for each row alone."""
    flags = ["--metric", METRIC_PATH, "--metric_key", "n", "--metric_for_best_model", "score", "--score_base"]
    assert main(["train", *command(tmp_path, *flags, "--num_train_epochs", 1)]) == 0
    for folder in (tmp_path, tmp_path / "base"):
        assert json.loads((folder / "results.json").read_text())["score"] == 5
    assert json.loads((tmp_path / "run.json").read_text())["finished"]["training"]["validation_score"] == 5
    options = {"metric": METRIC_PATH, "metric_key": "n", "max_eval_samples": 3, "max_new_tokens": 2}
    assert evaluate(tmp_path, "word_problems", **options)["score"] == 3
