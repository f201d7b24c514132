"""Files to records: picks the reader for a format."""

import re
from pathlib import Path

import chardet

from ...model.errors import CycleCoTError
from .arrow import arrow_rows
from .json_rows import json_records
from .records import HeaderTest, Original, Record, numbered, quoted
from .text_tables import text_table_records
from .workbooks import workbook_records

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# What spreadsheets and editors write. Among rarer ones, a short Western file is often taken for another.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "cp949"),
)
# How far chardet's confidence must be ahead of any other reading's: just above the most that wrong guesses reached in
# short samples of 18 languages. Western text is mostly ASCII, so even a right guess leads by little.
LEAD, WESTERN_LEAD = 0.12, 0.03


def read_records(
    path: str | Path,
    is_header: HeaderTest = lambda names: "answer" in map(str.casefold, names),
    sheet: str | None = None,
    notes: list[str] | None = None,
    encoding: str | None = None,
    original: Original | None = None,
    as_stored: bool = False,
) -> list[Record]:
    """Every row of a JSON Lines, JSON, CSV, TSV, Parquet or xlsx file, in order and with all its fields.

    Cells of a text table stay strings. What was passed over or assumed, such as a title, is added to `notes`.
    A text file's `encoding` is detected unless it is given. With `original`, a table is also put there as it is
    stored, and none of its rows is passed over or refused. `as_stored` is that of `arrow_rows`.
    """
    path, notes = Path(path), [] if notes is None else notes
    suffix = path.suffix.lower()
    if not path.exists() or path.is_dir():
        raise CycleCoTError(f"There is no file {path}. Check the path.")
    if suffix == ".parquet":
        return _parquet_records(path, as_stored, original)
    if suffix == ".xlsx":
        return workbook_records(path, is_header, sheet, notes, original)
    if suffix not in (*SUFFIXES, ""):
        raise CycleCoTError(f"{path}: {suffix} files cannot be read. Save it as one of {', '.join(SUFFIXES)}.")
    text = read_text(path, notes, encoding)
    if suffix in JSON_SUFFIXES or (suffix in ("", ".txt") and re.match(r"\s*[{[]", text)):
        return json_records(text, str(path), is_header, notes)
    return text_table_records(text, str(path), is_header, notes, original)


def _detected(raw: bytes, path: Path, notes: list[str]) -> str:
    """The encoding. A few accented letters fit several, and a file that leaves such doubt is refused."""
    guesses = chardet.detect_all(raw, ignore_threshold=True, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)
    name = guesses[0]["encoding"] or "utf-8"
    text = raw.decode(name, "replace")
    if name.lower().startswith("utf") or not (letter := re.search(r"[^\0-\x7f]", text)):
        return name
    reading = f"{name}, which gives {quoted(text[max(letter.start() - 15, 0) : letter.end() + 25])}"
    rivals = (one["confidence"] for one in guesses if raw.decode(str(one["encoding"]), "replace") != text)
    if guesses[0]["confidence"] - next(rivals, 0) <= (WESTERN_LEAD if name == "Windows-1252" else LEAD):
        raise CycleCoTError(
            f"{path} is not UTF-8, and has too few letters beyond ASCII to tell its encoding. It may be {reading}. "
            "Save it as UTF-8, or set --encoding, such as cp1252 (Western), cp1250 (Central European) or cp1254 "
            "(Turkish)."
        )
    notes.append(f"{path} was read as {reading}. If that is wrong, set --encoding.")
    return name


def read_text(path: Path, notes: list[str], encoding: str | None = None) -> str:
    raw = path.read_bytes()
    name = encoding or _detected(raw, path, notes)
    try:
        return raw.decode(name).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = len(raw[: error.start + 1].splitlines())
        raise CycleCoTError(f"{path}, line {line}: this is not {name}. Save it as UTF-8, or set --encoding.") from None
    except (LookupError, ValueError):
        raise CycleCoTError(f"--encoding cannot be {quoted(name)}. Give a name such as utf-8 or cp1250.") from None


def _parquet_records(path: Path, as_stored: bool, original: Original | None) -> list[Record]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read()
        rows = arrow_rows(table, table.schema, as_stored)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise CycleCoTError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None
    if original:
        original.rows = arrow_rows(table, table.schema, as_stored=True)
    return numbered(rows, str(path))
