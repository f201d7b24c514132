"""Users' rows to examples: first each row on its own, then the answers of all rows together."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from ...model.errors import CycleCoTError
from .answers import YES_NO, Entry, is_closed_set, settle_answers, settle_format
from .cells import as_answers, as_json, as_list, as_options, as_passage, as_text, is_empty, is_json, other_fields
from .columns import COMPLETIONS, CONVERSATIONS, NEEDED, find_columns, plain
from .conversations import Turn, as_question, as_turns, last_reply, messages_in
from .example import AnswerKind, Example, Message, TargetFormat
from .preferences import without_rejected
from .records import Record, numbered, quoted
from .statements import split_marked, stated_answer, steps_and_answer

_TOTALS = re.compile(r"(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_PLURALS = ("answers", "targets")
_REPLIES = (*COMPLETIONS, *CONVERSATIONS, "chosen", "reply")
_CLASSES = ("label", "category", "intent", "class")


class RowReader:
    """Reads one table's rows. The columns are chosen once, so that a row with a gap cannot fall back on others."""

    def __init__(
        self,
        records: list[Record],
        named: Mapping[str, str],
        kind: AnswerKind | None,
        filled: Collection[str],
        needed: Collection[str] = NEEDED,
    ) -> None:
        self.names = list({name: None for record in records for name in record.fields})
        self.columns = find_columns(self.names, named, records[0].source, filled, needed)
        self.roles, self.spelled = self.columns.roles, {plain(name): name for name in self.names}
        if "answer" not in needed:  # so that nothing in these columns can keep a question from being read
            for role in ("answer", "other_answers", "rationale", "id"):
                self.roles.pop(role, None)
        self._take_own_columns(records, named)
        if "rationale" not in named and self._has_replies_beside_labels(records):
            del self.roles["rationale"]
        self.used = self.columns.used
        self.passed_over: dict[str, None] = {}  # what the columns in use hold and no example does
        self.is_plural = self.roles.get("answer") in _PLURALS
        answers = (record.fields.get(self.spelled.get(self.roles.get("answer", ""), "")) for record in records)
        self.keeps_json = kind == "json" or any(
            isinstance(cell, (list, dict)) and not messages_in(cell) and as_answers(cell, self.is_plural) is None
            for cell in answers
        )

    def _has_replies_beside_labels(self, records: list[Record]) -> bool:
        """As in a file of tickets, where an agent's reply is not the way to the ticket's category."""
        if self.roles.get("rationale") not in COMPLETIONS or "answer" not in self.roles:
            return False
        columns = [self.spelled[self.roles[role]] for role in ("answer", "rationale")]
        labels, replies = ([str(record.fields.get(name)).strip() for record in records] for name in columns)
        is_words = self.roles["answer"] in _CLASSES or all(re.search(r"[^\W\d]{2}", label) for label in labels)
        stating = sum(
            bool(stated_answer(reply)) or reply.rstrip(".").endswith(label)
            for label, reply in zip(labels, replies, strict=True)
        )
        is_yes_no = {label.casefold() for label in labels} <= YES_NO.keys()
        return is_words and not is_yes_no and is_closed_set(labels) and stating < len(records) / 2

    def _take_own_columns(self, records: list[Record], named: Mapping[str, str]) -> None:
        """`history` and `reply` as `cyclecot data` prints them. With other contents, they are some other columns."""
        fits = {
            "history": lambda row: messages_in(row["history"]),
            "reply": lambda row: self.roles.get("answer") == "answer" and str(row.get("answer")) in str(row["reply"]),
        }
        for name, fit in fits.items():
            if name in self.names and name not in self.columns.used and named.get(name) != "":
                rows = [record.fields for record in records if not is_empty(record.fields.get(name))]
                self.roles |= {name: name} if rows and all(map(fit, rows)) else {}

    def read_question(self, record: Record) -> Example:
        """The row without its answer. An empty question stays empty, whatever its context."""
        entry, _, bare = self._asked(record)
        return replace(entry.example(), question=entry.question if bare else "", id=record.where)

    def task_columns(self) -> dict[str, str]:
        """As the flags would name them, with "" for a role that had no column. A chat is recorded once."""
        question, present = self.roles["question"], self.columns.by_role
        kept = {role: name for role in ("choices", "answer") if (name := self.roles.get(role, question)) != question}
        found = {role: self.spelled[name] for role, name in ({"question": question} | kept).items()}
        if self.columns.contexts:
            found["context"] = ",".join(self.spelled[name] for name in self.columns.contexts)
        return found | {role: "" for role in ("choices", "system", "history") if role not in present}

    def _pass_over(self, role: str, fields: Iterable[str] = (), part: str | bool = "") -> None:
        column = self.spelled[self.roles[role]]
        self.passed_over |= dict.fromkeys(repr(f"{column}.{field}") for field in fields)
        if part:
            self.passed_over[f"{part} in {column!r}"] = None

    def _turns(self, role: str, value: Any) -> list[Turn] | None:
        if turns := as_turns(value):
            self._pass_over(role, [field for turn in turns for field in turn.other_fields])
        return turns

    def _asked(self, record: Record) -> tuple[Entry, dict[str, Any], str]:
        """All but the answer, then the cells by role, and the question without its context."""
        cells: dict[str, Any] = {}
        for name, value in record.fields.items():
            if plain(name) in cells and plain(name) in self.used:
                raise CycleCoTError(f"two columns have names like {quoted(name)}. Rename one.")
            cells[plain(name)] = value
        row = {role: cells.get(name) for role, name in self.roles.items()}
        choices, labels = self._options(row, cells)
        bare, history = self._question(row["question"])
        history = [turn.message for turn in as_turns(row.get("history")) or ()] + history
        if system := as_text(row.get("system"), "system prompt"):
            has_one = any(message["role"] == "system" for message in history)
            self._pass_over("system", part=has_one and "the system prompts")
            history = history if has_one else [{"role": "system", "content": system}, *history]
        contexts = {name: as_passage(cells.get(name)) for name in self.columns.contexts}
        after = contexts.pop("input", "")  # an instruction comes before its input, and a passage before its question
        question = "\n".join(filter(None, [*contexts.values(), bare, after]))
        id = as_text(str(row["id"]), "id") if isinstance(row.get("id"), (str, int)) else ""
        return Entry(record, question, choices=choices, labels=labels, id=id, history=history), row, bare

    def read(self, record: Record) -> Entry:
        try:
            return self._entry(record)
        except CycleCoTError as error:
            raise record.error(error) from None

    def _entry(self, record: Record) -> Entry:
        entry, row, bare = self._asked(record)
        asked = "\n".join([*(message["content"] for message in entry.history), entry.question])
        reasoning, worked, others = self._answers(row["answer"], asked)
        if not bare or not worked:
            what = f"the answer to {quoted(bare)}" if bare else "the question"
            raise CycleCoTError(f"{what} is missing or empty. Fill it in, or remove the row.")
        if _TOTALS.fullmatch(entry.question) and re.fullmatch(r"[-\d.,$ ]+", worked):
            raise CycleCoTError(f"{quoted(bare)} looks like a row of totals, not a question. Remove the row.")

        is_reply = self.roles["answer"] in _REPLIES
        steps, entry.answer = ("", worked) if is_json(worked) else steps_and_answer(worked, is_reply)
        entry.written = f"<think>\n{reasoning}\n</think>\n\n{worked}" if reasoning else worked
        entry.is_bare_reply = is_reply and entry.answer == worked.rpartition("</think>")[2].strip()
        entry.rationale = "\n".join(filter(None, [reasoning, steps]))
        if rationale := self._rationale(row.get("rationale"), asked):
            self._pass_over("answer", part=entry.rationale not in ("", rationale) and "the steps")
            is_whole = self.roles["rationale"] in _REPLIES and not is_reply and entry.answer in rationale
            entry.rationale, entry.written = rationale, rationale if is_whole else f"{rationale}\n{worked}"
            entry.is_bare_reply = False
        if reply := as_text(row.get("reply"), "reply"):
            entry.written, entry.is_verbatim = reply, True
        if not is_empty(more := row.get("other_answers")):
            listed = as_answers(more, True)
            others += [as_text(more, "answer")] if listed is None else listed
        entry.is_numeric_cell = isinstance(row["answer"], (int, float))
        entry.is_class = self.roles["answer"] in _CLASSES
        if others:
            entry.accept_too(others)
        return entry

    def _options(self, row: dict[str, Any], cells: dict[str, Any]) -> tuple[list[str], list[str]]:
        options = row.get("choices")
        if isinstance(inner := row["question"], Mapping) and "stem" in inner:  # the layout of CommonsenseQA and ARC
            row["question"], own = inner["stem"], inner.get("choices")
            nested = [f"choices.{name}" for name in other_fields(own, "label", "text")]
            self._pass_over("question", other_fields(inner, "stem", "choices") + nested)
            if own and options:
                self._pass_over("choices", part="the options")
            options = own or options
        elif "choices" in row:
            self._pass_over("choices", other_fields(options, "label", "text"))
        if self.columns.options:
            options = [cells.get(name) for name in self.columns.options]
            while options and not as_text(options[-1], "option"):
                options.pop()
        return as_options(options)

    def _question(self, value: Any) -> tuple[str, list[Message]]:
        if (turns := self._turns("question", value)) is None:
            if self.roles["question"] in (*CONVERSATIONS, "chosen") and value:
                raise CycleCoTError(
                    'the conversation is not a list of messages like {"role": "user", "content": "..."}.'
                )
            return as_text(value, "question"), []
        is_shared = self.roles["question"] in (self.roles.get("answer"), self.roles.get("rationale"))
        self._pass_over("question", part=any(turn.reasoning for turn in turns[:-1]) and "earlier replies' reasoning")
        self._pass_over("question", part=bool(last_reply(turns).text) and not is_shared and "the last reply")
        return as_question(turns)

    def _reply(self, role: str, value: Any, question: str) -> tuple[str, str] | None:
        """The reasoning and the text of a conversation's last reply."""
        if (turns := self._turns(role, value)) is None:
            return None
        reply = last_reply(turns)
        lost = any(turn is not reply and turn.text not in question for turn in turns)
        self._pass_over(role, part=lost and "the messages before the last reply")
        return reply.reasoning, reply.text

    def _answers(self, value: Any, question: str) -> tuple[str, str, list[str]]:
        """A reply's reasoning, the answer as it was written, and the other right answers."""
        if reply := self._reply("answer", value, question):
            return *reply, []
        if self.keeps_json and isinstance(value, (list, dict)):
            return "", as_json(value), []
        if self.keeps_json or (answers := as_answers(value, self.is_plural)) is None:
            return "", as_text(value, "answer"), []
        self._pass_over("answer", other_fields(value, "text", "value", "aliases"))
        return "", "".join(answers[:1]), answers[1:]

    def _rationale(self, value: Any, question: str) -> str:
        steps = self._reply("rationale", value, question) or as_list(value)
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


def read_entries(
    records: list[Record], named: Mapping[str, str], kind: AnswerKind | None, filled: Collection[str], notes: list[str]
) -> tuple[list[Entry], RowReader]:
    """An entry with an id of its own for each record, except those that the data itself rejects."""
    kept = {number: record for number, record in enumerate(without_rejected(records, named, notes), 1) if record}
    if not kept:
        raise CycleCoTError(f"No row is left. {notes[-1]}")
    reader = RowReader(list(kept.values()), named, kind, filled)
    entries = list(map(reader.read, kept.values()))
    counts = Counter(entry.id for entry in entries)
    if odd := next((entry for entry in entries if not entry.id or counts[entry.id] > 1), None):
        if named.get("id"):
            what = f"the id {quoted(odd.id)} comes again" if odd.id else "the id is empty"
            raise odd.record.error(f"{what}. Give each row its own, or leave --id_column out.")
        for number, entry in zip(kept, entries, strict=True):
            entry.id = f"row-{number}"
    if note := reader.note(records[0].source, filled, uses_ids=not odd):
        notes.append(note)
    return entries, reader


def unused_fields(rows: list[Mapping[str, Any]]) -> str | None:
    """The note on what `to_example` passes over, for rows that share their columns."""
    records, notes = numbered(rows), list[str]()
    with suppress(CycleCoTError):
        if records:
            read_entries(records, {}, None, filled_columns(records), notes)
    return notes[-1] if notes else None


def to_example(row: Mapping[str, Any], target_format: TargetFormat | None = None) -> Example:
    """The example in a row with the usual column names, TRL's `messages`, or `prompt` and `completion`.

    Args:
        row: Its cells, by their columns' names.
        target_format: "answer" or "verbatim". By default, the latter for JSON and for a reply that states no answer.

    Example:
        >>> to_example({"prompt": "What is 2 + 3?", "completion": "2 + 3 = 5"}).answer
        '5'
    """
    return to_examples([row], target_format)[0]


def to_examples(rows: Iterable[Mapping[str, Any]], target_format: TargetFormat | None = None) -> list[Example]:
    """Each row may have columns of its own. The format of the targets is one for all."""
    if target_format not in (None, *get_args(TargetFormat)):
        raise CycleCoTError(f"target_format must be answer or verbatim, not {target_format!r}.")
    entries, kinds = [], Counter[AnswerKind]()
    for row in rows:
        record = Record(dict(row), 0, f"The row {quoted(row)}")
        if without_rejected([record], {}, []) == [None]:
            raise record.error("the reply is rejected: its label is false. Leave out such rows.")
        entries.append(RowReader([record], {}, None, filled_columns([record])).read(record))
        kinds[settle_answers(entries[-1:], None, [])] += 1
    kind: AnswerKind = max(kinds, key=kinds.__getitem__, default="text")
    may_be_labels = kind == "text" or (kind == "number" and entries[0].is_class)
    kind = "label" if may_be_labels and is_closed_set([entry.answer for entry in entries]) else kind
    target_format = settle_format(entries, kind, target_format, [])
    return [entry.example(target_format) for entry in entries]
