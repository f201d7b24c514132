"""The scorer's verdicts on the ways that models write answers."""

import json
from fractions import Fraction
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclecot import CycleCoTError
from cyclecot.trainer.scoring.scorer import KINDS, infer_kind, score_answer

PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "extra"
needs_published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published model outputs are not here")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
PLACES = ["bank", "river bank", "library", "post office", "a safe"]


@pytest.mark.parametrize(
    ("completion", "prediction"),
    [
        ("She pays $29.00 in all.", "29"),
        ("The answer is 1,000.", "1000"),
        ("The answer is -10", "-10"),
        (r"So \boxed{\frac{1}{2}}", "0.5"),
        ("The answer is 12. No, 4 were left out. The answer is 16.", "16"),
        ("The answer is 18 apples, over 3 days.", "18"),
        ("I cannot tell.", None),
        ("", None),
        ("The answer is 7. Or rather, the answer is", "7"),
        ("**Final Answer:** **$1,234.50** for 2 people", "1234.5"),
        ("**Answer**: 42 (that is 6 x 7)", "42"),
        ("### Final Answer\n\n42 pens in 3 boxes", "42"),
        ("The final answer is:\n\\[\n\\boxed{\\$1{,}200}\n\\]\nThat took 3 steps.", "1200"),
        (r"The answer is $\boxed{18 \text{ cm}^2}$.", "18"),
        (r"\boxed{\textbf{18}}", "18"),
        (r"\boxed{-\dfrac{3}{4}}", "-0.75"),
        (r"The answer is $-\frac{3}{4}$", "-0.75"),
        (r"The answer is -\frac{3}{4}", "-0.75"),
        (r"\boxed{2\frac12}", "2.5"),
        (r"\boxed{10\,000}", "10000"),
        (r"\boxed{x = 5}", "5"),
        (r"\boxed{45^\circ}", "45"),
        (r"\boxed{25\%}", "25%"),
        (r"\boxed{1.5 \times 10^{3}}", "1500"),
        (r"\boxed{17", "17"),
        ("The answer is −$5.", "-5"),
        ("The answer is $-5.", "-5"),
        ("The answer is $.50", "0.5"),
        ("The answer is minus 5.", "-5"),
        ("The answer is 2½ hours.", "2.5"),
        ("The answer is 1/3.", "1/3"),
        ("The answer is 3,5 €.", "3.5"),
        ("The answer is 1.250,50 €.", "1250.5"),
        ("The answer is -$ 5.", "-5"),
        ("The answer is Rs. 1,00,000.", "100000"),
        ("The answer is 1.8 million.", "1800000"),
        ("The answer is 2e-3.", "0.002"),
        ("The answer is １２.", "12"),
        ("The answer is twenty-one.", "21"),
        ("The answer is two hundred and five apples.", "205"),
        ("The answer is about 60 km/h after 2 hours.", "60"),
        ("The answer is 3 + 4 = 7 apples, over 2 days.", "7"),
        ("The answer is 1/2 or 0.5.", "0.5"),
        ("The answer is 12 or 16.", None),
        ("The answer is 9. The answer is not 12.", "9"),
        ("The answer is 18. Let me check the answer: 18 - 3 = 15.", "18"),
        ("To determine the answer: 3 apples and 4 more. So 7.", "7"),
        ("Answer - 7 of 9", "7"),
        ("Answer: She has 3 and finds 4. So she has 7.", "7"),
        ("Answer:\n1. Add 3 and 4.\n2. That makes 7.", "7"),
        ("So he pays **$64** for 16 glasses.", "64"),
        ("The room has 24 m².", "24"),
        ("She has 10-3", "3"),
        ("Left over:\n- 5 apples", "5"),
        ("He counts 1,2,3", "3"),
        ("3 + 4 = <<3+4=7>>7\n#### 7\nNext is 8", "7"),
        ("#### 1. Add\n3 + 4 = 7\n#### 2. Double\nIt makes 14.", "14"),
        ("It is 6.\nA: 7 of 9", "7"),
        ("<think>The answer is 3.</think>She has 5.", "5"),
        ("<think>The answer is 3.</think>I cannot tell.", None),
        ("<think>So far she has 3", "3"),
        ("<answer>12</answer> in 2 steps", "12"),
        ("The answer (in digits) is 7.\nThat took 3 steps.", "7"),
        ("The answer, in dollars, is 7 for 3 pens.", "7"),
        ("The answer to the original problem is 7, after 3 steps.", "7"),
        ("**Answer (in cm):** 7\nThat took 3 steps.", "7"),
        ("The answer is 90 - 35, which is 55.", "55"),
        ("The answer is 6 times 7, which equals 42 pens in 2 boxes.", "42"),
        ("The answer is $2,000 - $1,200 = $800.", "800"),
        ("The answer is 18, which is 3 more than 15.", "18"),
        ("The answer is 18, 3 more than before.", "18"),
        (r"The answer is \sqrt{16} = 4.", "4"),
        ("The answer is 42!", "42"),
        ("The answer to the first part is 5. So she has 13.", "13"),
        ("The answer to 8 + 5 is 13, in 2 steps.", "13"),
        ("The answer to the nearest cent is $3.33, for 3 pens.", "3.33"),
        ("The answer is 5! = 120.", "120"),
        ("The answer is not 12.", None),
        ("The answer is 12. Wait, the answer is not 12. She has 16.", "16"),
        (r"\boxed{3} or \boxed{8}", None),
        ("analysisPerhaps the answer is 12. No, two were sold.assistantfinal10", "10"),
        ("<|channel|>analysis<|message|>The answer is 12<|end|><|start|>assistant<|channel|>final<|message|>10", "10"),
        ("[THINK]The answer is 12.[/THINK]10", "10"),
        (" 8 + 5 = 13. The answer is 13.\n\nQuestion: What is 2 + 2?\nAnswer: 4", "13"),
        (" 13\nQ: What is 2 + 2?\nA: 4", "13"),
        ("So \\boxed{13}.\n\n**Problem 2:** What is 2 + 2? \\boxed{4}", "13"),
        ("It is 13.<|endoftext|>Human: What is 2 + 2?", "13"),
        ("Question: What is 8 + 5?\nThe answer is 13.\n\nQuestion: What is 2 + 2?\nThe answer is 4.", "13"),
        ("In 2 parts:\nQuestion: How many red?\nAnswer: 8\nQuestion: And in all?\nAnswer: 13", "13"),
        ("Here are 2 steps.\n\n**Problem:** Add 8 and 5.\nThe answer is 13.", "13"),
        ("The answer is 1/0.", None),
        ("The answer is " + "9" * 5000, None),
    ],
)
def test_numbers_are_read(completion, prediction):
    assert score_answer(completion, prediction or "1", kind="number") == (prediction, prediction is not None)


@pytest.mark.parametrize(
    ("stated", "gold", "correct"),
    [
        ("10", "-10", False),
        ("-10", "10", False),
        ("1000", "1,000", True),
        ("18", "Two nines.\n#### 18", True),
        ("1000001", "1000000", False),
        ("12345678901234567891", "12345678901234567890", False),
        ("25%", "25", True),
        ("25%", "0.25", True),
        ("0.25", "25%", True),
        ("0.25", "25", False),
        ("50/7", "7.14", True),
        ("7.142857", "7.14", True),
        ("7.1", "7.14", False),
        ("7.146", "7.14", False),
        ("7.004", "7.00", False),
        ("0.54", "0.5", False),
        ("0.014", "0.01", False),
        ("0.333", "1/3", True),
        ("0.3", "1/3", False),
        (r"2\sqrt{3}", "2", False),
        ("2^5", "2", False),
        ("3 + 4", "3", False),
        ("3:30", "3", False),
        (r"\boxed{48}", r"48^\circ", True),
        ("12 degrees", r"12^\circ", True),
        ("6.2 m", r"6.2 \text{ metres}", True),
        ("5 in all", "5 km", True),
        ("60 kilometers per hour", "60 km/h", True),
        ("5 miles", "5 km", False),
        ("7 dogs", "7 cats", False),
        ("0.3", "0.30000000000000004", True),
        ("3", "2.9999999999999996", True),
        ("2/3", "0.6666666666666666", True),
        ("2.7", "2.700000047683716", True),
        ("0.30000000000000004", "0.3", True),
        ("0.3000001", "0.30000000000000004", False),
        ("0.1", "0.1000000001", False),
        ("3, 8", "3,8", True),
    ],
)
def test_numbers_are_compared(stated, gold, correct):
    assert score_answer(f"The answer is {stated}.", gold).correct is correct


@pytest.mark.parametrize(
    ("completion", "prediction"),
    [
        ("Answer: (C), a safe bet", "C"),
        ("The answer is a library.", "C"),
        ("Answer: A good guess is (D).", "D"),
        ("The answer is A because money is kept there.", "A"),
        ("The answer is A.", "A"),
        ("the answer is b", "B"),
        ("The correct option is **D) post office**.", "D"),
        (r"\boxed{\text{(B)}}", "B"),
        (r"The answer is $\boxed{B}$", "B"),
        ("The answer is option C, not (A).", "C"),
        ("The answer is (C), and (A) is wrong.", "C"),
        ("The answer is (A). No, the answer is (B).", "B"),
        ("The answer is the River Bank.", "B"),
        ("The answer is library, since a bank has no books.", "C"),
        ("The answer is a safe.", "E"),
        ("C", "C"),
        ("B. river bank\nOption A has no water.", "B"),
        ("(A) is wrong. So I pick (D). Hope that helps!", "D"),
        ("C is correct. Option A has no books.", "C"),
        ("So it must be D.", "D"),
        ("You would go to the library, not the bank.", "C"),
        ("A person could go anywhere.", None),
        ("I cannot tell.", None),
        ("The answer is (A) or (B).", None),
        ("The answer is bank or library.", None),
        ("The answer is (H).", None),
        ("Take (A). The answer is none of these.", None),
        ("(A) bank\n(B) river bank\n(C) libr", None),
    ],
)
def test_choices_are_read(completion, prediction):
    assert score_answer(completion, "C", PLACES) == (prediction, prediction == "C")


@pytest.mark.parametrize(
    ("stated", "prediction"),
    [("5", "A"), ("-5", "B"), ("5.50", "C"), ("$1200", "D"), ("01/02/2003", "E"), ("55", None), ("2003", None)],
)
def test_an_option_given_by_its_value(stated, prediction):
    choices = ["5", "-5", "5.5", "Rs. 1,200", "01/02/2003"]
    assert score_answer(f"The answer is {stated}.", "A", choices).prediction == prediction


def test_an_option_may_start_with_not():
    assert score_answer("The answer is not enough data.", "B", ["enough data", "not enough data"]) == ("B", True)


def test_any_of_several_answers_is_right():
    verdicts = [score_answer(f"The answer is {city}.", ["New York", "NYC"]) for city in ("New York", "NYC", "York")]
    assert verdicts == [("new york", True), ("nyc", True), ("york", False)]
    assert score_answer("The answer is a pair.", ["2", "a pair"], kind="number").correct
    with pytest.raises(CycleCoTError, match="empty"):
        score_answer("2", [])


def test_both_letters_of_a_repeated_option_are_right():
    verdicts = [score_answer(f"The answer is {letter}.", "C", ["4", "5", "4"]).correct for letter in "ABC"]
    assert verdicts == [True, False, True]


@pytest.mark.parametrize(
    ("completion", "prediction"),
    [
        ("The answer is yes.", "yes"),
        ("Yes, it looks so. But the answer is **No**.", "no"),
        ("Answer: False", "no"),
        (r"\boxed{\text{Yes}}", "yes"),
        ("Yes, there is no doubt.", "yes"),
        ("No, although the first part is true.", "no"),
        ("So the claim is not true.", "no"),
        ("There is no way to know.", None),
        ("The answer is no longer known.", None),
        ("The answer is yes or no.", None),
        ("I must say yes or no.", None),
        ("At first the answer is yes. On reflection, the answer (yes or no) is no.", "no"),
    ],
)
def test_yes_and_no_are_read(completion, prediction):
    assert score_answer(completion, "True") == (prediction, prediction == "yes")


@pytest.mark.parametrize(
    ("completion", "gold", "correct"),
    [
        ("The answer is **the Eiffel Tower**. It is tall.", "Eiffel tower", True),
        ("The answer is Paris, because it is the capital.", "Paris", True),
        ("The answer is St. Louis.", "St. Louis", True),
        ("The answer is the U.S.A.", "USA", True),
        ("Let me see.\nparis", "Paris", True),
        ("The answer is Paris or Rome.", "Paris", False),
        ("The answer is not Paris.", "Paris", False),
        ("The answer is 007.", "007", True),
        ("The answer is 7.", "007", False),
        ("The answer is C.", "C++", False),
        ("The answer is 東京。", "東京", True),
        ("The answer is not guilty.", "Not guilty", True),
        ("The answer is guilty. No, the answer is not guilty.", "guilty", False),
        ("The answer is Paris. The answer is not Rome.", "Paris", True),
        ("The answer is correct.", "correct", True),
        ("The answer is card_arrival.", "card_arrival", True),
        (r"The answer is **card\_arrival**!", "card_arrival", True),
        ("The answer is reverted_card_payment?", "reverted_card_payment?", True),
        ("The answer is refund not showing up.", "Refund_not_showing_up", True),
        ("The answer is (Paris).", "Paris", True),
        ("Cities:\n- Paris", "Paris", True),
        ("The answer is well known.", "well-known", True),
        ("The answer is COVID 19.", "COVID-19", True),
        ("The answer is $k$.", "k", True),
        ("The answer is ing.", "-ing", False),
        ("The answer is items(0).", "items[0]", False),
    ],
)
def test_text_is_matched_whole(completion, gold, correct):
    assert score_answer(completion, gold).correct is correct


@pytest.mark.parametrize(
    ("answers", "kind"),
    [
        (["1,000", "-2.5", "$3", "1/2"], "number"),
        (["007", "seven dwarfs", "1.2.3"], "text"),
        (["Yes", "false"], "yes_no"),
        (["A", "(C)"], "choice"),
    ],
)
def test_the_kind_is_inferred(answers, kind):
    assert set(map(infer_kind, answers)) == {kind}


@pytest.mark.parametrize(("gold", "kind"), [("many", "number"), ("F", "choice"), ("maybe", "yes_no"), (" ", "text")])
def test_a_gold_answer_that_nothing_can_match_is_refused(gold, kind):
    with pytest.raises(CycleCoTError, match="gold answer"):
        score_answer("The answer is 1.", gold, PLACES, kind)


@seeded
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from(["{}", "{:,}", "{}.00", "**{:,}**", "${:,}", r"$\boxed{{{}}}$", "{} apples in 3 days"]),
)
def test_any_integer_in_any_dress(value, dress):
    completion = f"First 2 + 2 = 4. The answer is {dress.format(value)}."
    assert score_answer(completion, str(value)) == (str(value), True)
    assert not score_answer(completion, str(value + 1)).correct


@seeded
@given(st.integers(-999, 999), st.integers(1, 999))
def test_any_fraction_keeps_its_value(top, bottom):
    assert Fraction(score_answer(rf"\boxed{{\frac{{{top}}}{{{bottom}}}}}", "1").prediction) == Fraction(top, bottom)


@seeded
@given(st.text("abcXYZé019 .,-+/'()$%&", min_size=1, max_size=20).filter(lambda text: any(map(str.isalnum, text))))
def test_a_training_target_is_right_for_its_own_answer(answer):
    assert score_answer(f"Some steps.\nThe answer is {answer}.", answer, kind="text").correct


PIECES = [*"0179AaBİſ٣.,-/:=*$%{}()^ \n½²", "answer is ", r"\boxed{", r"\frac", "####", "or", "no", "e", "</think>"]
PIECES += ["not ", "!", "[", '"', "\\", "x", "\nQ:", " km"]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_completion_raises(completion):
    for kind, gold in zip(KINDS, ["1 m", "A", "no", "b", "x+1", "[1]", "no", "[]"], strict=True):
        with mock.patch("cyclecot.trainer.scoring.formulas.equivalent", return_value=False):
            prediction, correct = score_answer(completion, gold, ["1", "no"], kind)
        assert prediction or not correct


@needs_published
def test_the_published_gsm8k_verdicts():
    rows = map(json.loads, (PUBLISHED / "gsm8k_example_model_solutions.jsonl").read_text("utf-8").splitlines())
    agreed = [
        score_answer(solution["solution"], row["ground_truth"].rpartition("A: ")[2]).correct == solution["is_correct"]
        for row in rows
        for solution in row.values()
        if isinstance(solution, dict)
    ]
    assert len(agreed) == 5276
    assert all(agreed)


@needs_published
def test_the_published_date_understanding_accuracy():
    rows = json.loads((PUBLISHED / "bbh_date_understanding_cot_outputs.json").read_text("utf-8"))["outputs"]
    assert sum(score_answer(row["prediction"], row["target"]).correct for row in rows) / len(rows) == 0.872
