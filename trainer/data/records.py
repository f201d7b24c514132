"""A row as it was read, where it stands, and the limits on its size."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...model.errors import CycleCoTError

MAX_ROW_CHARACTERS = 4_000_000
MAX_NESTING = 32
TOO_LARGE = f"the row is larger than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten it or remove it."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_NESTING} levels. Flatten it or remove it."

HeaderTest = Callable[[Sequence[str]], bool]  # whether these names are the columns that the caller is looking for


class NoAnswersError(CycleCoTError):
    """A table has no gold answers, as many a published test split."""


class _Unlabelled(str):
    """An empty text that `is` tells from others."""


UNLABELLED = _Unlabelled()  # a `ClassLabel` of -1
SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val", "dev"), "test": ("test",)}


@dataclass(frozen=True)
class Uncomputed:
    """A workbook's formula without a stored value. It is an error only where its text is asked for."""

    cell: str

    def __str__(self) -> str:
        raise CycleCoTError(
            f"the formula in {self.cell} has no stored value. Open the workbook in a spreadsheet program and save it."
        )


@dataclass(frozen=True, slots=True)
class Record:
    """One row with all its fields. `line` counts from 1, in rows where the format has no lines. A lone row has 0."""

    fields: dict[str, Any]
    line: int
    source: str
    unit: str = "line"
    separator: str | None = None  # of the text table that it came from
    split: str = "train"  # in a JSON file that holds several

    def __post_init__(self) -> None:
        level: list[Any] = [*self.fields.values()]
        size = len(self.fields)
        for _ in range(MAX_NESTING):
            size += sum(len(value) if isinstance(value, str) else 1 for value in level)
            if size > MAX_ROW_CHARACTERS:
                raise self.error(TOO_LARGE)
            nested = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, (dict, list))]
            if not nested:
                return
            level = [value for values in nested for value in values]
        raise self.error(TOO_DEEP)

    @property
    def where(self) -> str:
        """Such as "sums.csv, line 7"."""
        return f"{self.source}, {self.unit} {self.line}" if self.line else self.source

    def error(self, cause: object) -> CycleCoTError:
        return CycleCoTError(f"{self.where}: {cause}")


Readers = dict[str, Callable[[], list[Record]]]  # one for each split that a source has


def numbered(rows: Iterable[Mapping[str, Any]], source: str = "The dataset") -> list[Record]:
    return [Record(dict(row), number, source, "row") for number, row in enumerate(rows, 1)]


@dataclass
class Original:
    """A source as it is stored, for giving it back. `rows` has one for each record."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    top: list[list[Any]] = field(default_factory=list)  # a table's lines down to its header
    problems: dict[int, str] = field(default_factory=dict)  # why a row cannot be answered, by its place in `rows`


def quoted(value: object) -> str:
    """A value, short enough for a message."""
    text = repr(value[:60]) if isinstance(value, str) else reprlib.repr(value)
    return text if len(text) <= 60 else f"{text[:56]}..."
