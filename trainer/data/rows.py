"""Users' rows to examples: first each row on its own, then the answers of all rows together."""

import re
from collections.abc import Mapping
from typing import Any

from ...errors_cyclecot import CycleCoTError
from .answers import Draft, settle_answers
from .cells import as_options, as_text, as_turns
from .columns import COMPLETIONS, CONVERSATIONS, Columns, find_columns, plain
from .example import Example
from .records import Record, quoted
from .statements import split_marked, stated_answer

_TOTALS = re.compile(r"(?:grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_ONLY_A_STATEMENT = re.compile(r"(?:the )?(?:final |correct )?answer(?: is\b|:)[^\n]*", re.IGNORECASE)


def _question(value: Any) -> str:
    """A system message goes before the question, and earlier turns become a transcript."""
    turns = as_turns(value)
    if turns is None:
        return as_text(value, "question")
    if turns[-1][0] == "assistant":
        turns.pop()
    if not turns or turns[-1][0] != "user":
        raise CycleCoTError("the conversation has no user message before its last reply. Add the question.")
    spoken = sum(role != "system" for role, _ in turns)
    parts = (text if role == "system" or spoken == 1 else f"{role.capitalize()}: {text}" for role, text in turns)
    return "\n\n".join(filter(None, parts)) if turns[-1][1] else ""


def _reply(value: Any, what: str) -> str:
    if turns := as_turns(value):
        return turns[-1][1] if turns[-1][0] == "assistant" else ""
    if what == "rationale" and isinstance(value, list):
        return "\n".join(filter(None, (as_text(step, what) for step in value)))
    return as_text(value, what)


def _steps_and_answer(text: str, is_completion: bool) -> tuple[str, str]:
    """Take a worked answer apart. A text that states no result is the answer as a whole."""
    if marked := split_marked(text):
        return marked
    if answer := stated_answer(text):
        return "" if _ONLY_A_STATEMENT.fullmatch(text) else text, answer
    if is_completion and (result := re.search(r"= ?(-?\d+(?:\.\d+)?)\.?$", text[-100:])):
        return text, result[1]
    return "", text


def _draft(record: Record, columns: Columns) -> Draft:
    cells: dict[str, Any] = {}
    for name, value in record.fields.items():
        if plain(name) in cells and plain(name) in columns.roles.values():
            raise CycleCoTError(f"two columns have names like {quoted(name)}. Rename one.")
        cells[plain(name)] = value
    row = {role: cells.get(name) for role, name in columns.roles.items()}
    if isinstance(row["question"], Mapping) and "stem" in row["question"]:  # the layout of CommonsenseQA and ARC
        row |= {"question": row["question"]["stem"], "choices": row["question"].get("choices")}
    if columns.options:
        row["choices"] = [cells.get(name) for name in columns.options]
        while row["choices"] and not as_text(row["choices"][-1], "option"):
            row["choices"].pop()

    if columns.roles["question"] in CONVERSATIONS and row["question"] and not as_turns(row["question"]):
        raise CycleCoTError('the conversation is not a list of messages like {"role": "user", "content": "..."}.')
    question, worked = _question(row["question"]), _reply(row["answer"], "answer")
    if not question or not worked:
        what = f"the answer to {quoted(question)}" if question else "the question"
        raise CycleCoTError(f"{what} is missing or empty. Fill it in, or remove the row.")
    if _TOTALS.fullmatch(question) and re.fullmatch(r"[-\d.,$ ]+", worked) and not row.get("context"):
        raise CycleCoTError(f"{quoted(question)} looks like a row of totals, not a question. Remove the row.")
    if context := as_text(row.get("context"), "context"):
        # An instruction comes before its input, and a passage before its question.
        question = f"{question}\n{context}" if columns.roles["context"] == "input" else f"{context}\n{question}"
    steps, answer = _steps_and_answer(worked, columns.roles["answer"] in (*COMPLETIONS, *CONVERSATIONS))
    if rationale := _reply(row.get("rationale"), "rationale"):
        steps = (split_marked(rationale) or [rationale])[0]
    choices, labels = as_options(row.get("choices"))
    id = str(row["id"]).strip() if isinstance(row.get("id"), (str, int)) else ""
    is_numeric_cell = isinstance(row["answer"], (int, float))
    return Draft(record, question, answer, steps, choices, labels, as_text(id, "id"), is_numeric_cell)


def read_drafts(records: list[Record], named: Mapping[str, str]) -> tuple[list[Draft], Columns]:
    """One draft for each record. The columns are chosen once, so that a row with a gap cannot fall back on others."""
    names = {name: None for record in records for name in record.fields}
    columns = find_columns(names, named, records[0].source)
    drafts = []
    for record in records:
        try:
            drafts.append(_draft(record, columns))
        except CycleCoTError as error:
            raise record.error(error) from None
    return drafts, columns


def to_example(row: Mapping[str, Any]) -> Example:
    """The example in a row with the usual column names, TRL's `messages`, or `prompt` and `completion`.

    Args:
        row: Its cells, by their columns' names.

    Example:
        >>> to_example({"prompt": "What is 2 + 3?", "completion": "2 + 3 = 5"}).answer
        '5'
    """
    try:
        drafts, _ = read_drafts([Record(dict(row), 1, "The row")], {})
        settle_answers(drafts, None, None, [])
    except CycleCoTError as error:
        raise CycleCoTError(str(error).replace("The row, line 1:", f"In the row {quoted(dict(row))},")) from None
    return drafts[0].example()
