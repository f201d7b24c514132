"""Labels as people store them: as words or numbers, in a list, or as one column of 0 and 1 for each."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...model.errors import CycleCoTError
from ..scoring.label_sets import as_label_set
from ..scoring.labels import label_key
from .cells import as_json, as_text, is_empty, is_flat, parsed
from .records import UNLABELLED, Record, quoted

LONGEST_LABEL, MOST_LABELS = 80, 1000
_MARKS = {"1": True, "true": True, "0": False, "false": False, "": False, "-1": None}


def whole(label: str) -> str:
    """1 for 1.0, which is how pandas writes a column of whole numbers that has a gap."""
    return re.sub(r"^(-?\d+)(?:\.0+|,0)$", r"\1", label)


def class_key(label: str) -> str:
    return label_key(whole(label))


def is_closed_set(answers: list[str]) -> bool:
    """Whether a few short answers recur, so that a new row is unlikely to bring a new one."""
    counts = Counter(map(whole, answers))
    is_short = all(len(answer) <= LONGEST_LABEL and "\n" not in answer for answer in counts)
    singles = sum(count == 1 for count in counts.values())
    return is_short and 2 <= len(counts) <= min(MOST_LABELS, len(answers) / 3) and singles <= len(answers) / 10


def label_list(text: str) -> list[str] | None:
    items = parsed(text)
    return [as_text(item, "label") for item in items] if is_flat(items) else None


def _is_multi_hot(rows: list[list[str]]) -> bool:
    """Whether each row has a 0 or a 1 for each label."""
    marks = {whole(mark) for row in rows for mark in row}
    return marks <= {"0", "1"} and len(set(map(len, rows))) == 1 and len(rows[0]) > 1


def are_label_sets(answers: list[str], is_class: bool) -> bool:
    """A list with a label twice, such as a tag for each word, is a sequence and no set."""
    rows = [row for answer in answers if (row := label_list(answer)) is not None]
    if len(rows) < len(answers):
        return False
    if is_class:
        return all(len(set(row)) == len(row) for row in rows) or _is_multi_hot(rows)
    return answers == list(map(as_label_set, rows)) and is_closed_set([label for row in rows for label in row])


def in_usual_spelling(answers: list[str], known: Sequence[str], are_sets: bool) -> list[str]:
    """Labels are read whatever their case and spacing, so each takes its known spelling, or else its commonest."""
    rows = [[answer] for answer in answers]
    if are_sets:
        listed = ((label_list(answer), re.split(r"\s*[,;|]\s*", answer)) for answer in answers)
        rows = [list(filter(None, parts if items is None else items)) for items, parts in listed]
        if _is_multi_hot(rows):
            rows = [[str(place) for place, mark in enumerate(row) if whole(mark) == "1"] for row in rows]
    commonest = [label for label, _ in Counter(label for row in rows for label in row).most_common()]
    usual = {class_key(label): label for label in [*reversed(commonest), *known]}
    spelled = {label: usual[class_key(label)] for label in commonest}
    return [as_label_set(map(spelled.__getitem__, row)) if are_sets else spelled[row[0]] for row in rows]


def label_columns(records: list[Record], names: list[str]) -> list[str]:
    """Those that mostly hold 0 and 1, if there are several."""
    found = []
    for name in names:
        cells = [cell for record in records if not is_empty(cell := record.fields.get(name))]
        marks = sum(
            isinstance(cell, str | int | float) and whole(str(cell).strip().lower()) in _MARKS for cell in cells
        )
        if cells and marks > len(cells) / 2:
            found.append(name)
    return found if len(found) > 1 else []


def marked_labels(cells: Mapping[str, Any]) -> str:
    """The names of the cells that hold a 1, as an answer. Where all are empty, so is the answer."""
    marks = {name: whole(as_text(cell, "label").lower()) for name, cell in cells.items()}
    if odd := next((name for name, mark in marks.items() if mark not in _MARKS), None):
        raise CycleCoTError(f"the label {odd!r} is {quoted(marks[odd])}, and must be 0 or 1. Correct it.")
    if "-1" in marks.values():
        return UNLABELLED
    return as_json([name for name, mark in marks.items() if _MARKS[mark]]) if any(marks.values()) else ""
