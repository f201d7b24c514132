"""A cell that holds messages."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...model.errors import CycleCoTError
from .cells import as_json, as_text, is_empty, parsed
from .example import Message

_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_REASONING = ("reasoning_content", "reasoning", "thinking")  # as a message's field, or the type of one of its parts


class Turn(NamedTuple):
    role: str
    text: str
    reasoning: str
    other_fields: list[str]
    message: Message  # as a chat template gets it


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
        content = "".join(text if isinstance(text, str) else as_text(text, "message") for text in texts)
    reasoning = "\n".join(dict.fromkeys(as_text(thought, "reasoning") for thought in thoughts))
    role, text = _SPEAKERS.get(role, role), as_text(content, "message")
    tools = {name: json.loads(as_json(rest.pop(name))) for name in ("tool_calls",) if isinstance(rest.get(name), list)}
    tools |= {name: str(rest.pop(name)) for name in ("tool_call_id",) if name in rest}
    kept = {"role": role, "content": content if isinstance(content, str) else text, **tools}
    return Turn(role, text, reasoning, list(rest), kept)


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


def as_question(turns: list[Turn]) -> tuple[str, list[Message]]:
    """The last user message, and those before it."""
    turns = turns[:-1] if turns[-1].role == "assistant" else turns
    if not turns or turns[-1].role != "user":
        raise CycleCoTError("the conversation has no user message before its last reply. Add the question.")
    return turns[-1].text, [turn.message for turn in turns[:-1]]


def last_reply(turns: list[Turn]) -> Turn:
    """An empty one, where the conversation ends with a question."""
    return turns[-1] if turns[-1].role == "assistant" else Turn("assistant", "", "", [], {})
