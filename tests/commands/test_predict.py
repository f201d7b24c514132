"""`cyclecot predict`."""

import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest
import torch
from own_tasks import CHATS, save
from stand_in_vllm import StandInVLLM

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer import predict
from cyclecot.trainer.cli import main
from cyclecot.trainer.evaluation import runner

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
    assert [list(row) for row in rows] == [["ref", "text", "note", "completion", "prediction"]] * len(ROWS)
    for given, row in zip(ROWS, rows, strict=True):
        expected = greedy(model, [{"role": "user", "content": given["text"]}]) if given["text"] else None
        assert row.items() >= given.items() and row["completion"] == expected
    assert pyarrow.parquet.read_table("out.parquet").to_pylist() == rows
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [(row["text"], row["note"]) for row in table[:3]] == [
        (ROWS[0]["text"], "-3"),
        ("'=1+1", "'@here"),
        ("", "'-x"),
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
    assert [run("out.jsonl") for _ in range(2)] == [130, 0]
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


def test_a_row_that_says_question_is_no_header(run, capsys):
    Path("rows.csv").write_text("id,channel,note\n1,question,hello there\n2,mail,hi\n")
    assert run("out.csv") == 2 and "--question_column" in capsys.readouterr().err
    Path("rows.csv").write_text("Tickets of May,\nid,text\n1,hello there\n")
    assert run("out.jsonl") == 0 and read("out.jsonl")[0]["text"] == "hello there"
