"""Examples, `to_example`, the generated word problems and the seeded samples."""

import hashlib
import re
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclecot import CycleCoTError
from cyclecot.trainer.data import DataArguments, Example, load_data, to_example
from cyclecot.trainer.data.splits import hold_out, question_key, sample


def chat(*texts, first="user"):
    roles = ["system", "user", "assistant"] if first == "system" else ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def replied(content, **fields):
    return [*chat("q"), {"role": "assistant", "content": content, **fields}]


PARTS = [{"type": "thinking", "thinking": "Add."}, {"type": "text", "text": "7"}]


def test_prompt_and_dict():
    example = Example("Which is red?", "B", choices=["sky", "blood"], id="7")
    assert example.prompt == "Which is red?\n(A) sky\n(B) blood"
    assert example.to_dict() == {"question": "Which is red?", "answer": "B", "choices": ["sky", "blood"], "id": "7"}
    assert Example("1+1?", "2").to_dict() == {"question": "1+1?", "answer": "2"}


@pytest.mark.parametrize(
    ("example", "target"),
    [
        (Example("q", "18", "9 * 2 = 18"), "9 * 2 = 18\nThe answer is 18."),
        (Example("q", "C", choices=["x", "y", "z"]), "The answer is (C)."),
        (Example("q", "B", "Hence the answer is (B).", ["x", "y"]), "Hence the answer is (B)."),
        (Example("q", "1000", "Add.\n**Answer:** 1,000"), "Add.\n**Answer:** 1,000"),
        (Example("q", "8", "The answer is 18."), "The answer is 18.\nThe answer is 8."),
        (Example("q", "Paris."), "The answer is Paris."),
    ],
)
def test_target_states_the_answer_once(example, target):
    assert example.target == target


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"Problem": "q", "Final Answer": 7, "Solution": "3 + 4", "ID": 5}, Example("q", "7", "3 + 4", id="5")),
        ({"question": "q", "answer": "2*3 = <<2*3=6>>6 pens.\n#### 1,006"}, Example("q", "1006", "2*3 = 6 pens.")),
        ({"question": "q", "answer": False, "facts": ["One.", "Two."]}, Example("q", "no", "One.\nTwo.")),
        ({"question": "q", "answer": "007"}, Example("q", "007")),
        ({"question": "q", "answer": 0}, Example("q", "0")),
        ({"question": "q", "answer": "y", "options": ["A) x", "B) y"]}, Example("q", "B", choices=["x", "y"])),
        ({"instruction": "Add.", "input": "1, 2", "output": "3"}, Example("Add.\n1, 2", "3")),
        ({"passage": "It rains.", "question": "Wet?", "answer": "Yes"}, Example("It rains.\nWet?", "yes")),
        ({"prompt": "q", "completion": " The answer is 7."}, Example("q", "7")),
        ({"prompt": "q", "completion": "3 + 4 = 7", "label": "sums"}, Example("q", "7", "3 + 4 = 7")),
        ({"prompt": "q", "completion": r"\boxed{\frac{1}{2}}"}, Example("q", r"\frac{1}{2}", r"\boxed{\frac{1}{2}}")),
        ({"prompt": chat("q"), "completion": chat("", "Paris")[1:]}, Example("q", "Paris", reply="Paris")),
        ({"prompt": chat("q"), "answer": "4"}, Example("q", "4")),
        ({"messages": chat("q", "Add.\nThe answer is 7 pens.")}, Example("q", "7", "Add.\nThe answer is 7 pens.")),
        ({"messages": chat("q", "Add them."), "answer": "7"}, Example("q", "7", "Add them.")),
        ({"messages": chat("Be brief.", "q", "7", first="system")},
         Example("q", "7", history=chat("Be brief.", first="system"))),
        ({"prompt": "a", "messages": chat("a", "1", "b", "2")}, Example("b", "2", history=chat("a", "1"))),
        ({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "7"}]}, Example("q", "7")),
        ({"messages": replied("The answer is 7.", reasoning_content="Add.")}, Example("q", "7", "Add.")),
        ({"messages": replied("3 + 4 = 7", thinking="Add.")}, Example("q", "7", "Add.\n3 + 4 = 7")),
        ({"messages": replied(PARTS)}, Example("q", "7", "Add.")),
        ({"messages": replied("So 7.", reasoning="Add."), "answer": 7}, Example("q", "7", "Add.\nSo 7.")),
        ({"messages": replied("<think>Add.</think>\n\nRome")},
         Example("q", "Rome", "<think>Add.</think>", reply="<think>Add.</think>\n\nRome")),
        ({"prompt": "q", "chosen": "Rome", "rejected": "Oslo"}, Example("q", "Rome", reply="Rome")),
        ({"chosen": chat("q", "Rome"), "rejected": chat("q", "Oslo")}, Example("q", "Rome", reply="Rome")),
        ({"question": "q", "answer": ["a", "b", "a"]}, Example("q", "a", other_answers=["b"])),
        ({"question": "q", "answers": [3, "three"]}, Example("q", "3", other_answers=["three"])),
        ({"question": "q", "answers": ["1,000", "1000", "999"]}, Example("q", "1000", other_answers=["999"])),
        ({"question": "q", "answers": [{"text": "a"}, {"text": "b"}]}, Example("q", "a", other_answers=["b"])),
        ({"question": "q", "answer": {"value": "a", "aliases": ["b", "a"]}}, Example("q", "a", other_answers=["b"])),
        ({"question": "q", "answer": [3, 1]}, Example("q", "[3, 1]")),
        ({"question": "q", "answer": {"é": "the answer is 7"}},
         Example("q", (text := '{"é": "the answer is 7"}'), reply=text)),
        ({"context": ["One.", "Two."], "question": "q", "answer": 1}, Example("One.\nTwo.\nq", "1")),
        ({"context": [["a", "b"], [1, 2]], "question": "q", "answer": 1}, Example("a | b\n1 | 2\nq", "1")),
        ({"context": {"title": ["T"]}, "question": "q", "answer": 1}, Example('{"title": ["T"]}\nq', "1")),
        ({"question": "q", "options": ["x", "y"], "label": "B", "answer": None}, Example("q", "B", choices=["x", "y"])),
    ],
)  # fmt: skip
def test_to_example(row, expected):
    assert to_example(row) == expected
    assert to_example(expected.to_dict()) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"words": "q"}, "no column of questions.*'words'"),
        ({"messages": chat("q")}, "the answer to 'q' is missing"),
        ({"messages": "hello"}, "not a list of messages"),
        ({"question": ["a", "b"], "answer": "1"}, "must be one text or number"),
        ({"prompt": "q", "completion": "A lime.", "label": False}, "No row is left.*rejected"),
        ({"question": "q", "answer": "1", "Answer": "2"}, "two columns"),
    ],
)
def test_to_example_refuses(row, message):
    with pytest.raises(CycleCoTError, match=message):
        to_example(row)


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        ("Divide.\n\\[\n\\begin{aligned}\nv &= 18/4 = \\boxed{4.5}\n\\end{aligned}\n\\]", "4.5"),
        ("First \\boxed{2}.\nThen \\boxed{\\frac{9}{2}}.\n" + "A drawing follows.\n" * 50, r"\frac{9}{2}"),
        ("So \\boxed{4.5}.\nCheck: 4.5 * 4 = 18", "4.5"),
        ("The answer is 7.\nI hope this helps!", "7"),
        ("The answer is long.\nIt goes on.", "The answer is long.\nIt goes on."),
    ],
)
def test_an_answer_stated_before_the_last_line(solution, answer):
    assert to_example({"problem": "q", "solution": solution}).answer == answer


def test_word_problems_are_right_and_hold_out_their_templates():
    data = load_data(DataArguments())
    templates = {}
    for name, size in {"train": 1024, "validation": 64, "test": 256}.items():
        examples = data.split(name)
        assert len({e.question for e in examples}) == len({e.id for e in examples}) == len(examples) == size
        for example in examples:
            steps = [line.split(" = ") for line in example.rationale.split("\n")]
            assert all(eval(left) == int(right) > 0 for left, right in steps)
            assert steps[-1][1] == example.answer
            operands = re.findall(r"\d+", steps[0][0]) + [left.split()[-1] for left, _ in steps[1:]]
            assert sorted(operands) == sorted(re.findall(r"\d+", example.question))
        slots = r"\d+|\b(?:[A-Z][a-z]{2,3}|apples|beads|books|cards|coins|cups|eggs|hats|pens|plums|shells|stamps)\b"
        templates[name] = {re.sub(slots, "_", example.question) for example in examples}
    assert [len(found) for found in templates.values()] == [36, 8, 16]
    assert len(set.union(*templates.values())) == 60
    assert data.split("test") == load_data(DataArguments()).split("test")


def test_word_problems_are_those_of_stored_results():
    data = load_data(DataArguments())
    rows = [example.to_dict() for name in ("train", "validation", "test") for example in data.split(name)]
    assert hashlib.sha256(repr(rows).encode()).hexdigest()[:16] == "473177cee5c2625f"


def test_a_smaller_sample_is_part_of_a_larger_one():
    examples = [Example(f"q{i}", "1", id=str(i)) for i in range(100)]
    small, large = ({e.id for e in sample(examples, limit)} for limit in (10, 40))
    assert len(small) == 10 and len(large) == 40 and small < large
    assert small != {str(i) for i in range(10)}
    assert small == {e.id for e in sample(examples[::-1], 10)}
    assert sample(examples, 1000) == examples


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=80), st.integers(1, 30))
def test_holding_out_keeps_every_row_and_never_parts_equal_questions(numbers, size):
    examples = [Example(f"Half of {n}?" if i % 2 else f"half of {n}", "1", id=str(i)) for i, n in enumerate(numbers)]
    rest, held = hold_out(examples, size)
    assert sorted(rest + held, key=lambda example: int(example.id)) == examples
    assert not {numbers[int(e.id)] for e in rest} & {numbers[int(e.id)] for e in held}
    assert rest and bool(held) == (len(set(numbers)) > 1)


def test_signs_and_decimal_marks_make_other_questions():
    texts = ["2+3", "2-3", "23", "2.3", "2 3", "2*3", "2/3", "2³", "2:3", "-23", "(2+3)*4", "2+3*4", "2-(3-4)", "2-3-4"]
    texts += [
        "Is x-y odd?",
        "Is xy odd?",
        "Is -x odd?",
        "Is x odd?",
        "Close ( [",
        "Close [ (",
    ]
    texts += ["Is it 5%?", "Is it 5?", "23-2"]
    assert len({question_key(Example(text, "")) for text in texts}) == len(texts)


@pytest.mark.parametrize(
    "forms",
    [
        ["小明有3个苹果，还剩几个？", "小明有３个苹果,还剩几个?", "「小明」有3个苹果、还剩几个。"],
        ["¿Cuántas tiene José?", "Cua\u0301ntas tiene Jose\u0301", "«Cuántas» tie\u00adne\u200b José…"],
        ["Tom's 5-year-old (a cat): how big?", "Tom’s 5 year old — a cat — how big",
         "**Tom´s** 5‑year‑old, a cat. How big?"],
        ["Find 7 − 2.5", "ﬁnd 7-2.5?", "Ｆｉｎｄ ７ – ２．５"],
        ["Sort 1,2,3 of 1,000", "Sort [1, 2, 3] of 1000", "Sort: 1; 2; 3 of 1，000"],
        ["كم تفاحة؟", "كم، تفاحة?"],
    ],
)  # fmt: skip
def test_forms_of_one_question_are_never_parted(forms):
    examples = [Example(text, "1") for text in forms]
    assert len(set(map(question_key, examples))) == 1
    others = [Example(f"q{number}", "1") for number in range(12)]
    for size in range(1, 14):
        assert len(set(examples) & set(hold_out(examples + others, size)[1])) in (0, len(examples))


def test_a_file_keeps_the_rows_that_released_runs_held_out():
    examples = [Example(f"A well-known (and/or) café has {n}-2 cups — how many?", "1", id=str(n)) for n in range(40)]
    assert [example.id for example in hold_out(examples, 4)[1]] == ["12", "14", "29", "34"]


def test_arguments_suit_the_hugging_face_parser():
    from transformers import HfArgumentParser, TrainingArguments

    (args,) = HfArgumentParser(DataArguments).parse_args_into_dataclasses(["--answer_kind", "text"])
    assert args == DataArguments(answer_kind="text")
    assert not {f.name for f in fields(DataArguments)} & {f.name for f in fields(TrainingArguments)}
