"""An xlsx file to records, with each cell as it shows."""

import re
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from ...model.errors import CycleCoTError
from ..system.tables import Formatted
from .records import HeaderTest, Original, Record, Uncomputed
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


def _read_cell(cell: Any, rounded: list[str]) -> tuple[Any, Any]:
    """As it shows, and as it is stored."""
    from openpyxl.utils.escape import unescape

    if cell.value is None:
        return "", None
    if isinstance(cell.value, str):
        return unescape(cell.value), unescape(cell.value)
    code = cell.number_format or "General"
    value = shown(cell.value, code)
    if _is_rounded(cell.value, value):
        rounded.append(f"{cell.value:.15g} in {cell.coordinate} as {value}")
    is_code = isinstance(cell.value, int) and re.fullmatch(r"00[-.0\\]*", code)  # 007 is no 7
    return value, Formatted(cell.value, code, value if is_code else cell.value)


def _read_sheet(sheet: Any, xml: bytes, file: IO[bytes]) -> tuple[list[Row], list[str]]:
    """Its rows down to the last that is not empty, and a line for each number that its format rounds."""
    import openpyxl
    from openpyxl.utils import range_boundaries

    rows, blanks, rounded = [], set(), list[str]()
    for line, cells in enumerate(_rows(sheet), 1):
        read = [_read_cell(cell, rounded) for cell in cells]
        rows.append(Row(line, [value for value, _ in read], [stored for _, stored in read]))
        # A formula that gave "" has the type of a text.
        blanks |= {(line, place) for place, cell in enumerate(cells) if cell.value is None and cell.data_type == "n"}
    if blanks and _FORMULA.search(xml):
        for row, cells in zip(rows, _rows(openpyxl.load_workbook(file, read_only=True)[sheet.title]), strict=True):
            for place, cell in enumerate(cells):
                if cell.data_type == "f" and (row.line, place) in blanks:
                    row.cells[place] = Uncomputed(cell.coordinate)
                    row.stored[place] = getattr(cell.value, "text", cell.value)  # an array's formula is an object
    rows = rows[: max((row.line for row in filled(rows)), default=0)]
    for row in rows:
        while row.stored and row.stored[-1] is None:  # a cell that has only a style
            del row.stored[-1], row.cells[-1]
    for area in _MERGED.findall(xml):  # a cell that spans rows belongs to each of them
        column, top, _, bottom = range_boundaries(area.decode())
        for row in filled(rows[top:bottom]):
            row.cells.extend([""] * (column - len(row.cells)))
            row.cells[column - 1] = next(iter(rows[top - 1].cells[column - 1 :]), "")
    return rows, rounded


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


def workbook_records(
    path: Path, is_header: HeaderTest, sheet: str | None, notes: list[str], original: Original | None
) -> list[Record]:
    sheets = _sheets(path)
    if sheet is not None and sheet not in sheets:
        raise CycleCoTError(f"{path} has no sheet {sheet!r}. Set --dataset_config to one of: {', '.join(sheets)}.")
    tops = {name: list(islice(filled(rows), HEADER_WITHIN)) for name, (rows, _) in sheets.items()}
    tops = {name: rows for name, rows in tops.items() if rows and sheet in (None, name)}
    if not tops:
        return []
    tables = [name for name, rows in tops.items() if any(is_header(cell_names(row.cells)) for row in rows)]
    if len(tables) > 1:
        raise CycleCoTError(f"{path} has examples on several sheets. Set --dataset_config to one: {', '.join(tables)}.")
    name, head = find_header(tops, is_header)
    if others := ", ".join(repr(other) for other in tops if other != name):
        notes.append(f"{path}: only the sheet {name!r} was read. These have no questions and answers: {others}.")
    rows, rounded = sheets[name]
    if rounded and not original:
        notes.append(f"{path}: {len(rounded):,} of the numbers were rounded as their cells show, such as {rounded[0]}.")
    source = f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)
    return table_records(rows, head, source, is_header, notes, original)
