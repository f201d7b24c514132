"""A user's rows that need no gold answer."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from .arguments import DataArguments
from .columns import looks_like_data, named_columns
from .example import Example
from .hub import is_saved_dataset
from .in_memory import as_records
from .loading import load_data
from .own_data import BUILT_IN, as_in_training, as_once_trained, choose_parts, open_parts, untrained_roles
from .records import Original, Record
from .rows import RowReader, filled_columns, to_example

logger = logging.getLogger(__name__)


def load_questions(
    args: DataArguments, trained: Mapping[str, Any], rows: Any = None, original: Original | None = None
) -> tuple[list[Record], list[Example]]:
    """Every row as it was read, and its question, which may be empty. `trained` is the model's config.

    With `original`, a row that cannot be read has an empty question, and the cause is put there.
    """
    if rows is None and args.dataset in BUILT_IN:
        examples = load_data(args).split("test")
        return as_records([example.to_dict() for example in examples]), examples
    notes: list[str] = []
    if rows is None:
        records = _read(args, trained, notes, original)
    else:
        records = as_records(list(map(_as_row, rows)) if isinstance(rows, list | tuple) else rows)
    if not records:
        raise CycleCoTError(f"{args.dataset} has no rows. It needs questions, in a table below a header.")
    named = _columns_to_read(args, trained, records, notes)
    is_doubtful = any(map(looks_like_data, map(str, records[0].fields))) and "question" not in named
    if is_doubtful and any("the header is on" in note for note in notes):
        raise CycleCoTError(  # one known name is too little to tell a header from a row
            f"{args.dataset} has no column of questions in its first row. Name it with --question_column."
        )
    reader, examples = RowReader(records, named, None, filled_columns(records), ["question"]), []
    for place, record in enumerate(records):
        try:
            examples.append(reader.read_question(record))
        except CycleCoTError as error:
            if original is None:
                raise record.error(error) from None
            original.problems.setdefault(place, str(error))
            examples.append(Example("", "", id=record.where))
    examples = as_once_trained(examples, trained, notes)
    read = ", ".join(f"{role} from {name!r}" for role, name in reader.columns.describe().items())
    logger.info("%s: %s.", records[0].source, read)
    if not any(example.question for example in examples) and not (original and original.problems):
        raise CycleCoTError(f"Every question in {args.dataset} is empty. Name their column with --question_column.")
    for note in notes:
        logger.warning("Note: %s", note)
    return records, examples


def _read(args: DataArguments, trained: Mapping[str, Any], notes: list[str], original: Original | None) -> list[Record]:
    parts = open_parts(args, notes, trained.get("task_columns") or {}, ["question"])
    [name] = choose_parts(parts, args, True, True, notes).values()
    path = Path(args.dataset).expanduser()
    of_a_file = {"original": original} if path.exists() and not is_saved_dataset(path) else {}
    return parts[name](**of_a_file)


def _columns_to_read(
    args: DataArguments, trained: Mapping[str, Any], records: list[Record], notes: list[str]
) -> dict[str, str]:
    """By role. A model that knows its columns reads no other one, unless a flag names it."""
    names = {name for record in records for name in record.fields}
    named = as_in_training(trained, named_columns(args), names, notes)
    if not trained.get("task_columns"):
        return named
    return {role: "" for role in untrained_roles(trained) if role in ("context", "choices")} | named


def _as_row(row: Any) -> Any:
    if isinstance(row, list):
        return {"messages": row}
    return {"question": row} if isinstance(row, str | float | None) else row  # pandas has NaN for an empty cell


def has_answer(row: Any) -> bool:
    try:
        return isinstance(row, Mapping) and bool(to_example(row))
    except CycleCoTError:
        return False
