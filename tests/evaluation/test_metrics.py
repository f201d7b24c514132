"""A user's own measure: whose code may run, and what its figure means."""

import json
from pathlib import Path

import evaluate as library
import pytest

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
