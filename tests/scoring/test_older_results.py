"""Which of a study's stored results of scorer 1 are kept."""

from types import SimpleNamespace

import pytest

from cyclecot.trainer.data import Example
from cyclecot.trainer.evaluation.runner import examples_digest
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.studies.staleness import change_in_score


@pytest.mark.parametrize(
    ("kind", "answer", "kept"),
    [("number", "-7", True), ("text", "card_arrival", True), ("text", "-k", False), ("text", "not guilty", False)],
)
def test_results_are_kept_where_answers_are_compared_as_before(kind, answer, kept):
    examples = [Example("What?", answer, id="0")]
    score = {"examples_sha256": examples_digest(examples), "model": {}, "generation": {}, "versions": {"scorer": 1}}
    data = SimpleNamespace(task=SimpleNamespace(kind=kind, base_instruction="", assistant_instruction=""))
    assert change_in_score(score, data, examples, GenerationArguments()) == (None if kept else "scorer 1, not 2")
