"""Which of a study's stored results of older scorers are kept."""

from types import SimpleNamespace

import pytest

from cyclecot.trainer.data import Example
from cyclecot.trainer.evaluation.runner import examples_digest
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.studies.staleness import change_in_score


@pytest.mark.parametrize(
    ("scorer", "kind", "answer", "kept"),
    [
        (1, "number", "-7", True),
        (1, "text", "card_arrival", True),
        (1, "text", "-k", False),
        (1, "text", "not guilty", False),
        (2, "text", "not guilty", True),
        (2, "text", "Казань", False),
        (2, "label", "card", False),
    ],
)
def test_results_are_kept_where_answers_are_compared_as_before(scorer, kind, answer, kept):
    examples = [Example("What?", answer, id="0")]
    score = {"examples_sha256": examples_digest(examples), "model": {}, "generation": {}, "versions": {}}
    score["versions"]["scorer"] = scorer
    data = SimpleNamespace(
        task=SimpleNamespace(kind=kind, labels=None, base_instruction="", assistant_instruction=""), examples=examples
    )
    assert change_in_score(score, data, examples, GenerationArguments()) == (
        None if kept else f"scorer {scorer}, not 3"
    )
