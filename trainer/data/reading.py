"""Users' rows to examples: first each row on its own, then the answers of all rows together."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from typing import Any, get_args

from ...model.errors import CycleCoTError
from .answers import Entry, settle_answers, settle_format
from .arguments import DataArguments
from .example import Example, TargetFormat
from .labels import whole
from .preferences import without_rejected
from .records import NoAnswersError, Record, numbered, quoted
from .rows import EmptyRowError, RowReader, filled_columns

MOST_EMPTY = 0.01  # of a table's rows; with more, the column is likely the wrong one


def _without_unlabelled(rows: dict[int, list[Entry]], notes: list[str]) -> dict[int, list[Entry]]:
    """As in `datasets`, a label of -1 is none, unless the labels are a scale around 0."""
    labels = {whole(entry.answer) for entries in rows.values() for entry in entries if entry.is_class}
    others = labels - {"-1"}
    if others != labels and ("1" in others <= {"0", "1"} or any(label.startswith("-") for label in others)):
        notes.append("-1 is taken for a label on a scale. If it marks rows that have no label, remove those.")
    elif others != labels:
        return {number: [one for one in row if whole(one.answer) != "-1"] for number, row in rows.items()}
    return rows


def read_entries(
    records: list[Record], named: Mapping[str, str], args: DataArguments, filled: Collection[str], notes: list[str]
) -> tuple[list[Entry], RowReader]:
    """The entries of each record, with ids of their own, except those that the data itself rejects or leaves open."""
    kept = {number: record for number, record in enumerate(without_rejected(records, named, notes), 1) if record}
    if not kept:
        raise CycleCoTError(f"No row is left. {notes[-1]}")
    reader, source = RowReader(list(kept.values()), named, args.answer_kind, filled), records[0].source
    rows, empty = {}, []
    for number, record in kept.items():
        try:
            rows[number] = reader.read(record, args.replies)
        except EmptyRowError as error:
            empty.append(str(error))
    rows = {number: entries for number, entries in _without_unlabelled(rows, notes).items() if entries}
    if not rows:
        raise NoAnswersError(empty[0] if empty else f"{source}: every row has the label -1, or only weights of 0.")
    if len(empty) > MOST_EMPTY * len(kept):
        raise CycleCoTError(empty[0])
    if empty:
        notes.append(f"Left out {len(empty):,} of the rows, whose question or answer is empty. The first: {empty[0]}")
    if unlabelled := len(kept) - len(empty) - len(rows):
        notes.append(f"{source}: left out {unlabelled:,} of the rows, with the label -1 or only weights of 0.")
    counts = Counter(entries[0].id for entries in rows.values())
    if (odd := next((one for one, *_ in rows.values() if not one.id or counts[one.id] > 1), None)) and named.get("id"):
        what = f"the id {quoted(odd.id)} comes again" if odd.id else "the id is empty"
        raise odd.record.error(f"{what}. Give each row its own, or leave --id_column out.")
    for number, entries in rows.items():
        for place, entry in enumerate(entries, 1):
            entry.id = (f"row-{number}" if odd and entry.record.line else entry.id) + (
                f"/{place}" if entry.chat else ""
            )
    if note := reader.note(source, filled, uses_ids=not odd):
        notes.append(note)
    return [entry for entries in rows.values() for entry in entries], reader


def to_example(row: Mapping[str, Any], target_format: TargetFormat | None = None) -> Example:
    """The example in a row with the usual column names, TRL's `messages`, or `prompt` and `completion`.

    Args:
        row: Its cells, by their columns' names.
        target_format: "answer" or "verbatim". By default, the latter for JSON and for a reply that states no answer.

    Example:
        >>> to_example({"prompt": "What is 2 + 3?", "completion": "2 + 3 = 5"}).answer
        '5'
    """
    return _examples([Record(dict(row), 0, f"The row {quoted(row)}")], target_format, "last", [])[0]


def to_examples(
    rows: Iterable[Mapping[str, Any]], target_format: Any = None, replies: Any = "all", notes: list[str] | None = None
) -> list[Example]:
    """Each row may have columns of its own. The format of the targets is one for all."""
    return _examples(numbered(rows), target_format, replies, [] if notes is None else notes)


def _examples(records: list[Record], target_format: Any, replies: Any, notes: list[str]) -> list[Example]:
    if target_format not in (None, *get_args(TargetFormat)):
        raise CycleCoTError(f"target_format must be answer or verbatim, not {target_format!r}.")
    entries: list[Entry] = []
    for table in (list(alike) for _, alike in groupby(records, lambda record: record.fields.keys())):
        entries += read_entries(table, {}, DataArguments(replies=replies), filled_columns(table), notes)[0]
    try:
        kind = settle_answers(entries, None, []) if entries else "text"
    except CycleCoTError:  # answers of several kinds, so each is settled alone
        [(kind, _)] = Counter(settle_answers([entry], None, []) for entry in entries).most_common(1)
    target_format = settle_format(entries, kind, target_format, [])
    return [entry.example(target_format) for entry in entries]
