"""A user's rows that need no gold answer."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...model.errors import CycleCoTError
from .arguments import DataArguments
from .columns import looks_like_data, named_columns
from .example import Example
from .in_memory import as_records
from .loading import load_data
from .own_data import BUILT_IN, as_in_training, as_once_trained, choose_parts, open_parts
from .records import Record
from .rows import RowReader, filled_columns, to_example

logger = logging.getLogger(__name__)


def load_questions(
    args: DataArguments, trained: Mapping[str, Any], rows: Any = None
) -> tuple[list[Record], list[Example]]:
    """Every row as it was read, and its question, which may be empty. `trained` is the model's config."""
    if rows is None and args.dataset in BUILT_IN:
        examples = load_data(args).split("test")
        return as_records([example.to_dict() for example in examples]), examples
    notes: list[str] = []
    earlier, needed = dict(trained.get("task_columns") or {}), ["question"]
    if rows is None:
        parts = open_parts(args, notes, earlier, needed)
        [name] = choose_parts(parts, args, True, True, notes).values()
        records = parts[name]()
    else:
        records = as_records(list(map(_as_row, rows)) if isinstance(rows, list | tuple) else rows)
    if not records:
        raise CycleCoTError(f"{args.dataset} has no rows. It needs questions, in a table below a header.")
    named = as_in_training(earlier, named_columns(args), records, notes)
    is_doubtful = any(map(looks_like_data, map(str, records[0].fields))) and "question" not in named
    if is_doubtful and any("the header is on" in note for note in notes):
        raise CycleCoTError(  # one known name is too little to tell a header from a row
            f"{args.dataset} has no column of questions in its first row. Name it with --question_column."
        )
    reader = RowReader(records, named, None, filled_columns(records), needed)
    examples = [replace(reader.read_question(record), id=record.where) for record in records]
    examples = as_once_trained(examples, trained, notes)
    read = {
        role: name
        for role, name in reader.columns.describe().items()
        if role in ("question", "context", "choices", "system")
    }
    logger.info("%s: %s.", records[0].source, ", ".join(f"{role} from {name!r}" for role, name in read.items()))
    if empty := [example.id for example in examples if not example.question]:
        if len(empty) == len(examples):
            raise CycleCoTError(f"Every question in {args.dataset} is empty. Name their column with --question_column.")
        notes.append(f"{len(empty):,} of the rows have no question and get no answer, such as {empty[0]}.")
    for note in notes:
        logger.warning("Note: %s", note)
    return records, examples


def _as_row(row: Any) -> Any:
    return {"question": row} if isinstance(row, str) else {"messages": row} if isinstance(row, list) else row


def has_answer(row: Any) -> bool:
    try:
        return isinstance(row, Mapping) and bool(to_example(row))
    except CycleCoTError:
        return False
