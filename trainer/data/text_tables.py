"""CSV and TSV to records."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from ...model.errors import CycleCoTError
from .records import MAX_ROW_CHARACTERS, TOO_LARGE, HeaderTest, Original, Record
from .tables import HEADER_WITHIN, Row, filled, find_header, table_records


def _rows(lines: list[str], source: str, strict: bool = False, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, skipinitialspace=True, strict=strict, **dialect)  # so that `a, "b, c"` is two cells
    start = 0
    try:
        for cells in reader:
            spaced = next(csv.reader(lines[start : reader.line_num], **dialect))
            is_same = [cell.lstrip(" ") for cell in spaced] == [cell.lstrip(" ") for cell in cells]
            yield Row(start + 1, cells, spaced if is_same and spaced != cells else cells)
            start = reader.line_num
    except csv.Error as error:
        broken = 'a quote is not closed, or text follows it. Inside a quoted cell, write " as "".'
        raise CycleCoTError(f"{source}, line {start + 1}: {TOO_LARGE if 'limit' in str(error) else broken}") from None


def _check_not_merged(rows: list[Row], head: Row, lines: list[str], source: str, separator: str) -> None:
    """Two stray quotes read as one cell of several lines. Its first and last line are then each a whole row."""
    gaps, last_cells = len(head.cells) - 1, {row.cells[-1] for row in filled(rows)}
    for start, end in pairwise([*(row.line for row in rows if row.line > head.line), len(lines) + 1]):
        first, last = lines[start - 1], lines[end - 2]
        if end == start + 1 or min(first.count(separator), last.count(separator)) < gaps:
            continue
        if first.endswith("\r\n") != lines[head.line - 1].endswith("\r\n"):  # Excel's breaks inside a cell differ
            continue
        # Prose has commas and no tabs, so with commas the line must also end in a word that ends other rows.
        ending = first.rstrip("\r\n").rpartition(separator)[2]
        if separator == "\t" or (gaps and ending in last_cells and re.search(r"[^\W\d]", ending)):
            raise CycleCoTError(
                f"{source}, line {start}: a quote joins the lines up to {end - 1} into one row. If it is text, put "
                'its cell in quotes and write it as "". If they are one row, save the table as xlsx.'
            )


def text_table_records(
    text: str, source: str, is_header: HeaderTest, notes: list[str], original: Original | None
) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    separators = "\t,;|" if source.lower().endswith(".tsv") else ",;\t|"
    if hint := re.match(r'"?sep=([^\s"]|\t)"?(?=[\r\n])', text):  # Excel's way to name the separator
        separators, text = hint[1], text[hint.end() :]
    lines, top = (list(io.StringIO(part, newline="")) for part in (text, text[:100_000]))
    tops = {mark: list(islice(filled(_rows(top, source, delimiter=mark)), HEADER_WITHIN)) for mark in separators}
    if not any(tops.values()):
        return []
    separator, head = find_header(tops, is_header)
    rows: list[Row] = []
    try:
        rows = list(_rows(lines, source, strict=True, delimiter=separator))
        _check_not_merged(rows, head, lines, source, separator)
    except CycleCoTError:
        # Spreadsheets quote the cells of a TSV file. Scripts often do not, and then each line is one whole row.
        tabs = {line.count("\t") for line in lines[head.line - 1 :] if line.strip()}
        if separator != "\t" or len(tabs) > 1 or (rows and tabs == {0}):  # one column cannot show which it is
            raise
        rows = list(_rows(lines, source, delimiter=separator, quoting=csv.QUOTE_NONE))
    return table_records(rows[1:] if hint else rows, head, source, is_header, notes, original, separator)
