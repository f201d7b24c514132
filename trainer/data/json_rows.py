"""JSON Lines and JSON to records, each with the line on which it starts."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from ...model.errors import CycleCoTError
from .records import SPLIT_NAMES, TOO_DEEP, HeaderTest, Record, quoted

_NO_GAP = re.compile(r"[^\s\ufeff]")  # files joined with `cat` keep their byte-order marks


class TypedFloat(float):
    """A float that remembers its spelling, so that 2.50 stays 2.50 and no digit of a long number is lost."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise CycleCoTError(f"the key {quoted(key)} appears twice. Keep one.")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=TypedFloat)


def _value(text: str, start: int) -> tuple[Any, int]:
    """The value that starts there, and its end."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        place = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        row = quoted(text[start : start + 100].partition("\n")[0])
        raise CycleCoTError(f"the row that starts {row} is not valid JSON ({place}). Correct or remove it.") from None
    except RecursionError:
        raise CycleCoTError(TOO_DEEP) from None
    except CycleCoTError:
        raise
    except ValueError:
        raise CycleCoTError("a number has thousands of digits. Put it in quotes.") from None


def _values(text: str, source: str) -> Iterator[tuple[Any, int]]:
    """A file's top-level values, or the items of those that are arrays, each with its line."""
    start, end, line, in_array, needs_comma = 0, 0, 1, False, False
    while found := _NO_GAP.search(text, end):
        line += text.count("\n", start, found.start())
        start, end = found.span()
        if found[0] == ("]" if in_array else "["):
            in_array, needs_comma = not in_array, False
        elif needs_comma:
            if found[0] != ",":
                break
            needs_comma = False
        else:
            try:
                value, end = _value(text, start)
            except CycleCoTError as error:
                raise CycleCoTError(f"{source}, line {line}: {error}") from None
            needs_comma = in_array
            yield value, line
    if in_array:
        raise CycleCoTError(f"{source}, line {line}: this is not valid JSON (a comma or the closing ] is missing).")


def json_records(text: str, source: str, is_header: HeaderTest, notes: list[str]) -> list[Record]:
    """Reads rows one after another, an array of rows, or one object that holds such an array, or one for each split."""
    values = list(_values(re.sub(r"\r\n?", "\n", text), source))
    if len(values) == 1 and isinstance(only := values[0][0], dict) and not is_header(list(only)):
        arrays = [key for key, rows in only.items() if isinstance(rows, list) and rows and _fields(rows[0])]
        if len(arrays) > 1 and not any(key in names for key in arrays for names in SPLIT_NAMES.values()):
            raise CycleCoTError(f"{source} holds several lists of rows, {quoted(arrays)}. Give each its own file.")
        if arrays and (others := ", ".join(repr(key) for key in only if key not in arrays)):
            notes.append(f"{source}: the rows are those of {', '.join(map(repr, arrays))}. Not used: {others}.")
        if arrays:
            named = {key: f"{source}, split {key}" if len(arrays) > 1 else source for key in arrays}
            return [
                _record(row, place, named[key], "row", key) for key in arrays for place, row in enumerate(only[key], 1)
            ]
    if len({line for _, line in values}) == len(values):
        return [_record(value, line, source, "line") for value, line in values]
    return [_record(value, number, source, "row") for number, (value, _) in enumerate(values, 1)]


def _fields(row: Any) -> dict[str, Any] | None:
    if isinstance(row, list) and len(row) == 2 and isinstance(row[0], str):
        return {"text": row[0], "label": row[1]}
    return row if isinstance(row, dict) else None


def _record(row: Any, place: int, source: str, unit: str, split: str = "train") -> Record:
    if (fields := _fields(row)) is None:
        shape = '{"question": ..., "answer": ...}'
        raise CycleCoTError(f"{source}, {unit} {place}: this is not a JSON object. Write each row as {shape}.")
    return Record(fields, place, source, unit, split=split)
