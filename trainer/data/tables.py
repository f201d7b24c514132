"""A table's rows to records, and CSV and TSV to rows. Finds the header, and names each cell by it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ...model.errors import CycleCoTError
from .records import MAX_ROW_CHARACTERS, TOO_LARGE, HeaderTest, Record, Uncomputed, quoted

HEADER_WITHIN = 30  # rows that are not empty
Row = tuple[int, list[Any]]  # the line on which it starts, and its cells


def cell_names(cells: list[Any]) -> list[str]:
    return ["=" if type(cell) is Uncomputed else str(cell).strip(" \t\n\xa0\ufeff") for cell in cells]


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(type(cell) is Uncomputed or str(cell).strip() for cell in row[1]))


def find_header(tops: dict[str, list[Row]], is_header: HeaderTest) -> tuple[str, int]:
    """Of several readings of a table's first rows, the one with the header, and the header's place in it.

    With no known names anywhere, it is the first row of several cells, so that the caller can say what it found.
    """
    for test in (is_header, lambda names: sum(map(bool, names)) > 1):
        for reading, rows in tops.items():
            for index, (_, cells) in enumerate(rows):
                if test(cell_names(cells)):
                    return reading, index
    return next(iter(tops)), 0


def table_records(
    rows: Iterator[Row], skip: int, source: str, is_header: HeaderTest, notes: list[str], separator: str | None = None
) -> list[Record]:
    unit = "line" if separator else "row"
    line, cells = next(islice(rows, skip, None), (0, []))
    header = cell_names(cells)
    while header and not header[-1]:
        header.pop()
    if skip:
        notes.append(f"{source}: the header is on {unit} {line}, and the text above it was passed over.")
    doubt = "" if is_header(header) else " If the table has no header, add a first row that names the columns."
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise CycleCoTError(
                f"{source}, {unit} {line}: the header has {quoted(name)} twice. Rename one column.{doubt}"
            )
    records, repeats = [], []
    nameless = [place for place, name in enumerate(header) if not name]
    lost: set[int] = set()
    for line, cells in rows:
        if any(cell_names(cells[len(header) :])):
            way_out = f"Put quotes around cells that contain {separator!r}." if separator else "Name the column."
            raise CycleCoTError(
                f"{source}, {unit} {line}: the row has more cells than the header's {len(header)}. {way_out}{doubt}"
            )
        if cell_names(cells[: len(header)]) == header:
            repeats.append(line)
            continue
        cells += [""] * (len(header) - len(cells))
        lost.update(place + 1 for place in nameless if cell_names([cells[place]])[0])
        fields = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        records.append(Record(fields, line, source, unit, separator))
    if lost:
        notes.append(f"{source}: not used, for want of a name: column {', '.join(map(str, sorted(lost)))}.")
    if repeats:
        notes.append(f"{source}: {len(repeats)} repeats of the header were passed over, from {unit} {repeats[0]} on.")
    return records


def _text_rows(text: str, separator: str, source: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        broken = 'a quote is not closed, or text follows it. Inside a quoted cell, write " as "".'
        raise CycleCoTError(f"{source}, line {line}: {TOO_LARGE if 'limit' in str(error) else broken}") from None


def text_table_records(text: str, source: str, is_header: HeaderTest, notes: list[str]) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    separators = "\t,;|" if source.lower().endswith(".tsv") else ",;\t|"
    if hint := re.match(r'"?sep=([^\s"]|\t)"?\n', text):  # Excel's way to name the separator
        separators, text = hint[1], text[hint.end() - 1 :]
    top = text[:100_000]
    tops = {mark: list(islice(filled(_text_rows(top, mark, source)), HEADER_WITHIN)) for mark in separators}
    separator, skip = find_header(tops, is_header)
    try:
        rows = list(_text_rows(text, separator, source, strict=True))
    except CycleCoTError:
        # Spreadsheets quote the cells of a TSV file. Scripts often do not, and then each line is one whole row.
        if separator != "\t" or len({line.count("\t") for line in text.split("\n") if line.strip()}) > 1:
            raise
        rows = list(_text_rows(text, separator, source, quoting=csv.QUOTE_NONE))
    return table_records(filled(rows), skip, source, is_header, notes, separator)
