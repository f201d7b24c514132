"""Punctuation, labels and numbers outside English."""

import pytest

from cyclecot.trainer.evaluation import score_answer


@pytest.mark.parametrize(
    ("completion", "gold", "kind", "right"),
    [
        ("जयपुर।", "जयपुर", "text", True),
        ("दिल्ली!", "दिल्ली", "text", True),
        ("«Казань»", "Казань", "text", True),
        ("„Köln“", "Köln", "text", True),
        ("「東京」。", "東京", "text", True),
        ("لاہور۔", "لاہور", "text", True),
        ("Երևան։", "Երևան", "text", True),
        ("कमी", "कम", "text", False),
        ("The answer is «B»।", "B", "choice", True),
        ("答案是4万。", "4", "number", False),
        ("答案是4万。", "40000", "number", True),
        ("答案是4万5000。", "5000", "number", False),
        ("1亿3千5百万", "135000000", "number", True),
        ("答案是4千克。", "4", "number", True),
        ("Ответ: 2,5 млн", "2500000", "number", True),
        ("Es sind 3 Millionen.", "3", "number", False),
        ("The answer is 5 miles.", "5", "number", True),
        ("The answer is 5 lakhs.", "5 lakhs", "number", True),
        (r"The final answer is $\boxed{9^{\text{th}}}$ floor.", "9", "math", True),
        (r"\boxed{2^\mathrm{nd}}", "2", "number", True),
        (r"\boxed{9^{t}}", "9", "number", False),
    ],
)
def test_a_verdict(completion, gold, kind, right):
    assert score_answer(completion, gold, kind=kind).correct == right


@pytest.mark.parametrize(
    ("completion", "label"), [("Это не жалоба.", None), ("यह कमी है", None), ("«Жалоба».", "жалоба"), ("कम। बस।", "कम")]
)
def test_a_label_that_is_only_mentioned_is_no_answer(completion, label):
    assert score_answer(completion, "жалоба", ["жалоба", "вопрос", "कम"], "label").prediction == label
