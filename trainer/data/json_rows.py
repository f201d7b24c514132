"""JSON Lines and JSON to records, each with the line on which it starts."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from ...model.errors import CycleCoTError
from .records import MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LARGE, HeaderTest, Record, quoted

_GAP = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their byte-order marks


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


class _Scanner:
    """Walks over a file's top-level values, and over the items of those that are arrays."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.position, self.line = 0, 1

    def error(self, cause: object) -> CycleCoTError:
        return CycleCoTError(f"{self.source}, line {self.line}: {cause}")

    def move_to(self, position: int) -> None:
        """Go to the first character at or after `position` that is not a space."""
        end = _GAP.match(self.text, position).end()  # type: ignore[union-attr]
        self.line += self.text.count("\n", self.position, end)
        self.position = end

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.position)
        if found:
            self.move_to(self.position + 1)
        return found

    def value(self) -> tuple[Any, int, int]:
        """The next value, its line and its length."""
        start, line = self.position, self.line
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            place = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            row = quoted(self.text[start : start + 100].partition("\n")[0])
            raise self.error(
                f"the row that starts {row} is not valid JSON ({place}). Correct it or remove it."
            ) from None
        except RecursionError:
            raise self.error(TOO_DEEP) from None
        except CycleCoTError as error:
            raise self.error(error) from None
        except ValueError:
            raise self.error("a number has thousands of digits. Put it in quotes.") from None
        self.move_to(end)
        return value, line, end - start

    def __iter__(self) -> Iterator[tuple[Any, int, int]]:
        self.move_to(0)
        while self.position < len(self.text):
            if not self.take("["):
                yield self.value()
                continue
            while not self.take("]"):
                yield self.value()
                if not self.take(",") and not self.text.startswith("]", self.position):
                    raise self.error("this is not valid JSON (a comma or the closing ] is missing). Add it.")


def json_records(text: str, source: str, is_header: HeaderTest, notes: list[str]) -> list[Record]:
    """Reads objects one after another, an array of objects, or one object that holds such an array."""
    values = list(_Scanner(text, source))
    if len(values) == 1 and isinstance(only := values[0][0], dict) and not is_header(list(only)):
        arrays = [key for key, value in only.items() if isinstance(value, list) and value and type(value[0]) is dict]
        if len(arrays) > 1:
            raise CycleCoTError(f"{source} holds several lists of rows, {quoted(arrays)}. Give each its own file.")
        if arrays:
            values = [(row, 0, 0) for row in only[arrays[0]]]
            if others := ", ".join(repr(key) for key in only if key != arrays[0]):
                notes.append(f"{source}: the rows are those of {arrays[0]!r}. Not used: {others}.")
    by_line = all(line for _, line, _ in values) and len({line for _, line, _ in values}) == len(values)
    unit, records = "line" if by_line else "row", []
    for number, (value, line, length) in enumerate(values, 1):
        place = line if by_line else number
        if length > MAX_ROW_CHARACTERS:
            raise CycleCoTError(f"{source}, {unit} {place}: {TOO_LARGE}")
        if not isinstance(value, dict):
            shape = '{"question": ..., "answer": ...}'
            raise CycleCoTError(f"{source}, {unit} {place}: this is not a JSON object. Write each row as {shape}.")
        records.append(Record(value, place, source, unit))
    return records
