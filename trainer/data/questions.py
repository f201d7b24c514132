"""A user's rows that need no gold answer."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...model.errors import CycleCoTError
from .arguments import DataArguments
from .columns import has_columns, looks_like_data, named_columns
from .example import Example
from .in_memory import as_records, some_records
from .loading import load_data
from .own_data import BUILT_IN, TEST_ONLY, as_in_training, as_once_trained, untrained_roles
from .parts import open_splits, read_tables
from .records import Original, Record
from .rows import RowReader, filled_columns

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
    earlier, given = trained.get("task_columns") or {}, named_columns(args)
    if rows is None:
        is_header = partial(has_columns, named=earlier | given, needed=["question"])
        readers = open_splits(args, notes, is_header=is_header, original=original)
        [records] = read_tables(readers, args, TEST_ONLY, notes).values()
    else:
        records = some_records(list(map(_as_row, rows)) if isinstance(rows, list | tuple) else rows)
    named = as_in_training(trained, given, {name for record in records for name in record.fields}, notes)
    if earlier:  # whatever the questions' column is called here
        named = {role: "" for role in untrained_roles(trained) if role in ("context", "choices")} | named
    is_doubtful = any(map(looks_like_data, map(str, records[0].fields))) and "question" not in named
    if is_doubtful and any("the header is on" in note for note in notes):
        raise CycleCoTError(  # one known name is too little to tell a header from a row
            f"{args.dataset} has no column of questions in its first row. Name it with --question_column."
        )
    reader, examples = RowReader(records, named, None, filled_columns(records), needed=["question"]), []
    for place, record in enumerate(records):
        try:
            examples.append(reader.read_question(record))
        except CycleCoTError as error:
            if original is None:
                raise record.error(error) from None
            original.problems.setdefault(place, str(error))
            examples.append(Example("", "", id=record.where))
    examples = as_once_trained(examples, trained, notes)
    logger.info("%s: %s.", records[0].source, reader.columns)
    if not any(example.question for example in examples) and not (original and original.problems):
        raise CycleCoTError(f"Every question in {args.dataset} is empty. Name their column with --question_column.")
    for note in notes:
        logger.warning("Note: %s", note)
    return records, examples


def _as_row(row: Any) -> Any:
    if isinstance(row, list):
        return {"messages": row}
    return {"question": row} if isinstance(row, str | float | None) else row  # pandas has NaN for an empty cell
