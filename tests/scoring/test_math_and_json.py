"""The kinds `math` and `json`."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cyclecot.trainer.scoring import symbolic
from cyclecot.trainer.scoring.scorer import infer_kind, score_answer

SAME = [
    ("(4, 9)", "(4,9)"),
    ("5t^2 - 3t - 8", "5t^2-3t-8"),
    ("2300400", r"2,\! 300,\! 400"),
    (r"(3, \dfrac{\pi}{2})", r"\left( 3, \frac{\pi}{2} \right)"),
    ("3 - p", "-p + 3"),
    ("(x+1)^2", "x^2 + 2x + 1"),
    (r"\frac{1}{\sqrt2}", r"\frac{\sqrt{2}}{2}"),
    ("2√3", r"\sqrt{12}"),
    ("2*sqrt(3)", r"2\sqrt{3}"),
    ("x² + π", r"\pi + x^{2}"),
    ("1 < x", "x > 1"),
    ("x ≥ 1", r"x \geq 1"),
    ("[-2, 7]", r"x \in [-2,7]"),
    (r"2 < x \le 8", "(2, 8]"),
    (r"(-\infty, 2) \cup (3, \infty)", r"(-\infty,2)\cup(3,\infty)"),
    ("-2, 1", "1,-2"),
    (r"x = 1 \text{ or } x = -2", "1,-2"),
    (r"1 + \sqrt{19}, 1 - \sqrt{19}", r"1 \pm \sqrt{19}"),
    ("y = 3 + 2x", "y = 2x + 3"),
    ("5", "x=5"),
    ("-5i + 6", "6 - 5i"),
    ("120", "5!"),
    (r"2\sqrt{3} \text{ cm}", r"2\sqrt3"),
    (r"4\pi \approx 12.57", r"4\pi"),
    ("52_{8}", "52_8"),
    ("12π cm²", r"12\pi"),
    (r"\mathbf{2x}", "2x"),
    ("1", r"1 \text{ apple}"),
    ("2y = 4 - 2x", "x + y = 2"),
    (r"\begin{pmatrix} -\frac{1}{3} \\ 2 \end{pmatrix}", r"\begin{pmatrix} -1/3 \\ 2 \end{pmatrix}"),
    ("Evelyn", r"\text{Evelyn}"),
    ("C", r"\text{(C)}"),
    (r"\frac 59", r"\dfrac{5}{9}"),
    ("15", r"15\mbox{ cm}^2"),
]
DIFFERENT = [
    (r"\frac{\sqrt{5}}{4}", r"-\frac{\sqrt{5}}{4}"),
    ("k", "-k"),
    ("-k", "k"),
    (r"\sqrt{7}", r"-\sqrt{7}"),
    ("p + 3", "-p + 3"),
    ("a - b", "-b"),
    ("[2, 8]", "(2, 8)"),
    ("(2, 8)", "[2, 8]"),
    ("(2, 8]", "[2, 8)"),
    (r"\{2, 8\}", "(2, 8)"),
    ("(9, 4)", "(4, 9)"),
    ("[8, 2]", "[2, 8]"),
    ("[8, 2]", "[9, 3]"),
    ("x > 1", "x < 1"),
    (r"x \ge 1", "x > 1"),
    (r"x \ne 1", "x = 1"),
    ("n", "n!"),
    ("n!", "n"),
    ("(a+b)c", "a+(bc)"),
    ("2", "2t"),
    ("2ab", "2c"),
    ("52_9", "52_8"),
    (r"\frac{1}{2^{98}}", r"\frac{1}{2^{99}}"),
    ("1", "1,-2"),
    ("x^2 + 1 = 0", "x^2 + 2 = 0"),
    ("0", "x + y = 0"),
    ("f'(x)", "f(x)"),
    ("3/x", "3"),
    (r"30^\circ, 60^\circ", r"30^\circ"),
    ("3(x + 1)", "3"),
    (r"0.\overline{3}", "0"),
    ("20 °F", "20 °C"),
    ("3.14", r"\pi"),
    *((formula, "3") for formula in [r"\sqrt{3}", "x > 3", "(3, 4)", "3, 4", "3x", "3 + i", "3!", r"\pm 3"]),
    *((formula, "3") for formula in [r"\frac{\pi}{3}", r"3\pi", "x + 3", r"[3, \infty)", r"3 \le x"]),
]


@pytest.mark.parametrize("kind", [None, "math"])
@pytest.mark.parametrize(("stated", "gold"), SAME)
def test_notation_does_not_matter(stated, gold, kind):
    assert score_answer(rf"First, $2 + 2 = 4$. So we get $\boxed{{{stated}}}$.", gold, kind=kind).correct


@pytest.mark.parametrize("kind", [None, "math", "text"])
@pytest.mark.parametrize(("stated", "gold"), DIFFERENT)
def test_signs_brackets_and_relations_matter(stated, gold, kind):
    assert not score_answer(rf"So we get $\boxed{{{stated}}}$.", gold, kind=kind).correct


@pytest.mark.parametrize("gold", sorted({gold for _, gold in SAME + DIFFERENT}))
def test_a_training_target_is_right_for_its_own_formula(gold):
    assert score_answer(f"Some steps.\nThe answer is {gold}.", gold, kind="math").correct


@pytest.mark.parametrize(
    ("completion", "gold", "correct"),
    [
        ("The answer is $x + 1$, since $x > 0$.", "1+x", True),
        ("Final Answer: The final answer is $(4, 9)$. I hope it is correct.", "(4,9)", True),
        ("The answer is the point (4, 9), as shown.", "(4,9)", True),
        ("**Answer:** **x + 1**", "1+x", True),
        ("The answer is:\n\\[\n  x +\n 1.\n\\]\nThat took 3 steps.", "1+x", True),
        (r"Thus the range is \([2, 8)\).", "[2,8)", True),
        ("x + 1", "1+x", True),
        (r"The roots are $\boxed{8}$ and $\boxed{3}$.", "3,8", True),
        ("The answer is 3 and 8.", "3,8", True),
        ("The answer is 3.8.", "3,8", False),
        (r"$\boxed{k}$ or $\boxed{-k}$", "-k", False),
        ("The answer is $k$ or $-k$.", "-k", False),
        ("The answer is not $-k$.", "-k", False),
        ("The answer is k.", "-k", False),
        (r"\boxed{2^{10}}", "1,024", True),
        (r"\boxed{x + 1}", r"Add one: $\boxed{1 + x}$", True),
        (r"\boxed{5 \text{ kg}}", r"5 \text{ km}", False),
    ],
)
def test_formulas_are_read(completion, gold, correct):
    assert score_answer(completion, gold, kind="math").correct is correct


def test_threads_get_their_own_verdicts_and_a_slow_comparison_ends(monkeypatch, caplog):
    def verdict(n):
        return score_answer(rf"\boxed{{x + {n}}}", f"{n - n % 2} + x").correct

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdict, range(2, 10))) == [True, False] * 4
        with monkeypatch.context() as patch:
            patch.setattr(symbolic, "MAX_SECONDS", 0.5)
            started = time.perf_counter()
            assert not pool.submit(score_answer, r"\boxed{9^{9^{9^{9}}} + x}", "x + 1").result().correct
        assert time.perf_counter() - started < 4
        assert "took over 0.5 s" in caplog.text
        assert pool.submit(verdict, 10).result()


def test_plain_numbers_start_no_other_process():
    script = """
import subprocess, sys
from cyclecot.trainer.scoring.scorer import score_answer
subprocess.Popen = None
assert [score_answer(f"The answer is {n}.", "7", kind="math").correct for n in (7, 8)] == [True, False]
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


TICKET = '{"queue": "billing", "product": "Vega Desk"}'


@pytest.mark.parametrize(
    ("completion", "gold", "correct"),
    [
        ('{"product": "Vega Desk", "queue": "billing"}', TICKET, True),
        ('Here:\n```json\n{\n  "queue": "billing",\n  "product": "Vega Desk"\n}\n```\nSee [1].', TICKET, True),
        (f'<think>{{"queue": </think>For x in [0, 1), I get {TICKET}', TICKET, True),
        (f'The answer is {TICKET}. The form was {{"queue": "..."}}.', TICKET, True),
        (f'{TICKET}\n\nQuestion: Next?\nAnswer: {{"queue": "sales"}}', TICKET, True),
        (f'{TICKET} No: {{"queue": "sales"}}', TICKET, False),
        ('{"queue": "billing", "product": "Vega Desk', TICKET, False),
        ('{"queue": "billing product", "Vega": "Desk"}', TICKET, False),
        ('{"queue": "Billing", "product": "Vega Desk"}', TICKET, False),
        ('{"queue": "sales", "queue": "billing", "product": "Vega Desk"}', TICKET, False),
        (f'{{"ticket": {TICKET}', TICKET, False),
        (f"[{TICKET}]", TICKET, False),
        ('{"answer": "caf\\u00e9 }", "n": 1.0}', '{"n": 1, "answer": "café }"}', True),
        ('{"n": true}', '{"n": 1}', False),
        ('{"n": "1"}', '{"n": 1}', False),
        ('["b", "a"]', '["a", "b"]', False),
        (r"\boxed{[1,2,3]}", "[1, 2, 3]", True),
        ('The answer is "a b".', '"a b"', True),
        ("The answer is null.", "null", True),
        ("[" * 5000 + "]" * 5000, "[]", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_json_is_compared_as_values(completion, gold, correct):
    assert score_answer(completion, gold, kind="json").correct is correct


@pytest.mark.parametrize(
    ("kind", "answers"),
    [
        ("math", ["-k", "(4,9)", "[2, 8]", "x > 1", r"\sqrt{7}", "2k", "n!", "1,-2", "3, 5, 7", "$x+1$", "2^5", "a/b"]),
        ("json", [TICKET, "[]", '["a"]', "[1, 2, 3]"]),
        ("number", [r"48^\circ", r"6.2 \text{ metres}", "5 km", "60 km/h", "18 apples", r"\$18.90", "20 °C"]),
        ("text", ["card_arrival", "reverted_card_payment?", "C++", "N/A", "10-12", "2020-01-05", "01/02/2003", "3rd"]),
        ("text", ["3 pm", "3:30", "4 July", "x-ray", "Yahoo!", r"\text{east}", "R2-D2", "2 thirds", "<b>", "=", "->"]),
    ],
)
def test_the_kind_is_inferred(kind, answers):
    assert {answer: infer_kind(answer) for answer in answers} == dict.fromkeys(answers, kind)
