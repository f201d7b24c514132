"""A cell that holds messages."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors_cyclecot import CycleCoTError
from .cells import as_text, is_empty, parsed

_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_REASONING = ("reasoning_content", "reasoning", "thinking")  # as a message's field, or the type of one of its parts


class Turn(NamedTuple):
    role: str
    text: str
    reasoning: str
    other_fields: list[str]


def _turn(message: Mapping[str, Any]) -> Turn:
    rest = {name: value for name, value in message.items() if not is_empty(value)}
    role = str(rest.pop("role" if "role" in rest else "from", None)).lower()
    content = rest.pop("content" if "content" in rest else "value", None)
    thoughts = [rest.pop(name) for name in _REASONING if isinstance(rest.get(name), str)]
    if isinstance(content, list):
        if not all(isinstance(part, Mapping) and part.get("type") in ("text", *_REASONING) for part in content):
            raise CycleCoTError("a message has a part that is not text. Remove it.")
        texts: list[Any] = []
        for part in content:
            name = part["type"] if part.get(part["type"]) else "text"
            (texts if part["type"] == "text" else thoughts).append(part.get(name))
            rest |= {f"content.{key}": item for key, item in part.items() if key not in ("type", name) and item}
        content = "\n".join(as_text(text, "message") for text in texts)
    reasoning = "\n".join(dict.fromkeys(as_text(thought, "reasoning") for thought in thoughts))
    return Turn(_SPEAKERS.get(role, role), as_text(content, "message"), reasoning, list(rest))


def messages_in(value: Any) -> list[Mapping[str, Any]] | None:
    """The messages, or None where the value is no conversation."""
    if isinstance(value, str) and re.match(r"\s*\[\s*\{", value):
        value = parsed(value)
    if isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value):
        named = ("role" in m or "from" in m for m in value)
        if all(named) and any("content" in m or "value" in m for m in value):
            return value
    return None


def as_turns(value: Any) -> list[Turn] | None:
    messages = messages_in(value)
    return None if messages is None else list(map(_turn, messages))


def as_question(turns: list[Turn]) -> str:
    """A system message goes before the question, and earlier turns become a transcript."""
    turns = turns[:-1] if turns[-1].role == "assistant" else turns
    if not turns or turns[-1].role != "user":
        raise CycleCoTError("the conversation has no user message before its last reply. Add the question.")
    spoken = sum(turn.role != "system" for turn in turns)
    parts = (t.text if t.role == "system" or spoken == 1 else f"{t.role.capitalize()}: {t.text}" for t in turns)
    return "\n\n".join(filter(None, parts)) if turns[-1].text else ""


def last_reply(turns: list[Turn]) -> Turn:
    """An empty one, where the conversation ends with a question."""
    return turns[-1] if turns[-1].role == "assistant" else Turn("assistant", "", "", [])
