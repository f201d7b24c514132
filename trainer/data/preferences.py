"""TRL's unpaired preferences: each row has a reply, and a `label` that says whether it is a good one."""

from collections.abc import Mapping
from typing import Any

from .answers import YES_NO
from .columns import CONVERSATIONS, plain
from .conversations import as_turns, last_reply
from .records import Record
from .statements import stated_answer


def _verdict(value: Any) -> bool | None:
    return {"true": True, "false": False}.get(str(value).strip().lower()) if isinstance(value, (bool, str)) else None


def _reply(cells: dict[str, Any]) -> str | None:
    for name in (*CONVERSATIONS, "completion", *(("response", "output") if "prompt" in cells else ())):
        if turns := as_turns(cells.get(name)):
            return last_reply(turns).text or None
        if isinstance(cells.get(name), str):
            return cells[name]
    return None


def without_rejected(records: list[Record], named: Mapping[str, str], notes: list[str]) -> list[Record | None]:
    """The records without their label, and None for each rejected one. Other kinds of data are returned as they are."""
    label = next((name for name in records[0].fields if plain(name) == "label"), None)
    if label is None or "label" in map(plain, named.values()):
        return list(records)
    verdicts, is_the_answer = [], True
    for record in records:
        verdict = _verdict(record.fields.get(label))
        if verdict is None or (reply := _reply({plain(k): v for k, v in record.fields.items()})) is None:
            return list(records)
        verdicts.append(verdict)
        said = (stated_answer(reply) or reply).strip(" .").casefold()
        is_the_answer &= YES_NO.get(said) == ("yes" if verdict else "no")
    if is_the_answer:  # each reply says the yes or no that its label says
        return list(records)
    notes.append(
        f"{records[0].source}: left out {verdicts.count(False):,} of the rows as rejected replies, whose {label!r} is "
        f"false. If it holds the answers, pass --answer_column {label}."
    )
    for record in records:
        del record.fields[label]
    return [record if verdict else None for record, verdict in zip(records, verdicts, strict=True)]
