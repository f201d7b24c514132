"""Files as people save them give the same examples as clean ones, or a message that names the line."""

import csv
import datetime
import io
import json
import re
import subprocess
import sys
import zipfile

import numpy
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclecot import CycleCoTError
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.data.files import read_records
from cyclecot.trainer.data.records import MAX_ROW_CHARACTERS
from cyclecot.trainer.data.shown import shown

PAIRS = [("Zoë has 5 €, and spends half?", "2.5"), ("2 - 12?", "-10"), ("The rent?", "1250.75")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
CSV = 'question,answer\n"Zoë has 5 €, and spends half?",2.5\n2 - 12?,-10\nThe rent?,1250.75\n'
GERMAN = "Question;ANSWER\nZoë has 5 €, and spends half?;2,5\n2 - 12?;−10\nThe rent?;1.250,75\n"
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def pairs(path, **flags):
    data = load_data(DataArguments(str(path), **flags), whole_as_test=True)
    return [(example.question, example.answer) for example in data.split("test")]


SAVED = {
    "clean.csv": CSV,
    "mark.CSV": CSV.encode("utf-8-sig"),
    "wide.csv": CSV.replace("\n", "\r\n").encode("utf-16"),
    "windows.csv": CSV.encode("cp1252"),
    "mac.csv": CSV.replace("\n", "\r").replace("ë", "e\u0308"),
    "german.csv": GERMAN,
    "hint.csv": "sep=;\n" + GERMAN,
    "title.csv": "Sums, term 2\n\n" + GERMAN + ";\n \n",
    "joined.csv": CSV.replace("The rent", "question,answer\nThe rent"),
    "pandas.csv": ',question,answer\n0,"Zoë has 5 €, and spends half?",2.5\n1,2 - 12?,-10\n2,The rent?,1.25075E+03\n',
    "tabs.tsv": GERMAN.replace(";", "\t"),
    "lines.jsonl": JSONL.replace("\n", "\n\n"),
    "lines.json": JSONL.encode("utf-16"),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_give_the_same_examples(tmp_path, name):
    assert pairs(save(tmp_path / name, SAVED[name])) == PAIRS


def test_parquet_and_workbooks(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet") == PAIRS
    table = [["Sums"], [], [None, "Question", "Answer"], *([None, q, float(a)] for q, a in PAIRS)]
    workbook(tmp_path / "a.xlsx", Notes=[["Made in May", "by Ana"]], Sums=table)
    assert pairs(tmp_path / "a.xlsx") == PAIRS
    workbook(tmp_path / "b.xlsx", Old=table[:4], New=table)
    with pytest.raises(CycleCoTError, match=r"several sheets.*--dataset_config.*Old, New"):
        pairs(tmp_path / "b.xlsx")
    assert pairs(tmp_path / "b.xlsx", dataset_config="New") == PAIRS


def test_workbook_cells_read_as_they_show(tmp_path):
    rows = [["question", "answer"], ["a", 7], ["b", 0.25], ["c", datetime.date(2024, 2, 1)], ["d", 0.1 + 0.2]]
    book = workbook(tmp_path / "a.xlsx", Sheet=rows)
    book["Sheet"]["B2"].number_format, book["Sheet"]["B3"].number_format = "000", "0%"
    book.save(tmp_path / "a.xlsx")
    assert [answer for _, answer in pairs(tmp_path / "a.xlsx")] == ["007", "25%", "2024-02-01", "0.3"]


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (10 / 3, "$0.00", "$3.33"),
        (-1250.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "-$1250.50"),
        (2.675, "#,##0.00\\ [$€-407]", "2.68€"),
        (2.5, "0", "3"),
        (2.5, "0.0#", "2.5"),
        (1250, "#,##0", "1250"),
        (4.26, '0.0 "kg"', "4.3"),
        (0.12345, "0.0%", "12.3%"),
        (4 / 3, "# ?/?", "1 1/3"),
        (12345, "000-000", "012-345"),
        (12345, "0.00E+00", "12345"),
        (datetime.time(14, 30), "h:mm", "14:30"),
        (datetime.time(14, 5, 9), "hh:mm:ss AM/PM", "02:05:09 PM"),
        (datetime.timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
        (datetime.datetime(2024, 2, 1, 9, 7), "ddd, d mmmm yyyy h:mm", "Thu, 1 February 2024 9:07"),
        (datetime.date(2024, 2, 1), "dd/mm/yy", "01/02/24"),
        (datetime.date(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1), "YYYY-MM-DD HH:MM:SS", "2024-02-01"),
    ],
)
def test_number_formats(value, code, text):
    assert str(shown(value, code)) == text


def test_workbook_merges_line_breaks_and_rounding(tmp_path):
    rows = [["Term 2"], ["passage", "question", "answer"], ["P", "one_x000D_\ntwo", 10 / 3], [None, "b", 2], []]
    book = workbook(tmp_path / "a.xlsx", Sheet=[*rows, [None, "c", datetime.time(14, 30)]])
    for area in ("A1:C1", "A3:A5"):
        book["Sheet"].merge_cells(area)
    book["Sheet"]["C3"].number_format, book["Sheet"]["C6"].number_format = "$0.00", "h:mm"
    book.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx") == [("P\none\ntwo", "$3.33"), ("P\nb", "2"), ("c", "14:30")]
    assert "3.33333333333333 in C3 as $3.33" in load_data(DataArguments(str(tmp_path / "a.xlsx")), True).notes[0]


def test_a_formula_without_a_value_matters_only_in_a_column_that_is_used(tmp_path):
    workbook(tmp_path / "a.xlsx", Sheet=[["question", "answer", "check"], ["q", 3, "=B2+1"]])
    assert pairs(tmp_path / "a.xlsx") == [("q", "3")]
    for flag in ("rationale_column", "context_column", "choices_column"):
        with pytest.raises(CycleCoTError, match="row 2: the formula in C2 has no stored value"):
            pairs(tmp_path / "a.xlsx", **{flag: "check"})


@pytest.mark.parametrize(("stored", "question"), [("P", "P\nq"), ("", "q")])
def test_a_formula_gives_its_stored_text(tmp_path, stored, question):
    workbook(tmp_path / "a.xlsx", Sheet=[["question", "answer", "passage", "check"], ["q", 3, "=E2", "=B2"]])
    with zipfile.ZipFile(tmp_path / "a.xlsx") as before, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as after:
        for name in before.namelist():
            cell = f'<c r="C2" t="str"><f>E2</f><v>{stored}</v></c>'
            after.writestr(name, re.sub('<c r="C2">.*?</c>', cell, before.read(name).decode()))
    assert pairs(tmp_path / "b.xlsx") == [(question, "3")]


@pytest.mark.parametrize("kind", ["float16", "float32"])
def test_narrow_floats_read_as_they_were_written(tmp_path, kind):
    answers = numpy.array([0.1, 2.7], kind)
    table = pyarrow.table({"answer": answers, "all": pyarrow.ListArray.from_arrays([0, 2, 2], answers)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    rows = [record.fields for record in read_records(tmp_path / "a.parquet")]
    assert rows == [{"answer": 0.1, "all": [0.1, 2.7]}, {"answer": 2.7, "all": []}]


POLISH = """Paweł kupił pięć jabłek i część z nich zjadł po drodze. Resztę włożył do koszyka który stał na stole.
Następnego dnia przyszła jego siostra i wzięła połowę. Żadne się nie zepsuło. Ile jabłek może jeszcze sprzedać?"""
TURKISH = """Ayşe pazardan beş elma aldı ve ikisini arkadaşına verdi. Kalanları mutfaktaki masanın üzerine bıraktı.
Ertesi gün kardeşi geldiğinde yarısını götürdü. Şimdi Ayşe'nin kaç elması kaldığını söyleyebilir misiniz?"""


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1250", POLISH),
        ("cp1254", TURKISH),
        ("cp1252", "Combien de pommes reste-t-il à Léa après deux journées ?"),
        ("cp932", "太郎はりんごをいくつ持っていますか？"),
        ("cp1251", "Сколько яблок осталось?"),
        ("cp1252", "It costs £5, and that’s all they have. What’s Tom’s share?"),
        ("cp1252", "Wie viele Äpfel hat Jürgen für später übrig?"),
        ("gbk", "小明有3个苹果，还剩几个？"),
        ("utf-16-be", "Café?"),
        ("utf-8", "\x1b[1mBold\x1b[0m ~{ab~}?"),
    ],
)
def test_encodings_are_detected(tmp_path, encoding, question):
    assert pairs(save(tmp_path / "a.csv", f'question,answer\n"{question}",3\n'.encode(encoding))) == [(question, "3")]


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1252", "Qual è la somma di {} e 4?"),
        ("cp1252", "Quanto è {} + 4?"),
        ("cp1252", "Größe {}?"),
        ("cp1252", "It costs £5. Tom’s share?"),
        ("cp1252", "Où est le café {}?"),
        ("cp1254", "Şifremi unuttum"),
        ("cp1254", "Ayşe'nin kaç elması var?"),
        ("cp1250", "Ile ma Paweł {}?"),
        ("cp1250", "Ile jabłek ma Paweł? Część zjadł."),
        ("cp1251", "Да, {}?"),
        ("cp932", "りんごは{}個ありますか？"),
        ("cp932", "何{}"),
    ],
)
def test_few_letters_beyond_ascii_are_read_right_or_refused(tmp_path, encoding, question, rows):
    given = [(question.format(number), str(number)) for number in range(rows)]
    text = "".join(f"{question};{answer}\n" for question, answer in [("question", "answer"), *given])
    path = save(tmp_path / "a.csv", text.encode(encoding))
    try:
        assert pairs(path) == given
    except CycleCoTError as error:
        assert re.search("too few letters beyond ASCII.*--encoding", str(error))
    assert pairs(path, encoding=encoding) == given


def test_the_encoding_can_be_set(tmp_path):
    path = save(tmp_path / "a.csv", "question,answer\nÄpfel?,3\n".encode("mac_roman"))
    assert pairs(path, encoding="mac_roman") == [("Äpfel?", "3")]
    for encoding, message in [("utf-8", "line 2: this is not utf-8"), ("hex", "cannot be"), ("nothing", "cannot be")]:
        with pytest.raises(CycleCoTError, match=message):
            pairs(path, encoding=encoding)
    assert pairs(save(path, CSV.encode("utf-8-sig")), encoding="utf-8") == PAIRS


def test_what_was_passed_over_or_assumed_is_noted_without_the_folder(tmp_path):
    path = save(
        tmp_path / "a.csv",
        ("Sums\n" + GERMAN.replace("−", "-") + "Wie viele Äpfel hat Jürgen für später übrig?;1").encode("cp1252"),
    )
    data = load_data(DataArguments(str(path)), whole_as_test=True)
    encoding, title, numbers = data.notes
    assert (
        "Windows-1252" in encoding
        and "Zoë" in encoding
        and "header is on line 2" in title
        and "'2,5' (a.csv, line 3) as 2.5" in numbers
    )
    assert str(tmp_path) not in json.dumps([data.notes, data.describe()])


def test_records_keep_their_lines_and_unknown_fields(tmp_path):
    table = read_records(save(tmp_path / "a.csv", 'answer,extra\n007,"two\nlines"\n\n8,x\n'))
    assert [(r.line, r.fields) for r in table] == [
        (2, {"answer": "007", "extra": "two\nlines"}),
        (5, {"answer": "8", "extra": "x"}),
    ]
    array = read_records(save(tmp_path / "a.json", '[\n{"answer": 2.50,\n"extra": [1]},\n{"answer": "\u2028"}]'))
    assert [(r.line, r.fields) for r in array] == [(2, {"answer": 2.5, "extra": [1]}), (4, {"answer": "\u2028"})]
    assert str(array[0].fields["answer"]) == "2.50"


def test_tsv_without_quoting(tmp_path):
    assert pairs(save(tmp_path / "a.tsv", 'question\tanswer\n"Hi" is how long?\t2\n')) == [('"Hi" is how long?', "2")]


STRAY = [('"Sturdy, the box says', "good"), ("It broke", "bad"), ('Too low at 18"', "bad"), ("It works", "good")]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("title", [[], ["Reviews"]])
def test_stray_quotes_in_a_tsv_file_are_text(tmp_path, end, title):
    lines = [*title, "text\tlabel", *map("\t".join, STRAY)]
    assert pairs(save(tmp_path / "a.tsv", end.join(lines))) == STRAY


@pytest.mark.parametrize("separator", ",;\t")
def test_a_quoted_cell_of_several_lines_stays_one(tmp_path, separator):
    text = f'text{separator}label\n"Hi, Al\nIt broke"{separator}bad\nIt works{separator} "good"\n'
    assert pairs(save(tmp_path / "a.csv", text)) == [("Hi, Al\nIt broke", "bad"), ("It works", "good")]


BROKEN = {
    "stray.csv": ("\n".join(["text,label", *map(",".join, STRAY)]), "line 2: a quote joins the lines up to 4"),
    "stray.tsv": ('text\tlabel\n"a\t1\nb\nc"\t2\n', "line 2: a quote joins the lines up to 4"),
    "single.tsv": ('text\n"a\nb"\n', "line 2: a quote joins the lines up to 3"),
    "comma.csv": ("question,answer\na,1\nb,2,5\n", "line 3: the row has more cells"),
    "quote.csv": ('question,answer\na,1\n"b,2\nc,3\n', "line 3: a quote is not closed"),
    "gap.csv": ('question,answer\n"a\nb",1\nc\n', "line 4: the answer to 'c' is missing"),
    "twice.csv": ("question,answer,answer\na,1,2\n", "line 1: the header has 'answer' twice"),
    "total.csv": (CSV + "Total,1243.25\n", "line 5: 'Total' looks like a row of totals"),
    "formula.csv": (CSV + "a,#DIV/0!\n", "line 5: .*spreadsheet error"),
    "names.csv": ("frage;antwort\na;1\n", "'frage', 'antwort'.*--question_column"),
    "header.csv": ("question,answer\n", "has no rows"),
    "empty.jsonl": ("", "has no rows"),
    "headless.tsv": ("How many are left?\t5\nAnd now?\t4\n", "seems to have no header.*Add a first row"),
    "numbers.csv": ("5,5\n4,4\n", "If the table has no header, add a first row"),
    "cut.jsonl": (JSONL + '{"question": "a"\n' + JSONL, "line 4: .*not valid JSON"),
    "cut.json": (json.dumps(ROWS)[:-1], "closing \\] is missing"),
    "number.jsonl": (JSONL + "7\n", "line 4: this is not a JSON object"),
    "key.jsonl": ('{"question": "a", "answer": 1, "answer": 2}', "line 1: the key 'answer' appears twice"),
    "nan.jsonl": (JSONL + '{"question": "a", "answer": NaN, "solution": "4"}', "line 4: the answer to 'a' is missing"),
    "half.jsonl": (JSONL + '{"question": "\\ud800", "answer": 1}', "line 4: .*U\\+D800"),
    "digits.jsonl": ('{"question": "a", "answer": ' + "9" * 5000 + "}", "line 1: a number has thousands of digits"),
    "flat.json": (json.dumps([*ROWS, {"question": "a"}]), "row 4: the answer to 'a' is missing"),
    "splits.json": (json.dumps({"old": ROWS, "new": ROWS}), "several lists of rows"),
    "deep.jsonl": (JSONL + '{"x": ' + "[" * 40 + "]" * 40 + "}", "line 4: .*limit of 32 levels"),
    "deeper.json": ("[" * 100_000, "line 1: .*limit of 32 levels"),
    "large.jsonl": (JSONL + json.dumps({"question": "a" * MAX_ROW_CHARACTERS}), "line 4: .*4,000,000 characters"),
    "large.csv": (CSV + "a" * (MAX_ROW_CHARACTERS + 1) + ",1\n", "line 5: .*4,000,000 characters"),
    "text.parquet": (CSV, "cannot be read as Parquet"),
    "text.xlsx": (CSV, "cannot be read as a workbook"),
    "old.xls": (CSV, "Save it as one of"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_get_one_message(tmp_path, name):
    content, message = BROKEN[name]
    with pytest.raises(CycleCoTError, match=f"{name}.*{message}") as error:
        pairs(save(tmp_path / name, content))
    assert len(str(error.value).replace(str(tmp_path), "")) < 250


TEXTS = st.text("ab é,;\t\"'\n|[{", max_size=12).map(lambda text: f"x{text}y")


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_table_that_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("question", "answer"), *rows])
    assert pairs(save(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue())) == rows


def test_command_prints_a_whole_file_in_order_without_heavy_imports(tmp_path):
    script = (
        "import sys; from cyclecot.trainer.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'transformers', 'datasets'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "data", str(save(tmp_path / "a.csv", CSV))]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, cwd=tmp_path)
    assert list(map(json.loads, done.stdout.splitlines())) == [
        row | {"id": f"row-{number}"} for number, row in enumerate(ROWS, 1)
    ]
    assert "Kind of answer: number" in done.stderr


def test_command_prints_splits_and_errors(capsys, monkeypatch):
    monkeypatch.setattr("cyclecot.trainer.cli.log_to_stderr", lambda: None)
    assert main(["data", "word_problems", "--split", "validation"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 64
    assert main(["data", "word_problems"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 256
    assert main(["data", "gsm8"]) == 2
    assert "Did you mean gsm8k?" in capsys.readouterr().err
