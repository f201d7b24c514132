"""Several labels for one row."""

import pytest

from cyclecot.trainer.evaluation.figures import of_labels
from cyclecot.trainer.scoring.label_sets import read_label_set


@pytest.mark.parametrize(
    ("completion", "prediction"),
    [
        ('["late", "Lost Card", "late"]', '["late", "lost_card"]'),
        ("The answer is [].", "[]"),
        ("[3, 1]", '["1", "3"]'),
        ('["other"]', '["other"]'),
        ("It is late.", None),
        ('[["late"]]', None),
    ],
)
def test_the_list_that_a_reply_states(completion, prediction):
    assert read_label_set(completion, ["late", "lost_card"]) == prediction


def test_micro_and_macro_f1():
    pairs = [('["a", "b"]', '["a"]'), ('["a"]', '["a", "c"]'), ("[]", "[]"), ('["b"]', None), ('["b"]', '["b"]')]
    figures = of_labels([{"kind": "multi_label", "answer": a, "prediction": b, "correct": a == b} for a, b in pairs])
    assert figures["micro_f1"] == pytest.approx(2 * 3 / (4 + 5))  # 3 right, of 4 given and 5 due
    assert figures["macro_f1"] == pytest.approx((1 + 0.5 + 0) / 3)
    assert figures["by_label"]["b"] == {"precision": 1, "recall": 1 / 3, "f1": 0.5, "n": 3}
