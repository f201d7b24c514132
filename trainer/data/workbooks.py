"""An xlsx file to records, with each cell as it shows."""

import re
import warnings
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ...model.errors import CycleCoTError
from .records import HeaderTest, Record, Uncomputed
from .shown import shown
from .tables import HEADER_WITHIN, Row, cell_names, filled, find_header, table_records

# openpyxl's streaming reader reports neither, and its other reader builds every cell of a sheet's whole area.
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=.([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    return sheet.iter_rows()


def _is_rounded(stored: Any, cell: Any) -> bool:
    if isinstance(stored, float) and cell != stored:
        with suppress(ValueError):
            number = float(str(cell).strip("-%$€£¥")) / (100 if "%" in str(cell) else 1)
            return f"{number:.12g}" != f"{abs(stored):.12g}"
    return False


def _read_sheet(sheet: Any, xml: bytes, file: IO[bytes]) -> tuple[list[Row], list[str]]:
    """Its rows that are not empty, and a line for each number that its format rounds."""
    import openpyxl
    from openpyxl.utils import range_boundaries
    from openpyxl.utils.escape import unescape

    table: dict[int, list[Any]] = {}
    blanks, rounded = set(), []
    for line, row in enumerate(_rows(sheet), 1):
        for column, cell in enumerate(row):
            if (stored := cell.value) is None:
                value = ""
                if cell.data_type == "n" and hasattr(cell, "row"):  # a formula that gave "" has the type of a text
                    blanks.add((line, column))
            elif isinstance(stored, str):
                value = re.sub(r"\r\n?", "\n", unescape(stored))
            elif _is_rounded(stored, value := shown(stored, cell.number_format or "General")):
                rounded.append(f"{stored:.15g} in {cell.coordinate} as {value}")
            table.setdefault(line, []).append(value)
    if blanks and _FORMULA.search(xml):
        for line, row in enumerate(_rows(openpyxl.load_workbook(file, read_only=True)[sheet.title]), 1):
            for column, cell in enumerate(row):
                if cell.data_type == "f" and (line, column) in blanks:
                    table[line][column] = Uncomputed(cell.coordinate)
    table = dict(filled(table.items()))
    lines = list(table)
    for area in _MERGED.findall(xml):  # a cell that spans rows belongs to each of them
        column, top, _, bottom = range_boundaries(area.decode())
        for value in table.get(top, [])[column - 1 : column]:
            for line in lines[bisect_right(lines, top) : bisect_right(lines, bottom)]:
                table[line] += [""] * (column - len(table[line]))
                table[line][column - 1] = value
    return list(table.items()), rounded


def _sheets(path: Path) -> dict[str, tuple[list[Row], list[str]]]:
    from openpyxl.reader.excel import ExcelReader

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # it warns of styles, which we skip
            reader = ExcelReader(file, read_only=True, data_only=True)
            reader.read()
            parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
            return {
                sheet.title: _read_sheet(sheet, reader.archive.read(parts[sheet.title]), file)
                for sheet in reader.wb.worksheets
            }
    except Exception as error:  # a damaged workbook fails in the zip, the XML or any of openpyxl's own classes
        raise CycleCoTError(f"{path} cannot be read as a workbook ({error}). Save it again as xlsx or CSV.") from None


def workbook_records(path: Path, is_header: HeaderTest, sheet: str | None, notes: list[str]) -> list[Record]:
    sheets = _sheets(path)
    if sheet is not None and sheet not in sheets:
        raise CycleCoTError(f"{path} has no sheet {sheet!r}. Set --dataset_config to one of: {', '.join(sheets)}.")
    tops = {name: rows[:HEADER_WITHIN] for name, (rows, _) in sheets.items() if rows and sheet in (None, name)}
    if not tops:
        return []
    tables = [name for name, rows in tops.items() if any(is_header(cell_names(cells)) for _, cells in rows)]
    if len(tables) > 1:
        raise CycleCoTError(f"{path} has examples on several sheets. Set --dataset_config to one: {', '.join(tables)}.")
    name, skip = find_header(tops, is_header)
    if others := ", ".join(repr(other) for other in tops if other != name):
        notes.append(f"{path}: only the sheet {name!r} was read. These have no questions and answers: {others}.")
    rows, rounded = sheets[name]
    if rounded:
        notes.append(f"{path}: {len(rounded):,} of the numbers were rounded as their cells show, such as {rounded[0]}.")
    source = f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)
    return table_records(iter(rows), skip, source, is_header, notes)
