"""A user's data: the kind of its answers, its columns and its splits."""

import json
import re

import datasets
import pytest
from hub_fixtures import COMMIT, pretend_commit

from cyclecot import CycleCoTError
from cyclecot.trainer.data import BENCHMARKS, DataArguments, load_data

SPLITS = ("train", "validation", "test")


def sums(numbers):
    return [{"question": f"Twice {n}?", "answer": str(2 * n)} for n in numbers]


@pytest.fixture
def write(tmp_path):
    def write(rows, name="rows.jsonl"):
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


def read(path, **flags):
    data = load_data(DataArguments(path, **flags), whole_as_test=True)
    return data.task.kind, [example.answer for example in data.split("test")]


def with_answers(answers, **fields):
    return [{"question": f"q{i}", "answer": answer, **fields} for i, answer in enumerate(answers)]


def questions(data, split):
    return {example.question for example in data.split(split)}


@pytest.mark.parametrize(
    ("answers", "flags", "kind", "expected"),
    [
        (["1.50", "-3", "$5", 7, "1.234"], {}, "number", ["1.50", "-3", "$5", "7", "1.234"]),
        (["40%", "3/4", "1 1/2", "5."], {}, "number", ["40%", "3/4", "1 1/2", "5."]),
        (["1,250", "12,000.5"], {}, "number", ["1250", "12000.5"]),
        (["1,250", "2,5", "1 000", 0.125], {}, "number", ["1.250", "2.5", "1000", "0.125"]),
        (["1,250"], {"decimal_mark": "comma"}, "number", ["1.250"]),
        (["007", "7", "1,000", "8", "9"], {}, "text", ["007", "7", "1,000", "8", "9"]),
        (["007"], {"answer_kind": "number"}, "number", ["007"]),
        (["1,2", "3"], {"answer_kind": "text"}, "text", ["1,2", "3"]),
        ([True, "No", "FALSE"], {}, "yes_no", ["yes", "no", "no"]),
        ([1, "n"], {"answer_kind": "yes_no"}, "yes_no", ["yes", "no"]),
        (["Paris", "NA", "None", "12", "no"], {}, "text", ["Paris", "NA", "None", "12", "no"]),
        (["A", "C"], {}, "text", ["A", "C"]),
        ([0.1 + 0.2, "3.3000000000000003", 100.1 - 100, 2.700000047683716], {}, "number", ["0.3", "3.3", "0.1", "2.7"]),
        ([1 / 3, "0.50000000000000000001"], {}, "number", [str(1 / 3), "0.50000000000000000001"]),
        ([0.1 + 0.2], {"answer_kind": "text"}, "text", ["0.30000000000000004"]),
        ([["a", "b"], [], "{'a': None}", 7], {"answer_kind": "json"}, "json", ['["a", "b"]', "[]", '{"a": null}', "7"]),
        (["x^2", "1,250"], {"answer_kind": "math"}, "math", ["x^2", "1,250"]),
    ],
)  # fmt: skip
def test_kinds(write, answers, flags, kind, expected):
    assert read(write(with_answers(answers)), **flags) == (kind, expected)


@pytest.mark.parametrize(
    ("answers", "choices", "expected"),
    [
        (["b", "(C)", "A) red"], ["red", "green", "blue"], "BCA"),
        (["Green", "red"], "red | green", "BA"),
        (["A", "K"], "['K', 'A']", "BA"),
        (["(A)", "(B)"], ["B", "A"], "AB"),
        ([0, 1], ["x", "y", "z"], "AB"),
        ([3, 1], ["x", "y", "z"], "CA"),
        ([2, 4], [4, 2, 9, 8], "BA"),
        (["2"], {"label": ["1", "2"], "text": ["x", "y"]}, "B"),
        (["B"], {"B": "y", "A": "x"}, "B"),
    ],
)
def test_answers_name_options(write, answers, choices, expected):
    assert read(write(with_answers(answers, choices=choices))) == ("choice", list(expected))


def test_options_in_columns_or_in_the_question(write):
    path = write("Question,Option A,Option B,Option C,Correct\nq,x,y,z,C\nr,u,v,,v\n", "a.csv")
    examples = load_data(DataArguments(path), whole_as_test=True).split("test")
    assert [(e.choices, e.answer) for e in examples] == [(["x", "y", "z"], "C"), (["u", "v"], "B")]
    assert read(write([{"question": "Which? (A) x (B) y", "answer": "(b)"}])) == ("choice", ["B"])


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (with_answers(["1", "2", "about 3", "4", "5"]), {}, "line 3: .*'about 3' is not a number.*--answer_kind text"),
        (with_answers(["2.5", "2,5"]), {}, "line 2: '2,5' has a decimal comma, but '2.5' .*line 1"),
        (with_answers(["2.5"]), {"decimal_mark": "comma"}, "line 1: .*with a decimal comma"),
        (with_answers(["yes", "maybe"]), {"answer_kind": "yes_no"}, "line 2: .*not yes or no"),
        (with_answers(["A", "F"], choices=["x", "y"]), {}, "line 2: .*'F' is not the letter or the text"),
        (with_answers([1, 2], choices=["x", "y", "z"]), {}, "from 0 or from 1"),
        (with_answers(["A"], choices="x, y"), {}, "line 1: .*2 to 26 options"),
        (with_answers(["A"], choices=["x", "y"]) + sums([1]), {}, "line 2: this row has no options"),
        (sums([1]), {"answer_column": "gold"}, "no column 'gold', which --answer_column names"),
        (sums([1]), {"context_column": "question,table"}, "no column 'table', which --context_column names"),
        (with_answers(["{}", "no JSON"]), {"answer_kind": "json"}, "line 2: .*is not JSON"),
        ([{"question": "(A) x (B) y", "answer": a} for a in [*"ABAB", "x!"]], {}, "line 5: .*'x!' is not the letter"),
        (sums([1]), {"dataset_split": "test"}, "is a file"),
        (sums([1]), {"answer_kind": "letter"}, "Choose from: number"),
    ],
)
def test_doubtful_answers_are_refused(write, rows, flags, message):
    with pytest.raises(CycleCoTError, match=message):
        read(write(rows), **flags)


def load(path, **flags):
    data = load_data(DataArguments(path, **flags), whole_as_test=True)
    return data.split("test"), " ".join(data.notes)


@pytest.mark.parametrize(
    ("answers", "kind"),
    [
        ([{"a": 1}, ["x", "y"], []], "json"),
        (["1", "2", "3", "4", "5", "x^2"], "math"),
        (["x^2", "[2, 8]", "3", "y^2", "even"], "math"),
        (["x^2", "red", "green"], "text"),
    ],
)
def test_the_scorer_tells_math_and_json(write, monkeypatch, answers, kind):
    def infer_kind(answer):
        return "json" if answer[0] in "[{" else "math" if "^" in answer else "text"

    monkeypatch.setattr("cyclecot.trainer.scoring.scorer.infer_kind", infer_kind)
    assert read(write(with_answers(answers))) == (kind, [a if isinstance(a, str) else json.dumps(a) for a in answers])


def test_columns_that_are_not_used_are_named_and_can_be_context(write):
    path = write(with_answers([1, 2], table="a | b", text=["One.", "Two."], remark=None, id="same"))
    assert "not used: 'table', 'text', 'remark' (empty), 'id'. --context_column" in load(path)[1]
    for columns in ("table,text", "Table, text", ["table", "text"]):
        examples, notes = load(path, context_column=columns)
        assert examples[0].question == "a | b\nOne.\nTwo.\nq0" and "not used: 'remark' (empty), 'id'." in notes
    data = load_data(DataArguments(write(with_answers([1], **{"a, b": "AB", "a": "A"})), context_column="a, b"), True)
    assert data.split("test")[0].question == "AB\nq0" and data.describe()["arguments"]["context_column"] == "a, b"
    assert load(write(with_answers([1, 2], context="c", rationale="r")))[1] == ""


USER, REPLY = {"role": "user", "content": "q"}, {"role": "assistant", "content": "7"}
OPTIONS = [{"label": "A", "text": "x", "para": "p"}, {"label": "B", "text": "y"}]


@pytest.mark.parametrize(
    ("rows", "name", "expected"),
    [
        ([{"messages": [USER | {"name": "Al"}, REPLY | {"mood": 1}]}], "a.jsonl", "'messages.name', '.*mood'"),
        ([{"messages": [USER, REPLY | {"reasoning": "r"}, USER, REPLY]}], "a.jsonl", "earlier replies' reasoning in"),
        ([{"prompt": "q", "completion": [REPLY | {"content": "Hm."}, REPLY]}], "a.jsonl", "messages before the last"),
        ([{"question": "q", "answer": "3 + 4\n#### 7", "rationale": "Add."}], "a.jsonl", "the steps in 'answer'"),
        ([{"question": "q", "answers": {"text": ["a"], "answer_start": [0]}}], "a.jsonl", "'answers.answer_start'"),
        ([{"question": {"stem": "q", "x": 1, "choices": OPTIONS}, "answer": "A"}], "a.jsonl", "'question.x', '.*para'"),
        ([{"prompt": "q", "chosen": "a", "rejected": "b"}], "a.jsonl", "not used: 'rejected'"),
        ([{"canary": "x", "rows": sums([1])}], "a.json", "Not used: 'canary'"),
        ("question,,answer\nq,lost,1\n", "a.csv", "for want of a name: column 2"),
    ],
)  # fmt: skip
def test_fields_that_are_not_used_are_named(write, rows, name, expected):
    assert re.search(expected, load(write(rows, name))[1])


def test_rejected_replies_are_left_out(write):
    rows = [{"prompt": f"q{i}", "completion": text, "label": bool(i)} for i, text in enumerate(["A lime.", "Nile"])]
    chats = [{"messages": [USER, REPLY | {"content": row["completion"]}], "label": row["label"]} for row in rows]
    for path in (
        write(rows),
        write(chats, "b.jsonl"),
        write("prompt,completion,label\na,b,False\nc,Nile,True", "c.csv"),
    ):
        examples, notes = load(path)
        assert [(e.answer, e.id) for e in examples] == [("Nile", "row-2")]
        assert "left out 1 of the rows as rejected" in notes and "not used" not in notes
    assert read(write(chats), answer_column="label") == ("yes_no", ["no", "yes"])
    chats = [
        {"messages": [USER, REPLY | {"content": f"The answer is {a}."}], "label": a == "yes"} for a in ("no", "yes")
    ]
    assert read(write(chats)) == ("yes_no", ["no", "yes"])


def test_a_question_without_its_options_is_named(write):
    rows = [{"input": text, "target": "(A)"} for text in ("(A) x\n(B) y", "(A) u\n(B) v", "(A) tin")]
    assert read(write(rows)) == ("choice", ["A"] * 3) and "rows.jsonl, line 3" in load(write(rows))[1]


def test_answers_that_only_the_test_split_lacks_are_not_taken_from_another_column(write, tmp_path):
    write(with_answers([1, 2], output="9"), "train.jsonl")
    write(with_answers([None], output="9"), "test.jsonl")
    data = load_data(DataArguments(str(tmp_path)))
    assert re.search(r"test split is not used.*test\.jsonl, line 1: .*missing", " ".join(data.notes))
    assert data.split("test")[0].answer in ("1", "2")


@pytest.mark.parametrize(
    "row",
    [
        {"question": "q", "choices": ["it's", 'a "b", c', "x " * 50], "answer": "A"},
        {"question": "q", "choices": [-1.5, 2.25], "answer": "B"},
        {"question": "q", "choices": {"label": ["1", "2"], "text": ["x", "y"]}, "answer": "2"},
        {"question": "q", "answers": {"text": ["a b", "b"], "answer_start": [0, 2]}},
        {"messages": [USER, REPLY]},
    ],
)
def test_what_to_csv_wrote_is_read_back(write, tmp_path, row):
    datasets.Dataset.from_list([row]).to_csv(tmp_path / "a.csv")
    assert load(str(tmp_path / "a.csv"))[0] == load(write([row]))[0]


def test_a_test_question_in_another_form_is_not_trained_on(write, tmp_path):
    write([{"question": "小明有3个苹果，还剩几个？", "answer": 1}, *sums(range(12))], "train.jsonl")
    write([{"question": "小明有3个苹果,还剩几个?", "answer": 1}], "test.jsonl")
    write(sums([1]), "extra.jsonl")
    data = load_data(DataArguments(str(tmp_path)))
    assert questions(data, "train") | questions(data, "validation") == {row["question"] for row in sums(range(12))}
    assert "'extra.jsonl'" in data.notes[0]


def test_a_semicolon_table_must_show_its_decimal_mark(write):
    path = write("question;answer\na;7\nb;1.250\n", "a.csv")
    with pytest.raises(CycleCoTError, match=r"line 3: '1\.250' may be 1\.250 or 1250.*--decimal_mark"):
        read(path)
    assert read(path, decimal_mark="comma") == ("number", ["7", "1250"])


def test_flags_name_columns_and_instructions(write):
    path = write("Blatt 1\nFrage;Lösung;answer;Weg\n3 + 4?;7;wrong;Addiere.\n", "gsm8k.csv")
    columns = {"question_column": "frage", "answer_column": "Lösung", "rationale_column": "Weg"}
    data = load_data(DataArguments(path, **columns, base_instruction="", assistant_instruction="Denk."), True)
    assert data.split("test")[0].target == "Addiere.\nThe answer is 7."
    assert (data.task.base_instruction, data.task.assistant_instruction) == ("", "Denk.")
    assert data.task.card == "own_data" and data.task.name not in BENCHMARKS
    assert data.describe()["arguments"]["dataset"] == "gsm8k.csv"


def test_one_file_is_cut_by_question_whatever_its_order(write):
    rows = sums(range(100)) * 2
    data, turned = (load_data(DataArguments(write(each))) for each in (rows, rows[::-1]))
    assert [len(data.split(name)) for name in SPLITS] == [162, 18, 20]
    assert sum(len(questions(data, name)) for name in SPLITS) == 100
    assert len({example.id for name in SPLITS for example in data.split(name)}) == 200
    assert questions(data, "test") == questions(turned, "test")


def test_small_files_and_bad_samples(write):
    data = load_data(DataArguments(write(sums(range(3)))))
    assert [len(data.split(name)) for name in SPLITS] == [1, 1, 1]
    with pytest.raises(CycleCoTError, match="at least 1 row"):
        data.split("train", 0)
    with pytest.raises(CycleCoTError, match="too few different questions"):
        load_data(DataArguments(write(sums([1, 1])))).split("validation")


def test_eval_dataset_is_scored_whole_and_never_trained_on(write):
    train = write([{"q": row["question"], "answer": row["answer"]} for row in sums(range(50))])
    data = load_data(DataArguments(train, question_column="q", eval_dataset=write(sums(range(45, 60)), "b.jsonl")))
    assert [e.answer for e in data.split("test")] == [str(2 * n) for n in range(45, 60)]
    assert questions(data, "train") | questions(data, "validation") == {f"Twice {n}?" for n in range(45)}
    assert (data.train_task.name, data.task.name) == ("rows", "b")
    assert any("also in" in note for note in data.notes)


def test_the_fingerprint_follows_the_test_rows(write):
    prints = [load_data(DataArguments(write(sums(n))), True).describe()["test_fingerprint"] for n in ([1], [1], [2])]
    assert prints[0] == prints[1] != prints[2]


def test_folders(write, tmp_path):
    write(sums(range(30)), "train.jsonl")
    write("question,answer\nTwice 29?,58\nTwice 40?,80\n", "test.csv")
    data = load_data(DataArguments(str(tmp_path)))
    assert [len(data.split(name)) for name in SPLITS] == [27, 2, 2]

    parts = {"train": sums(range(30)), "dev": sums(range(30, 35))}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})
    saved.save_to_disk(tmp_path / "both")
    saved["dev"].save_to_disk(tmp_path / "one")
    data = load_data(DataArguments(str(tmp_path / "both")))
    assert [len(data.split(name)) for name in SPLITS] == [27, 3, 5]
    assert read(str(tmp_path / "one")) == read(str(tmp_path / "both")) == ("number", ["60", "62", "64", "66", "68"])
    assert len(read(str(tmp_path / "both"), dataset_split="train")[1]) == 30


def test_hub_dataset_with_class_labels_and_an_unlabelled_test_split(monkeypatch):
    features = datasets.Features(
        {"question": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    )

    def load_dataset(name, config, revision):
        if (name, config, revision) != ("me/facts", "easy", COMMIT):
            raise FileNotFoundError("No such config")
        labels = {"train": [1, 0], "test": [-1, -1]}
        return {
            s: datasets.Dataset.from_dict({"question": ["a", "b"], "label": v}, features) for s, v in labels.items()
        }

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    pretend_commit(monkeypatch)
    assert read("me/facts", dataset_config="easy", dataset_split="train") == ("yes_no", ["yes", "no"])
    assert COMMIT in load("me/facts", dataset_config="easy", dataset_split="train")[1]
    with pytest.raises(CycleCoTError, match=r"me/facts has no test split with answers.*--dataset_split"):
        read("me/facts", dataset_config="easy")
    with pytest.raises(CycleCoTError, match="It has: train, test"):
        read("me/facts", dataset_config="easy", dataset_split="dev")
    with pytest.raises(CycleCoTError, match=r"No such config.*--dataset_config"):
        read("me/facts")
    with pytest.raises(CycleCoTError, match="There is no file"):
        read("data/missing.csv")
