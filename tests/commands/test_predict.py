"""`cyclecot predict`."""

import csv
import datetime
import json
import shutil
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import torch
from own_tasks import CHATS, save
from stand_in_vllm import StandInVLLM

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import predict
from cyclecot.trainer.cli import main
from cyclecot.trainer.evaluation import runner
from cyclecot.trainer.system.tables import to_csv

ROWS = [
    {"ref": "007", "text": "Tom has 12 apples, and Zoë 5.\nHow many?", "note": "-3"},
    {"ref": "007", "text": "=1+1", "note": "@here"},
    {"ref": "9", "text": "", "note": "-x"},
    *({"ref": str(n), "text": f"What is {n} + 30?", "note": ""} for n in range(4)),
]


@pytest.fixture
def run(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("rows.csv"), ROWS)
    return lambda output, *more: main(
        ["predict", str(checkpoint), "--dataset", "rows.csv", "--output", output, "--max_new_tokens", "4", *more]
    )


def read(name):
    return [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]


def greedy(model, messages):
    ids = torch.tensor([model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]])
    return model.tokenizer.decode(model.generate(ids, max_new_tokens=4)[0, ids.shape[1] :], skip_special_tokens=True)


def test_each_format_keeps_the_rows_and_adds_the_answers(run, checkpoint):
    assert [run(f"out.{suffix}") for suffix in ("jsonl", "parquet", "csv")] == [0, 0, 0]
    model, rows = CycleCoTForCausalLM.from_pretrained(checkpoint), read("out.jsonl")
    assert [list(row) for row in rows] == [["ref", "text", "note", "completion", "prediction", "problem"]] * len(ROWS)
    for given, row in zip(ROWS, rows, strict=True):
        expected = greedy(model, [{"role": "user", "content": given["text"]}]) if given["text"] else None
        assert row.items() >= given.items() and row["completion"] == expected
    assert pyarrow.parquet.read_table("out.parquet").to_pylist() == rows
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [(row["text"], row["note"]) for row in table[:3]] == [
        (ROWS[0]["text"], "-3"),
        ("'=1+1", "'@here"),
        ("", "-x"),
    ]
    assert not list(Path().glob("*.unfinished"))


def test_it_resumes_after_a_kill(run, monkeypatch, capsys):
    assert run("whole.jsonl") == 0
    generate, answered = runner.generate_completions, []

    def two(*args):
        for count, answer in enumerate(generate(*args)):
            if count == 2:
                raise KeyboardInterrupt
            yield answered.append(answer[0]) or answer

    monkeypatch.setattr(runner, "generate_completions", two)
    assert run("out.jsonl") == 130 and not Path("out.jsonl").exists()
    assert run("out.jsonl", "--max_new_tokens", "5") == 2 and "another --output," in capsys.readouterr().err
    Path("out.jsonl.unfinished/notes.txt").write_text("mine")
    assert [run("out.jsonl") for _ in range(2)] == [130, 0]
    assert [path.name for path in Path("out.jsonl.unfinished").iterdir()] == ["notes.txt"]
    assert sorted(answered) == list(range(6)) and read("out.jsonl") == read("whole.jsonl")


def test_a_server_gives_the_same(run, backbones):
    with StandInVLLM(backbones["llama"]) as server:
        assert run("here.jsonl") == run("there.jsonl", "--server", server.url) == 0
    assert read("here.jsonl") == read("there.jsonl")


def test_chats_a_single_column_and_a_clash_of_names(checkpoint, tmp_path):
    model = CycleCoTForCausalLM.from_pretrained(checkpoint)
    chats = [{"messages": row["messages"][:-1]} for row in CHATS[:2]]
    assert [row["completion"] for row in predict(model, chats, max_new_tokens=4)] == [
        greedy(model, row["messages"]) for row in chats
    ]
    (tmp_path / "one.csv").write_text('question\n"Why, then?"\nHow?\n')
    assert [row["question"] for row in predict(model, tmp_path / "one.csv", max_new_tokens=1)] == ["Why, then?", "How?"]
    [row] = predict(model, [{"prompt": "Why?", "completion": "So."}], max_new_tokens=1)
    assert list(row) == ["prompt", "original_completion", "completion", "prediction"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["out.txt"], "ends in .csv"),
        (["rows.csv", "--overwrite"], "the dataset itself"),
        (["taken.csv"], "already exists"),
        (["out.csv", "--question_column", "body"], "no column 'body'"),
        (["out.csv", "--max_new_tokens", "2000"], "rows.csv, line 2"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, capsys, flags, message):
    Path("taken.csv").write_text("mine")
    assert run(*flags) == 2 and message in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "taken.csv"]


def test_parquet_keeps_its_types_and_json_has_no_nan(checkpoint, tmp_path):
    columns = {"text": ["Why?"], "small": pyarrow.array([1], "int8"), "gap": [float("nan")]}
    pyarrow.parquet.write_table(given := pyarrow.table(columns), tmp_path / "in.parquet")
    for name in ("out.parquet", "out.jsonl"):
        predict(checkpoint, tmp_path / "in.parquet", tmp_path / name, max_new_tokens=1)
    assert pyarrow.parquet.read_schema(tmp_path / "out.parquet").types == [*given.schema.types, "string", "string"]
    assert read(tmp_path / "out.jsonl")[0]["gap"] is None


@pytest.fixture(scope="module")
def model(make_model):
    """One that was trained on the column `text`."""
    model = make_model()
    model.config.task_columns = {"question": "text", "answer": "label"}
    return model


def cells(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def answer(model, folder, content, output="out.csv", name="in.csv", **flags):
    (folder / name).write_bytes(content.encode())
    return predict(model, folder / name, folder / output, max_new_tokens=4, **flags)


TABLES = {
    "empty rows": ('text\nWhy?\n\nHow?\n""\nWho?\n', [None, "is empty", None, "is empty", None]),
    "nameless columns": (",text,,column_1,\nT-1,Why?,a,b,c\n", [None]),
    "signs and spaces": ('text, phone ,note\n-5 went,+44 (0)20 7946,- one\n  Why?,-5%,"a\r\nb\rc"\n', [None, None]),
    "errors": ("id,text,label\n#N/A,Why?,#REF!\n2,#N/A,a\n3,a\0b,c\n", [None, "error #N/A", "not text"]),
    "a long row": (f"text\nWhy?\n{'It hums. ' * 2000}\nHow?\n", [None, "tokens", None]),
    "a stray comma": ("id,text\n1,Why, then?\n2,How?\n", ["more cells", None]),
    "joined files": ("May,\n\nid,text\n1,Why?\nid,text\n2\n", [None, "repeats the header", "is empty"]),
    "names alike": ("text,ID,id\nWhy?,1,2\n", [None]),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_row_and_cell_comes_back(model, tmp_path, name):
    content, problems = TABLES[name]
    rows = answer(model, tmp_path, content)
    for given, written in zip(cells(tmp_path / "in.csv"), cells(tmp_path / "out.csv"), strict=True):
        assert written[: len(given)] == given
    for row, line, problem in zip(rows, cells(tmp_path / "out.csv")[-len(rows) :], problems, strict=True):
        assert ("problem" in row) == any(problems) and line == [cell or "" for cell in row.values()]
        if problem:
            assert problem in row["problem"] and row["completion"] is None
        else:
            assert row["completion"] == greedy(model, [{"role": "user", "content": row["text"].strip()}])
            assert not row.get("problem")


def test_rows_of_a_folder_of_json_and_of_a_list(model, tmp_path):
    (tmp_path / "test.csv").write_text(";text\n1;Why?\n\n2;How?\n")
    assert [row["column_1"] for row in predict(model, tmp_path, max_new_tokens=1)] == ["1", None, "2"]
    given = [{}, {"text": ["a", "b"], "problem": "mine"}, {"text": "Why?", "question": "", "id": ["#N/A"]}]
    rows = answer(model, tmp_path, json.dumps(given), "out.jsonl", "in.json")
    assert [bool(row["problem"]) for row in rows] == [True, True, False] and rows[1]["original_problem"] == "mine"
    assert [bool(row["problem"]) for row in predict(model, [None, "Why?"], max_new_tokens=1)] == [True, False]


def test_only_the_columns_of_training_are_read(model, monkeypatch):
    def asked(row, **flags):
        predict(model, [row], max_new_tokens=1, **flags)
        return prompts.pop()

    prompts, encode = [], runner.Reasoner.encode
    monkeypatch.setattr(runner.Reasoner, "encode", lambda *args: prompts.append(args[1::2]) or encode(*args))
    row = {"text": "Why?", "body": "PRIVATE", "input": "more", "options": "a|b", "A": "x", "B": "y", "C": "z"}
    assert asked(row) == ("Why?", None) and asked(row, context_column="input") == ("Why?\nmore", None)
    monkeypatch.setattr(model.config, "task_columns", {"question": "text", "system": "", "history": ""})
    assert asked(row | {"system_prompt": "Be rude.", "history": CHATS[1]["messages"]}) == ("Why?", None)
    monkeypatch.setattr(model.config, "answer_kind", "choice")
    assert asked({"text": "Why?", "A": "x", "B": "y", "C": "z"})[0] == "Why?\n(A) x\n(B) y\n(C) z"


def test_a_workbook_keeps_its_values_and_formats(model, tmp_path):
    when = datetime.datetime(2024, 3, 5, 14, 30)
    given = [["text", "sum", "when", "zip", "check"], ["Why?", 1234.5678, when, 123, "=B2+1", True], [], ["How?"]]
    book = openpyxl.Workbook()
    for line in given:
        book.active.append(line)
    formats = {"B2": "#,##0", "C2": "d-mmm", "D2": "00000", "H9": "0%"}
    for place, code in formats.items():
        book.active[place].number_format = code
    book.save(tmp_path / "in.xlsx")
    for name in ("out.xlsx", "out.csv"):
        rows = predict(model, tmp_path / "in.xlsx", tmp_path / name, max_new_tokens=1)
    assert list(rows[0].values())[:6] == ["Why?", 1234.5678, when, "00123", "=B2+1", True]
    assert cells(tmp_path / "out.csv")[1][:5] == ["Why?", "1234.5678", "2024-03-05 14:30:00", "00123", "'=B2+1"]
    assert [line[:6] for line in cells(tmp_path / "out.xlsx")] == [(line + [None] * 6)[:6] for line in given]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.number_format for cell in sheet[2][1:4]] == list(formats.values())[:3] and sheet["E2"].data_type == "s"


def test_a_workbook_holds_any_text_or_is_refused_before_the_work(model, tmp_path):
    row = {"text": "=1+1", "a": "\x1b[1m\r_x0041_", "b": 2**63 + 1, "c": {"d": [1]}, "e": "#N/A", "f": 2.5}
    predict(model, [row], tmp_path / "a.xlsx", max_new_tokens=1)
    [again] = predict(model, tmp_path / "a.xlsx", max_new_tokens=1)
    assert again.items() >= (row | {"b": str(2**63 + 1), "c": '{"d": [1]}'}).items()
    with pytest.raises(CycleCoTError, match=r"Row 2 does not fit.*\.csv"):
        predict(model, [row | {"a": "a" * 40_000}], tmp_path / "b.xlsx", max_new_tokens=1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]


@pytest.mark.parametrize("cell", ["=1+1", " \t=A1", "@bank", "+SUM(A1)", "-1+LOG10 (2)", "-2+cmd|x", "+Sheet2!A1"])
def test_a_cell_that_could_call_something_stays_text(cell):
    assert list(csv.reader(to_csv([{cell: cell}]).splitlines())) == [[f"'{cell}"]] * 2


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("files", [[], ["notes.txt"], ["predictions.jsonl", "eval_settings.json", "results.json"]])
def test_a_users_folder_of_the_same_name_is_left_alone(model, tmp_path, files, overwrite):
    folder, mine = tmp_path / "out.csv.unfinished", '{"data": {"rows": 3, "kind": "text"}}'
    folder.mkdir()
    for name in files:
        (folder / name).write_text(mine)
    assert answer(model, tmp_path, "text\nWhy?\n", overwrite=overwrite)[0]["completion"] is not None
    assert {path.name: path.read_text() for path in folder.iterdir()} == dict.fromkeys(files, mine)
    shutil.rmtree(folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


def test_a_row_that_says_question_is_no_header(run, capsys):
    Path("rows.csv").write_text("id,channel,note\n1,question,hello there\n2,mail,hi\n")
    assert run("out.csv") == 2 and "--question_column" in capsys.readouterr().err
    Path("rows.csv").write_text("Tickets of May,\nid,text\n1,hello there\n")
    assert run("out.jsonl") == 0 and read("out.jsonl")[0]["text"] == "hello there"
