"""A table's rows to records. Finds the header, and names each cell by it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from ...model.errors import CycleCoTError
from .records import HeaderTest, Original, Record, Uncomputed, quoted

HEADER_WITHIN = 30  # rows that are not empty


class Row(NamedTuple):
    line: int  # on which it starts
    cells: list[Any]  # as a reader sees them
    stored: list[Any]  # as the file holds them


def cell_names(cells: list[Any]) -> list[str]:
    return ["=" if type(cell) is Uncomputed else str(cell).strip(" \t\r\n\xa0\ufeff") for cell in cells]


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(type(cell) is Uncomputed or str(cell).strip() for cell in row.cells))


def find_header(tops: dict[str, list[Row]], is_header: HeaderTest) -> tuple[str, Row]:
    """Of several readings of a table's first rows, the one with the header, and that row.

    With no known names anywhere, it is the first row of several cells, so that the caller can say what it found.
    """
    rows = [(reading, row) for reading, top in tops.items() for row in top]
    if headers := [(reading, row) for reading, row in rows if is_header(cell_names(row.cells))]:
        # Names are compared without punctuation, so `;text` is a header also where it is read as one cell.
        return min(headers, key=lambda found: (found[1].line, -len(found[1].cells)))
    wide = [(reading, row) for reading, row in rows if sum(map(bool, cell_names(row.cells))) > 1]
    return min(wide, key=lambda found: found[1].line, default=rows[0])


def _fields(header: list[str], cells: list[Any]) -> dict[str, Any]:
    named = ((name, cell) for name, cell in zip_longest(header, cells, fillvalue="") if name)
    return {name: re.sub(r"\r\n?", "\n", cell) if isinstance(cell, str) else cell for name, cell in named}


def table_records(
    rows: list[Row],
    head: Row,
    source: str,
    is_header: HeaderTest,
    notes: list[str],
    original: Original | None,
    separator: str | None = None,
) -> list[Record]:
    """A record for each row below `head`. With `original`, even for an empty or a faulty one."""
    unit, header = "line" if separator else "row", cell_names(head.cells)
    if next(filled(rows)).line < head.line:
        notes.append(f"{source}: the header is on {unit} {head.line}, and the text above it was passed over.")
    doubt = "" if is_header(header) else " If the table has no header, add a first row that names the columns."
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise CycleCoTError(
                f"{source}, {unit} {head.line}: the header has {quoted(name)} twice. Rename one column.{doubt}"
            )
    width = max((place for place, name in enumerate(header, 1) if name), default=0)
    way_out = f"Put quotes around cells that contain {separator!r}." if separator else "Name the column."
    too_wide = f"the row has more cells than the header's {width}. {way_out}{doubt}"
    below = [row for row in rows if row.line > head.line]
    if original:
        _keep(original, [row.stored for row in rows if row.line <= head.line], header, below)
        for place, names in enumerate(cell_names(row.cells) for row in below):
            if separator and any(names[len(header) :]):
                original.problems[place] = too_wide
            elif names[:width] == header[:width]:
                original.problems[place] = "the row repeats the header."
        return [Record(_fields(header, row.cells), row.line, source, unit, separator) for row in below]
    records, repeats, nameless = [], [], set[int]()
    for line, cells, _ in filled(below):
        record, names = Record(_fields(header, cells), line, source, unit, separator), cell_names(cells)
        if any(names[width:]):
            raise record.error(too_wide)
        if names[:width] == header[:width]:
            repeats.append(line)
        else:
            nameless.update(place + 1 for place, name in enumerate(names) if name and not header[place])
            records.append(record)
    if nameless:
        notes.append(f"{source}: not used, for want of a name: column {', '.join(map(str, sorted(nameless)))}.")
    if repeats:
        notes.append(f"{source}: {len(repeats)} repeats of the header were passed over, from {unit} {repeats[0]} on.")
    return records


def _keep(original: Original, top: list[list[Any]], header: list[str], rows: list[Row]) -> None:
    width = max([len(header), *(len(row.stored) for row in rows)])
    names = [name or unused_name(f"column_{place}", header) for place, name in zip_longest(range(1, width + 1), header)]
    original.top = [*top[:-1], top[-1] + [""] * (width - len(top[-1]))]
    original.rows = [dict(zip_longest(names, row.stored)) for row in rows]


def unused_name(name: str, taken: Collection[str]) -> str:
    return unused_name(f"original_{name}", taken) if name in taken else name
