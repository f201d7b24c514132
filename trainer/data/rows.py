"""Users' rows to examples: first each row on its own, then the answers of all rows together."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...errors_cyclecot import CycleCoTError
from .answers import Draft, settle_answers
from .cells import as_answers, as_json, as_options, as_passage, as_text, is_empty, is_json, other_option_fields
from .columns import COMPLETIONS, CONVERSATIONS, Columns, find_columns, plain
from .conversations import as_question, as_turns, last_reply, messages_in
from .example import AnswerKind, Example
from .preferences import without_rejected
from .records import Record, quoted
from .statements import split_marked, steps_and_answer

_TOTALS = re.compile(r"(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_PLURALS = ("answers", "targets")


class RowReader:
    """Reads one table's rows. The columns are chosen once, so that a row with a gap cannot fall back on others."""

    def __init__(
        self, records: list[Record], named: Mapping[str, str], kind: AnswerKind | None, filled: Collection[str]
    ) -> None:
        self.names = list({name: None for record in records for name in record.fields})
        self.columns: Columns = find_columns(self.names, named, records[0].source, filled)
        self.roles, self.used = self.columns.roles, self.columns.used
        self.spelled = {plain(name): name for name in self.names}
        self.passed_over: dict[str, None] = {}  # what the columns in use hold and no example does
        self.is_plural = self.roles["answer"] in _PLURALS
        answers = (record.fields.get(self.spelled[self.roles["answer"]]) for record in records)
        self.keeps_json = kind == "json" or any(
            isinstance(cell, (list, dict)) and not messages_in(cell) and as_answers(cell, self.is_plural) is None
            for cell in answers
        )

    def read(self, record: Record) -> Draft:
        try:
            return self._draft(record)
        except CycleCoTError as error:
            raise record.error(error) from None

    def _pass_over(self, role: str, fields: Iterable[str] = (), part: str | bool = "") -> None:
        column = self.spelled[self.roles[role]]
        for field in fields:
            self.passed_over[repr(f"{column}.{field}")] = None
        if part:
            self.passed_over[f"{part} in {column!r}"] = None

    def _draft(self, record: Record) -> Draft:
        cells: dict[str, Any] = {}
        for name, value in record.fields.items():
            if plain(name) in cells and plain(name) in self.used:
                raise CycleCoTError(f"two columns have names like {quoted(name)}. Rename one.")
            cells[plain(name)] = value
        row = {role: cells.get(name) for role, name in self.roles.items()}
        choices, labels = self._options(row, cells)
        question = self._question(row["question"])
        reasoning, worked, others = self._answers(row["answer"], question)
        if not question or not worked:
            what = f"the answer to {quoted(question)}" if question else "the question"
            raise CycleCoTError(f"{what} is missing or empty. Fill it in, or remove the row.")
        contexts = {name: as_passage(cells.get(name)) for name in self.columns.contexts}
        if _TOTALS.fullmatch(question) and re.fullmatch(r"[-\d.,$ ]+", worked) and not any(contexts.values()):
            raise CycleCoTError(f"{quoted(question)} looks like a row of totals, not a question. Remove the row.")
        after = contexts.pop("input", "")  # an instruction comes before its input, and a passage before its question
        question = "\n".join(filter(None, [*contexts.values(), question, after]))

        is_reply = self.roles["answer"] in (*COMPLETIONS, *CONVERSATIONS, "chosen")
        steps, answer = ("", worked) if is_json(worked) else steps_and_answer(worked, is_reply)
        steps = "\n".join(filter(None, [reasoning, steps]))
        if rationale := self._rationale(row.get("rationale"), question):
            self._pass_over("answer", part=steps not in ("", rationale) and "the steps")
            steps = rationale
        if not is_empty(more := row.get("other_answers")):
            others += (as_answers(more, True) or ([as_text(more, "answer")], []))[0]
        id = as_text(str(row["id"]), "id") if isinstance(row.get("id"), (str, int)) else ""
        is_numeric_cell = isinstance(row["answer"], (int, float))
        draft = Draft(record, question, answer, steps, choices, labels, id, is_numeric_cell)
        if others:
            draft.accept_too(others)
        return draft

    def _options(self, row: dict[str, Any], cells: dict[str, Any]) -> tuple[list[str], list[str]]:
        options = row.get("choices")
        if isinstance(inner := row["question"], Mapping) and "stem" in inner:  # the layout of CommonsenseQA and ARC
            row["question"], own = inner["stem"], inner.get("choices")
            self._pass_over("question", [name for name in inner if name not in ("stem", "choices")])
            self._pass_over("question", [f"choices.{name}" for name in other_option_fields(own)])
            if own and options:
                self._pass_over("choices", part="the options")
            options = own or options
        elif "choices" in row:
            self._pass_over("choices", other_option_fields(options))
        if self.columns.options:
            options = [cells.get(name) for name in self.columns.options]
            while options and not as_text(options[-1], "option"):
                options.pop()
        return as_options(options)

    def _question(self, value: Any) -> str:
        if (turns := as_turns(value)) is None:
            if self.roles["question"] in (*CONVERSATIONS, "chosen") and value:
                raise CycleCoTError(
                    'the conversation is not a list of messages like {"role": "user", "content": "..."}.'
                )
            return as_text(value, "question")
        is_shared = self.roles["question"] in (self.roles["answer"], self.roles.get("rationale"))
        self._pass_over("question", [field for turn in turns for field in turn.other_fields])
        self._pass_over("question", part=any(turn.reasoning for turn in turns[:-1]) and "earlier replies' reasoning")
        self._pass_over("question", part=bool(last_reply(turns).text) and not is_shared and "the last reply")
        return as_question(turns)

    def _reply(self, role: str, value: Any, question: str) -> tuple[str, str] | None:
        """The reasoning and the text of a conversation's last reply."""
        if (turns := as_turns(value)) is None:
            return None
        reply = last_reply(turns)
        self._pass_over(role, [field for turn in turns for field in turn.other_fields])
        lost = any(turn is not reply and turn.text not in question for turn in turns)
        self._pass_over(role, part=lost and "the messages before the last reply")
        return reply.reasoning, reply.text

    def _answers(self, value: Any, question: str) -> tuple[str, str, list[str]]:
        """A reply's reasoning, the answer as it was written, and the other right answers."""
        if reply := self._reply("answer", value, question):
            return *reply, []
        if self.keeps_json:
            return "", as_json(value) if isinstance(value, (list, dict)) else as_text(value, "answer"), []
        answers, fields = as_answers(value, self.is_plural) or ([as_text(value, "answer")], [])
        self._pass_over("answer", fields)
        return "", "".join(answers[:1]), answers[1:]

    def _rationale(self, value: Any, question: str) -> str:
        if reply := self._reply("rationale", value, question):
            value = list(reply)
        steps = value if isinstance(value, list) else [value]
        text = "\n".join(filter(None, (as_text(step, "rationale") for step in steps)))
        return (split_marked(text) or [text])[0]

    def note(self, source: str, filled: Collection[str], uses_ids: bool) -> str | None:
        """Names each column and field that reached no example."""
        used = self.used - {None if uses_ids else self.roles.get("id")}
        unused = [name for name in self.names if plain(name) not in used]
        if not unused and not self.passed_over:
            return None
        listed = [repr(name) if plain(name) in filled else f"{name!r} (empty)" for name in unused]
        note = f"{source}: not used: {', '.join([*listed, *self.passed_over])}."
        if any(plain(name) in filled and plain(name) not in ("rejected", self.roles.get("id")) for name in unused):
            note += " --context_column NAME,NAME puts columns before each question."
        return note


def filled_columns(records: Iterable[Record]) -> set[str]:
    """The plain names of the columns that hold something in any row."""
    names: set[str] = set()
    for record in records:
        names.update(name for name, value in record.fields.items() if name not in names and not is_empty(value))
    return set(map(plain, names))


def read_drafts(
    records: list[Record], named: Mapping[str, str], kind: AnswerKind | None, filled: Collection[str], notes: list[str]
) -> tuple[list[Draft], Columns]:
    """A draft with an id of its own for each record, except those that the data itself rejects."""
    kept = {number: record for number, record in enumerate(without_rejected(records, named, notes), 1) if record}
    reader = RowReader(list(kept.values()), named, kind, filled)
    drafts = list(map(reader.read, kept.values()))
    ids = {draft.id for draft in drafts}
    uses_ids = "" not in ids and len(ids) == len(drafts)
    if not uses_ids:
        for number, draft in zip(kept, drafts, strict=True):
            draft.id = f"row-{number}"
    if note := reader.note(records[0].source, filled, uses_ids):
        notes.append(note)
    return drafts, reader.columns


def unused_fields(rows: list[Mapping[str, Any]]) -> str | None:
    """The note on what `to_example` passes over, for rows that share their columns."""
    records, notes = [Record(dict(row), number, "The dataset") for number, row in enumerate(rows, 1)], list[str]()
    with suppress(CycleCoTError):
        if records:
            read_drafts(records, {}, None, filled_columns(records), notes)
    return notes[-1] if notes else None


def to_example(row: Mapping[str, Any]) -> Example:
    """The example in a row with the usual column names, TRL's `messages`, or `prompt` and `completion`.

    Args:
        row: Its cells, by their columns' names.

    Example:
        >>> to_example({"prompt": "What is 2 + 3?", "completion": "2 + 3 = 5"}).answer
        '5'
    """
    try:
        record = Record(dict(row), 1, "The row")
        try:
            without_rejected([record], {}, [])
        except CycleCoTError:
            raise record.error("the reply is rejected: its label is false. Leave out such rows.") from None
        draft = RowReader([record], {}, None, filled_columns([record])).read(record)
        settle_answers([draft], None, None, [])
    except CycleCoTError as error:
        raise CycleCoTError(str(error).replace("The row, line 1:", f"In the row {quoted(dict(row))},")) from None
    return draft.example()
