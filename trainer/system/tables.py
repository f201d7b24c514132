"""Writing rows as CSV, JSON Lines, Parquet or xlsx."""

import csv
import datetime
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import CycleCoTError
from .storage import replacing, write_text

Rows = Sequence[dict[str, Any]]
Lines = Sequence[list[Any]]

SUFFIXES = (".csv", ".xlsx", ".jsonl", ".parquet")
XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_576, 16_384, 32_767
# After a sign, a formula reaches beyond its sheet only through a function f(, a program a|b, or a file a!b or [a].
_FORMULA = re.compile(r"\s*+(?:[=@＝＠]|[-+－＋].*?(?:[^\W\d][\d.]*+\s*+[(（]|[|[]|!\S|'#))", re.DOTALL)
_NOT_XML = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")  # xlsx spells these as _x000D_
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # `str.splitlines` breaks at these too


class Formatted(NamedTuple):
    """A workbook's number or date. `plain` stands for it in a file that has no number formats."""

    value: Any
    number_format: str
    plain: Any


def without_formats(rows: Rows) -> list[dict[str, Any]]:
    return [{name: cell.plain if isinstance(cell, Formatted) else cell for name, cell in row.items()} for row in rows]


def check_writable(path: Path, rows: Rows = (), top: Lines = ()) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise CycleCoTError(f"{path} cannot be written as a table. Name a file that ends in {', '.join(SUFFIXES)}.")
    if path.suffix.lower() == ".xlsx":
        for number, line in enumerate(_lines(rows, top), 1):
            longest = max((len(_xlsx_text(cell)) for cell in line), default=0)
            if number > XLSX_ROWS or len(line) > XLSX_COLUMNS or longest > XLSX_CHARACTERS:
                raise CycleCoTError(
                    f"Row {number:,} does not fit in {path}: a sheet holds {XLSX_ROWS:,} rows of {XLSX_COLUMNS:,} "
                    f"cells, each of {XLSX_CHARACTERS:,} characters. Name an --output that ends in .csv."
                )


def write_table(path: Path, rows: Rows, like: Path, top: Lines = ()) -> None:
    """`like` is where the rows came from, and `top` its lines down to the header, which CSV and xlsx keep."""
    check_writable(path, rows, top)
    if path.suffix.lower() == ".xlsx":
        _write_xlsx(path, _lines(rows, top))
    elif path.suffix.lower() == ".parquet":
        _write_parquet(path, without_formats(rows), like)
    elif path.suffix.lower() == ".csv":
        text = to_csv(rows, top)
        with replacing(path) as partial:  # Excel knows UTF-8 by its byte-order mark
            partial.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")
    else:
        without_nan = ({name: None if x != x else x for name, x in row.items()} for row in without_formats(rows))
        write_text(path, to_json_lines(without_nan))


def to_json_lines(rows: Iterable[Any]) -> str:
    return "".join(_json(row).translate(_LINE_BREAKS) + "\n" for row in rows)


def to_csv(rows: Rows, top: Lines = ()) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    for line in _lines(rows, top):
        cells = [_text(value) or "" for value in line]
        quoting: Any = csv.QUOTE_ALL if any("\r" in cell for cell in cells) else csv.QUOTE_MINIMAL
        writer = csv.writer(text, lineterminator="\n", quoting=quoting)
        writer.writerow(f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells)
    return text.getvalue()


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _lines(rows: Rows, top: Lines) -> Lines:
    columns = _columns(rows)
    *titles, header = top or [[]]
    return [*titles, [*header, *columns[len(header) :]], *([row.get(name) for name in columns] for row in rows)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()


def _text(value: Any) -> str | None:
    if isinstance(value, Formatted):
        return _text(value.plain)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return _json(value) if isinstance(value, list | dict) else str(value).encode(errors="backslashreplace").decode()


def _xlsx_text(value: Any) -> str:
    return _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _text(value) or "")


def _write_xlsx(path: Path, lines: Lines) -> None:
    import openpyxl

    book = openpyxl.Workbook()
    for row, line in enumerate(lines, 1):
        for column, value in enumerate(line, 1):
            cell = book.active.cell(row, column)
            is_number = isinstance(value, int | float) and abs(value) < 1e15  # Excel keeps 15 digits
            is_date = isinstance(value, datetime.date) and value.year >= 1900 and not getattr(value, "tzinfo", None)
            if isinstance(value, Formatted):
                cell.value, cell.number_format = value.value, value.number_format
            elif is_number or is_date:
                cell.value = value
            elif text := _xlsx_text(value):
                cell.value, cell.data_type = text, "s"  # else =1+1 would be a formula
    with replacing(path) as partial:
        book.save(partial)


def _write_parquet(path: Path, rows: Rows, like: Path) -> None:
    """The columns of a Parquet file keep their types."""
    import pyarrow
    from pyarrow import parquet

    columns = parquet.read_table(like).columns if like.suffix.lower() == ".parquet" and like.is_file() else []
    for name in _columns(rows)[len(columns) :]:
        columns.append(_arrow_column([row.get(name) for row in rows]))
    with replacing(path) as partial:
        parquet.write_table(pyarrow.table(columns, _columns(rows)), partial)


def _arrow_column(values: list[Any]) -> Any:
    """As text, where its cells have no common type."""
    import pyarrow

    try:
        column = pyarrow.array(values)
        if "struct<>" not in str(column.type) and column.type != pyarrow.null():  # Parquet has no empty objects
            return column
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        pass
    return pyarrow.array(map(_text, values), pyarrow.string())
