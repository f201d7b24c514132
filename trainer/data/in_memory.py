"""Rows that a program hands over: a `datasets.Dataset`, or a list of mappings or examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase as LETTERS
from typing import Any

from ...model.errors import CycleCoTError
from . import hub
from .answers import Entry, settle_answers
from .arguments import DataArguments
from .cells import is_json
from .example import AnswerKind, Example
from .own_data import TEST_ONLY, load_own
from .records import Record, numbered
from .source import Source
from .splits import SPLITS
from .task import Task, own_task

NAME = "the given rows"


def as_records(rows: Any) -> list[Record]:
    if isinstance(rows, str | Mapping) or not hasattr(rows, "__len__"):
        raise CycleCoTError(f"A {type(rows).__name__} is no dataset here. Pass a Dataset or a list of rows.")
    if hasattr(rows, "features"):
        return hub.dataset_records(rows)
    if hasattr(rows, "to_dict"):  # a DataFrame
        rows = rows.to_dict("records")
    if odd := [row for row in rows if not isinstance(row, Mapping)]:
        raise CycleCoTError(f"A row must map columns to cells, and one is a {type(odd[0]).__name__}. Pass dicts.")
    return numbered(rows)


def some_records(rows: Any) -> list[Record]:
    if not (records := as_records(rows)):
        raise CycleCoTError("The dataset has no rows. Pass at least one.")
    return records


def task_of(examples: Sequence[Example], kind: AnswerKind | None = None) -> Task:
    """The task that they would have in a file."""
    entries = []
    for record, one in zip(numbered({} for _ in examples), examples, strict=True):
        entry = Entry(record, one.question, one.answer, choices=one.choices or [], tool_calls=one.tool_calls or [])
        entry.labels = list(LETTERS[: len(entry.choices)])
        entry.is_class = one.reply == one.answer and not is_json(one.answer)
        entries.append(entry)
    try:
        kind = settle_answers(entries, kind, [])
    except CycleCoTError:  # answers of several kinds
        if kind:
            raise
        kind = "text"
    settled = [replace(one, answer=entry.answer) for one, entry in zip(examples, entries, strict=True)]
    return own_task(NAME, NAME, kind, settled)


def load_rows(rows: Any, args: DataArguments, trained: Mapping[str, Any]) -> Source:
    """All of them are test rows."""
    if not (isinstance(rows, Sequence) and rows and all(isinstance(row, Example) for row in rows)):
        return load_own(replace(args, dataset=NAME), TEST_ONLY, trained, some_records(rows))
    examples = [replace(row, id=row.id or f"row-{number}") for number, row in enumerate(rows, 1)]
    absent = dict.fromkeys(SPLITS, "Rows in memory are all test rows. Leave split out.")
    return Source(task_of(examples, args.answer_kind), NAME, {"test": examples}, absent, is_whole=True)
