"""The kind label, and predictions without a gold answer."""

import pytest

from cyclecot.trainer.evaluation.predictions import score_predictions
from cyclecot.trainer.evaluation.results import tally
from cyclecot.trainer.scoring.scorer import read_answer, score_answer

LABELS = ["card", "card_arrival", "Top-up failed", "C", "C++", "not_received", "1"]


@pytest.mark.parametrize(
    ("completion", "label"),
    [
        ("card_arrival", "card_arrival"),
        ("**Card arrival**.", "card_arrival"),
        ("The answer is card_arrival.", "card_arrival"),
        ("The answer is not_received.", "not_received"),
        ("I would file this under card arrival, I think.", None),
        ("top-up failed. The card is fine.", "Top-up failed"),
        ("This is about C++", None),
        ("**Label:** C++", "C++"),
        ("The category is card, because it was lost.", "card"),
        ("The answer is card or C.", None),
        ("The label is not card.", None),
        ("It is not card_arrival but card", None),
        ("<think>card?</think>C", "C"),
        ("card_arrival_estimate", None),
        ("Either card or C++", None),
        ("About 1.5 days", None),
        ("", None),
    ],
)
def test_a_label_is_read(completion, label):
    assert score_answer(completion, "card", LABELS, "label") == (label, label == "card")


def test_without_the_set_a_mention_is_not_enough():
    assert score_answer("Card.", "card", kind="label").correct
    assert not score_answer("card or cash", "card", kind="label").correct


def test_macro_f1():
    pairs = [("a", "a"), ("a", "a"), ("a", "b"), ("b", "b"), ("c", "?")]
    figures = tally(
        score_predictions(
            {"answer": gold, "completion": said, "kind": "label", "labels": [*"abc"]} for gold, said in pairs
        )
    )
    assert figures["macro_f1"] == pytest.approx((4 / 5 + 2 / 3 + 0) / 3)
    assert figures["by_label"]["b"] == {"precision": 0.5, "recall": 1, "f1": 2 / 3, "n": 1}


@pytest.mark.parametrize(
    ("completion", "kind", "prediction"),
    [
        ("3 + 4 = 7\nThe answer is 7.", "number", "7"),
        ("So the answer is (B).", "choice", "B"),
        ("No, it is not.", "yes_no", "no"),
        ('Here: {"b": 1, "a": [2]}', "json", '{"a": [2], "b": 1}'),
        ("[1, 2]", "json", "[1, 2]"),
        ("It is big. The answer is New York.", "text", "New York"),
        ("In box 3.\nOn the bus.", "text", "In box 3.\nOn the bus."),
        ("I cannot say", "number", None),
    ],
)
def test_a_prediction_needs_no_gold_answer(completion, kind, prediction):
    assert read_answer(completion, kind) == prediction
