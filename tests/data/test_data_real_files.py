"""Labels, chats and tables as people store them."""

import json

import datasets
import pyarrow
import pyarrow.parquet
import pytest
from own_tasks import TOOLS, save, tool_chat

from cyclecot import CycleCoTError
from cyclecot.trainer.data import DataArguments, load_data, to_example
from cyclecot.trainer.data.conversations import MOST_MESSAGES
from cyclecot.trainer.data.questions import load_questions
from cyclecot.trainer.data.reading import to_examples
from cyclecot.trainer.data.records import Original

SPLITS = ("train", "validation", "test")


@pytest.fixture
def load(tmp_path):
    def load(rows, name="rows.jsonl", whole=True, trained=None, **flags):
        path = rows if isinstance(rows, str) else save(tmp_path / name, rows)
        return load_data(DataArguments(path, **flags), whole, trained=trained)

    return load


def labelled(labels, column="label", start=0):
    return [{"text": f"Review {n}", column: label} for n, label in enumerate(labels, start)]


def targets(data):
    return [example.target for example in data.split("test")]


def chat(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def test_class_labels_are_read_by_name(load, tmp_path):
    names, path = datasets.ClassLabel(names=["bad", "good"]), str(tmp_path / "a.parquet")
    columns = {"text": [f"Review {n}" for n in range(7)], "label": [1, 0] * 3 + [-1], "tags": [[1, 0], []] * 3 + [[1]]}
    features = datasets.Features({"text": datasets.Value("string"), "label": names, "tags": datasets.List(names)})
    datasets.Dataset.from_dict(columns, features).to_parquet(path)
    assert targets(data := load(path)) == ["good", "bad"] * 3 and "left out 1 of the rows" in data.notes[0]
    assert targets(load(path, answer_column="tags")) == ['["bad", "good"]', "[]"] * 3 + ['["good"]']
    assert targets(load(path, trained={"answer_labels": ["0", "1"]}))[:2] == ["1", "0"]
    load_questions(DataArguments(path), {}, original=(original := Original()))
    assert [row["label"] for row in original.rows] == columns["label"]


def test_a_label_with_a_point_is_the_whole_number(load):
    assert load(labelled(["1", "0", "1", "0", "1.0", "0.0"]), "a.csv").task.labels == ["0", "1"]


@pytest.mark.parametrize(
    ("labels", "kept"),
    [([0, 1, 2, -1], "012"), (["a", "b", "-1"], "ab"), ([-1, 0, 1], ["-1", *"01"]), ([-1, 1], ["-1", "1"])],
)
def test_minus_one_is_no_label_unless_it_is_on_a_scale(load, labels, kept):
    data = load(rows := labelled(labels * 4))
    assert data.task.labels == list(kept) and "-1" in data.notes[0]
    assert {example.answer for example in to_examples(rows)} == set(kept)


@pytest.mark.parametrize("test", [labelled([-1] * 5), labelled([""] * 5), [{"text": "New"}]])
def test_an_unlabelled_test_split_gives_way_to_validation(load, tmp_path, test):
    for name, rows in {
        "train": labelled([0, 1] * 6, start=10),
        "dev": labelled([1, 0] * 3, start=50),
        "test": test,
    }.items():
        save(tmp_path / f"{name}.csv", rows)
    for whole in (True, False):
        data = load(str(tmp_path), whole=whole)
        assert targets(data) == ["1", "0"] * 3 and "the split 'dev' is scored" in " ".join(data.notes)


SETS = ['["a", "b"]', '["b"]', "[]"]


@pytest.mark.parametrize(
    ("rows", "name", "flags", "expected"),
    [
        (labelled([["b", "a"], ["b"], []]), "a.jsonl", {}, SETS),
        (labelled([["b", "a"], ["B"], [], ["b"]], "tags"), "a.csv", {}, [*SETS, '["b"]']),
        (labelled([[3, 1], [2], []], "labels"), "a.jsonl", {}, ['["1", "3"]', '["2"]', "[]"]),
        (labelled([[1, 0, 1], [0, 0, 0]]), "a.jsonl", {}, ['["0", "2"]', "[]"]),
        (labelled(["b, a", "b", ""], "about"), "a.csv", {"answer_column": "about", "answer_kind": "multi_label"}, SETS),
        ([{"text": f"T{a}{b}", "a": a, "b": b} for a, b in ((1, 1), (0, 1), (0, 0))], "a.csv", {}, SETS),
        ([{"text": f"T{a}{b}", "a": a, "b": b, "seen": 1} for a, b in ((1.0, True), (0, 1), (0, False), (-1, -1))],
         "a.jsonl", {"answer_column": "a,b"}, SETS),
    ],
)  # fmt: skip
def test_several_labels(load, rows, name, flags, expected):
    data = load(rows, name, **flags)
    assert (data.task.kind, targets(data)) == ("multi_label", expected)
    assert data.task.labels == sorted({label for target in expected for label in json.loads(target)})
    trained = {"answer_kind": "multi_label", "answer_labels": data.task.labels, "task_columns": data.task.columns}
    again = load(rows[1:2], name, trained=trained)
    assert (again.task.labels, targets(again)) == (data.task.labels, expected[1:2])


def test_a_column_for_each_label_in_a_table_with_semicolons_or_a_slip(load, tmp_path):
    (path := tmp_path / "a.csv").write_text("text;a;b\nLate;1;1\nLate, and broken;0;1\nFine;0;0\n")
    assert targets(load(str(path))) == SETS
    path.write_text("text,a,b,c\nLate,1,1,0\nBroken,n/a,1,0\nFine,0,0,1\n")
    with pytest.raises(CycleCoTError, match="line 3: the label 'a' is 'n/a'"):
        load(str(path))


def test_lists_that_are_no_sets_of_labels(load):
    assert load(labelled([["a"], ["b"]] * 3)).task.labels == ["a", "b"]
    assert targets(load(labelled([["O", "O", "CITY"], ["O"]], "tags"))) == ['["O", "O", "CITY"]', '["O"]']
    assert [one.target for one in to_examples(labelled([["b", "a"], ["b"], []]))] == SETS


def test_options_that_are_letters_are_not_guessed(load):
    rows = [
        {"question": f"Which vitamin {n}?", "choices": "D|A|C|B", "answer": answer} for n, answer in enumerate("CD")
    ]
    with pytest.raises(CycleCoTError, match=r"line 3: the answer D may be the letter of option 4.*\(D\) or \(A\)"):
        load(rows, "a.csv")
    assert [one.answer for one in load([rows[0], rows[1] | {"answer": "(A)"}]).split("test")] == ["C", "A"]


@pytest.mark.parametrize("answer", ["3 + 4 = 7.\nThe answer is 7!!!", "The answer is **7**!", "7 (buns)"])
def test_what_stands_beside_a_number(load, answer):
    data = load([{"question": "How many?", "answer": answer}])
    assert (data.task.kind, data.split("test")[0].answer) == ("number", "7")


def test_json_targets_hold_letters_and_no_padding(load, tmp_path):
    written = r'{"city": "Krak\u00f3w \ud83d\ude00", "path": "C:\\u00f3 \u0022 \ud800"}'
    assert targets(load(labelled([written], "answer"))) == [r'{"city": "Kraków 😀", "path": "C:\\u00f3 \u0022 \ud800"}']
    orders = [{"item": "lamp", "colour": "blue"}, {"item": "mug", "count": 3}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(labelled(orders, "answer")), tmp_path / "a.parquet")
    assert list(map(json.loads, targets(load(str(tmp_path / "a.parquet"))))) == orders


def test_a_few_empty_rows_are_left_out_and_counted(load):
    rows = [*labelled("ab" * 100), {"text": "", "label": "a"}, {"text": "Hm", "label": ""}]
    data = load(rows, "a.csv")
    assert len(targets(data)) == 200 and "Left out 2 of the rows" in data.notes[0] and "line 202" in data.notes[0]
    with pytest.raises(CycleCoTError, match="line 152: the question is missing"):
        load(rows[50:], "a.csv")


def test_splits_of_pairs_in_one_file(load, tmp_path):
    sizes = {"oos_val": 1, "val": 2, "train": 12, "test": 4}
    splits = {name: [[f"{name} {n}", "ab"[n % 2]] for n in range(size)] for name, size in sizes.items()}
    (path := tmp_path / "a.json").write_text(json.dumps(splits))
    data = load(str(path), whole=False)
    assert [[one.question, one.answer] for name in SPLITS for one in data.split(name)] == [
        pair for name in ("train", "val", "test") for pair in splits[name]
    ]
    assert "'oos_val'" in data.notes[0] and len(targets(load(str(path), dataset_split="train"))) == 12


def test_every_reply_is_a_target_unless_its_weight_is_zero(load):
    messages = chat("Hi", "Hello.", "A lamp?", "Go away.", "Please?", "Here.")
    messages[3]["weight"] = 0
    examples = load([{"messages": messages}]).split("test")
    assert [(one.id, one.target, len(one.messages)) for one in examples] == [
        ("row-1/1", "Hello.", 1),
        ("row-1/2", "Here.", 5),
    ]
    assert targets(load([{"messages": messages[:4]}], replies="last")) == ["Hello."]
    assert targets(load([{"prompt": messages[:5], "completion": messages[5:]}])) == ["Here."]
    assert to_example({"messages": messages}).target == "Here." and len(to_examples([{"messages": messages}])) == 2
    with pytest.raises(CycleCoTError, match="more than 1,000 messages"):
        load([{"messages": messages[:2] * MOST_MESSAGES}])


@pytest.mark.parametrize("replies", ["all", "last"])
def test_a_model_is_scored_on_the_replies_that_it_learned(load, replies):
    data = load(rows := [{"messages": chat("Hi", "Hello.", "A lamp?", "Here.")}], replies=replies)
    trained = {"task_name": "chats", "answer_kind": "text", "task_columns": data.task.columns}
    assert targets(load(rows, trained=trained)) == targets(data)


def test_one_chat_stays_in_one_split_though_all_open_and_end_alike(load):
    rows = [{"messages": chat("Hi", "Hello.", f"Item {n}?", f"On shelf {n}.", "Thanks", "Bye.")} for n in range(40)]
    data = load(rows, whole=False)
    chats = [{one.id.partition("/")[0] for one in data.split(name)} for name in SPLITS]
    assert [len(data.split(name)) for name in SPLITS] == [3 * len(its) for its in chats] == [96, 12, 12]


def test_alpacas_system_and_history_come_before_the_question():
    row = {
        "instruction": "How heavy?",
        "output": "Light.",
        "system": "You sell.",
        "history": [["A lamp?", "One left."]],
    }
    assert to_example(row).messages == [
        {"role": "system", "content": "You sell."},
        *chat("A lamp?", "One left.", "How heavy?"),
    ]


def test_tools_in_each_layout(load):
    messages, call = tool_chat("lamp"), {"name": "stock", "arguments": {"item": "lamp"}}
    calling, answering = load([{"messages": tool_chat("lamp", '{"item": "lamp"}'), "tools": TOOLS}]).split("test")
    assert (calling.messages, calling.tool_calls, calling.tools) == (messages[:1], messages[1]["tool_calls"], TOOLS)
    assert (answering.messages, answering.target, answering.tools) == (messages[:3], messages[3]["content"], TOOLS)
    assert json.loads(calling.answer) == call
    assert [to_example(one.to_dict()).to_dict() for one in (calling, answering)] == [
        calling.to_dict(),
        answering.to_dict(),
    ]
    turns = {"human": calling.question, "function_call": json.dumps(call), "observation": "7", "gpt": answering.target}
    row = {
        "conversations": [{"from": k, "value": v} for k, v in turns.items()],
        "tools": json.dumps([TOOLS[0]["function"]]),
    }
    assert [(one.target, one.tools) for one in to_examples([row])] == [
        (one.target, TOOLS) for one in (calling, answering)
    ]
    assert to_example({"question": "Fix it?", "answer": "yes", "tools": "hammer"}).history is None
