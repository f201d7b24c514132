"""A unit may be left out, but not changed."""

import pytest

from cyclecot.trainer.evaluation import score_answer


@pytest.mark.parametrize(
    ("said", "gold", "right"),
    [
        ("5 cents", "$5", False),
        ("5 dollars", "$5", True),
        ("5 apples", "$5$", True),
        ("5 cm^3", "5 cm^2", False),
        ("5 cm^2", "5 cm", False),
        ("5 square centimetres", "5 cm^2", True),
        ("5 cups", "5 cups", True),
        ("5", "5 cm^2", True),
        ("11", "11 (buns)", True),
        ("11 buns in all", "11 (buns)", True),
        ("6.0", "6 (pieces of cake)", True),
        ("5 miles", "5 (km)", False),
        ("5", "5 (million)", False),
        ("3", "3 (x + 1)", False),
        ("C#", "C", False),
    ],
)
def test_units(said, gold, right):
    assert score_answer(f"The answer is {said}.", gold).correct == right
