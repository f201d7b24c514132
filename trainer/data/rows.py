"""One row of a user's table to its entries, whose answers are still as they were written."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...model.conversations import with_tools
from ...model.errors import CycleCoTError
from .answers import YES_NO, Entry
from .cells import (
    as_answers,
    as_json,
    as_list,
    as_options,
    as_passage,
    as_text,
    is_empty,
    is_json,
    other_fields,
    parsed,
)
from .columns import CLASSES, COMPLETIONS, CONVERSATIONS, NEEDED, find_columns, has_columns, plain
from .conversations import (
    Turn,
    as_calls,
    as_question,
    as_tools,
    as_turns,
    down_to_each_reply,
    earlier_turns,
    last_reply,
    messages_in,
)
from .example import AnswerKind, Example, Message, call_as_json
from .labels import is_closed_set, label_columns, marked_labels
from .records import UNLABELLED, Record, quoted
from .splits import rank
from .statements import split_marked, stated_answer, steps_and_answer

_TOTALS = re.compile(r"(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_PLURALS = ("answers", "targets")
_REPLIES = (*COMPLETIONS, *CONVERSATIONS, "chosen", "reply")


class EmptyRowError(CycleCoTError):
    """Its question or its answer is missing."""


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
        if "answer" in needed and "answer" not in named and not has_columns(self.names, named, ["answer"]):
            named = {"answer": ",".join(label_columns(records, self.names)), **named}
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
        self.is_class = self.roles.get("answer") in CLASSES or bool(self.columns.labels)
        self.is_several = kind == "multi_label"
        answers = (record.fields.get(self.spelled.get(self.roles.get("answer", ""), "")) for record in records)
        self.keeps_json = kind in ("json", "multi_label") or any(
            isinstance(cell, (list, dict))
            and not messages_in(cell)
            and ((self.is_class and kind != "text") or as_answers(cell, self.is_plural) is None)
            for cell in answers
        )
        # As in TRL: all replies of a conversation, but of a prompt and its completion only the latter.
        is_whole = self.roles.keys().isdisjoint({"rationale", "other_answers", "reply"})
        self.is_chat = is_whole and self.roles["question"] == self.roles.get("answer") != "chosen"

    def _has_replies_beside_labels(self, records: list[Record]) -> bool:
        """As in a file of tickets, where an agent's reply is not the way to the ticket's category."""
        if self.roles.get("rationale") not in COMPLETIONS or "answer" not in self.roles:
            return False
        columns = [self.spelled[self.roles[role]] for role in ("answer", "rationale")]
        labels, replies = ([str(record.fields.get(name)).strip() for record in records] for name in columns)
        is_words = self.roles["answer"] in CLASSES or all(re.search(r"[^\W\d]{2}", label) for label in labels)
        stating = sum(
            bool(stated_answer(reply)) or reply.rstrip(".").endswith(label)
            for label, reply in zip(labels, replies, strict=True)
        )
        is_yes_no = {label.casefold() for label in labels} <= YES_NO.keys()
        return is_words and not is_yes_no and is_closed_set(labels) and stating < len(records) / 2

    def _take_own_columns(self, records: list[Record], named: Mapping[str, str]) -> None:
        """Those that `cyclecot data` prints, and a chat's tools. With other contents, they are some other columns."""
        fits = {
            "history": lambda row: earlier_turns(row["history"]) is not None,
            "tools": lambda row: all(isinstance(parsed(one), Mapping) for one in as_list(parsed(row["tools"]))),
            "tool_calls": lambda row: "name" in str(row.get("answer")),
            "reply": lambda row: (
                self.roles.get("answer") == "answer"
                and (row.get("tool_calls") or str(row.get("answer")) in str(row["reply"]))
            ),
        }
        for name, fit in fits.items():
            if name in self.names and name not in self.columns.used and named.get(name) != "":
                rows = [record.fields for record in records if not is_empty(record.fields.get(name))]
                self.roles |= {name: plain(name)} if rows and all(map(fit, rows)) else {}

    def read_question(self, record: Record) -> Example:
        """The row without its answer. An empty question stays empty, whatever its context."""
        entry, _, bare = self._asked(record)
        return replace(entry.example(), question=entry.question if bare else "", id=record.where)

    def task_columns(self, replies: str | None) -> dict[str, str]:
        """As the flags would name them, with "" for a role that had no column.

        A chat is also the column of answers, if all its replies are targets.
        """
        question, present = self.roles["question"], self.columns.by_role
        kept = {
            role: name
            for role in ("choices", "answer", "tools")
            if (name := self.roles.get(role, question)) != question
        }
        if self.is_chat and replies != "last":
            kept["answer"] = question
        found = {role: self.spelled[name] for role, name in ({"question": question} | kept).items()}
        for role, names in {"context": self.columns.contexts, "answer": self.columns.labels}.items():
            if names:
                found[role] = ",".join(self.spelled[name] for name in names)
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
        if self.columns.labels and "answer" in row:
            row["answer"] = marked_labels({self.spelled[name]: cells.get(name) for name in self.columns.labels})
        choices, labels = self._options(row, cells)
        bare, history = self._question(row["question"])
        history = [turn.message for turn in earlier_turns(row.get("history")) or ()] + history
        if system := as_text(row.get("system"), "system prompt"):
            has_one = any(message["role"] == "system" for message in history)
            self._pass_over("system", part=has_one and "the system prompts")
            history = history if has_one else [{"role": "system", "content": system}, *history]
        history = with_tools(history, as_tools(row.get("tools")))
        contexts = {name: as_passage(cells.get(name)) for name in self.columns.contexts}
        after = contexts.pop("input", "")  # an instruction comes before its input, and a passage before its question
        question = "\n".join(filter(None, [*contexts.values(), bare, after]))
        id = as_text(str(row["id"]), "id") if isinstance(row.get("id"), (str, int)) else ""
        return Entry(record, question, choices=choices, labels=labels, id=id, history=history), row, bare

    def read(self, record: Record, replies: str | None = None) -> list[Entry]:
        """An entry for each reply that is a target. A row that says it has no label has none."""
        try:
            column = self.spelled[self.roles["question"]]
            turns = self._turns("question", record.fields.get(column)) if self.is_chat else None
            if not turns or (replies == "last" and turns[-1].is_target) or not (chats := down_to_each_reply(turns)):
                return self._entry(record)
            is_answered = len(chats) == sum(turn.role == "assistant" for turn in turns) and chats[-1] == turns
            self._pass_over("question", part=not is_answered and "replies to no question, or a last question")
            chats = [chat for chat in chats if chat[-1].is_target][-1 if replies == "last" else 0 :]
            entries = [
                one for chat in chats for one in self._entry(replace(record, fields=record.fields | {column: chat}))
            ]
        except CycleCoTError as error:
            raise type(error)(f"{record.where}: {error}") from None
        name = rank("chat", repr([turn.message for turn in turns])).hex() if len(entries) > 1 else ""
        return [replace(entry, chat=name) for entry in entries]

    def _entry(self, record: Record) -> list[Entry]:
        entry, row, bare = self._asked(record)
        if row["answer"] is UNLABELLED:
            return []
        asked = "\n".join([*(message["content"] for message in entry.history), entry.question])
        reasoning, worked, others = self._answers(row["answer"], asked)
        replied = last_reply(as_turns(row["answer"]) or [Turn("user")]).message
        entry.tool_calls = replied.get("tool_calls") or as_calls(row.get("tool_calls"))
        entry.written = f"<think>\n{reasoning}\n</think>\n\n{worked}" if reasoning else worked
        if not bare or not (worked or entry.tool_calls):
            what = f"the answer to {quoted(bare)}" if bare else "the question"
            raise EmptyRowError(f"{what} is missing or empty. Fill it in, or remove the row.")
        if entry.tool_calls:
            entry.written = entry.written if replied else as_text(row.get("reply"), "reply")
            return [replace(entry, answer=call_as_json(entry.tool_calls[-1]), is_bare_reply=True)]
        if _TOTALS.fullmatch(entry.question) and re.fullmatch(r"[-\d.,$ ]+", worked):
            raise CycleCoTError(f"{quoted(bare)} looks like a row of totals, not a question. Remove the row.")

        is_reply = self.is_chat or self.roles["answer"] in _REPLIES
        steps, entry.answer = ("", worked) if is_json(worked) else steps_and_answer(worked, is_reply)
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
        entry.is_class = self.is_class
        if others:
            entry.accept_too(others)
        return [entry]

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
        is_apart = self.roles[role] != self.roles["question"]
        lost = is_apart and any(turn is not reply and turn.text not in question for turn in turns)
        self._pass_over(role, part=lost and "the messages before the last reply")
        return reply.reasoning, reply.text

    def _answers(self, value: Any, question: str) -> tuple[str, str, list[str]]:
        """A reply's reasoning, the answer as it was written, and the other right answers."""
        if reply := self._reply("answer", value, question):
            return *reply, []
        if self.keeps_json and isinstance(value, (list, dict)):
            return "", as_json(value), []
        if self.is_several and is_empty(value) and not self.columns.labels:
            return "", "[]", []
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
