"""Writing rows as CSV, JSON Lines or Parquet."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from .storage import replacing, write_text

Rows = Sequence[dict[str, Any]]

SUFFIXES = (".csv", ".jsonl", ".parquet")
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]*\d(?:[eE][-+]?\d+)?\Z))")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # `str.splitlines` breaks at these too


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise CycleCoTError(f"{path} cannot be written as a table. Name a file that ends in {', '.join(SUFFIXES)}.")


def write_table(path: Path, rows: Rows, like: Path) -> None:
    """`like` is where the rows came from. Of a Parquet file, the columns keep their types."""
    if path.suffix.lower() == ".parquet":
        import pyarrow
        from pyarrow import parquet

        given = parquet.read_table(like).columns if like.suffix.lower() == ".parquet" and like.is_file() else []
        names = _columns(rows)
        added = [_arrow_column([row.get(name) for row in rows]) for name in names[len(given) :]]
        with replacing(path) as partial:
            parquet.write_table(pyarrow.table([*given, *added], names), partial)
    elif path.suffix.lower() == ".csv":
        text = to_csv(rows)
        write_text(path, text if text.isascii() else f"\ufeff{text}")  # by which Excel knows UTF-8
    else:
        write_text(path, to_json_lines({name: None if x != x else x for name, x in row.items()} for row in rows))


def to_json_lines(rows: Any) -> str:
    return "".join(_json(row).translate(_LINE_BREAKS) + "\n" for row in rows)


def to_csv(rows: Rows) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns, text = _columns(rows), io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    for line in lines:
        cells = [_text(value) or "" for value in line]
        quoting: Any = csv.QUOTE_ALL if any("\r" in cell for cell in cells) else csv.QUOTE_MINIMAL
        writer = csv.writer(text, lineterminator="\n", quoting=quoting)
        writer.writerow("'" * bool(_FORMULA.match(cell)) + cell for cell in cells)
    return text.getvalue()


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()


def _text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return _json(value) if isinstance(value, list | dict) else str(value).encode(errors="backslashreplace").decode()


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
