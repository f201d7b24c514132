"""A cell that holds messages."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...model.errors import CycleCoTError
from .cells import as_json, as_list, as_text, is_empty, parsed
from .example import Message
from .records import quoted

MOST_MESSAGES = 1000  # each reply is an example that holds all before it
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system", "observation": "tool"}
_REASONING = ("reasoning_content", "reasoning", "thinking")  # as a message's field, or the type of one of its parts


class Turn(NamedTuple):
    role: str
    text: str = ""
    reasoning: str = ""
    other_fields: tuple[str, ...] = ()
    message: Message = {}  # noqa: RUF012 (as a chat template gets it)
    is_target: bool = True  # unless its weight is 0


def _objects(value: Any, what: str) -> list[Any]:
    """Tools or their calls, each with a `function` that has a name."""
    objects = json.loads(as_json([parsed(one) for one in as_list(parsed(value))], what))
    for one in objects:
        if not isinstance(one, dict) or not isinstance(function := one.get("function", one), dict):
            raise CycleCoTError(f'the {what} {quoted(one)} is no object like {{"name": ...}}. Correct it.')
        if not isinstance(function.get("name"), str):
            raise CycleCoTError(f"the {what} {quoted(one)} has no name. Add it.")
    return [one if "function" in one else {"type": "function", "function": one} for one in objects]


def as_tools(value: Any) -> list[Any]:
    return [] if is_empty(value) else _objects(value, "tool")


def as_calls(value: Any) -> list[Any]:
    """OpenAI stores the arguments as JSON text, and templates take them as a mapping."""
    calls = [] if is_empty(value) else _objects(value, "tool call")
    for function in (call["function"] for call in calls):
        function["arguments"] = parsed(function.get("arguments") or {})
    return calls


def _turn(message: Mapping[str, Any]) -> Turn:
    rest = {name: value for name, value in message.items() if not is_empty(value)}
    role = str(rest.pop("role" if "role" in rest else "from", None)).strip().lower()
    content = rest.pop("content" if "content" in rest else "value", None)
    if role == "function_call":  # ShareGPT's
        role, content, rest["tool_calls"] = "assistant", None, content
    role = _SPEAKERS.get(role, role)
    thoughts = [rest.pop(name) for name in _REASONING if isinstance(rest.get(name), str)]
    if isinstance(content, list) and all(isinstance(part, Mapping) and "type" in part for part in content):
        if not all(part["type"] in ("text", *_REASONING) for part in content):
            raise CycleCoTError("a message has a part that is not text. Remove it.")
        texts: list[Any] = []
        for part in content:
            name = part["type"] if part.get(part["type"]) else "text"
            (texts if part["type"] == "text" else thoughts).append(part.get(name))
            rest |= {f"content.{key}": item for key, item in part.items() if key not in ("type", name) and item}
        content = "".join(text if isinstance(text, str) else as_text(text, "message") for text in texts)
    elif role == "tool" and isinstance(content, list | Mapping):
        content = as_json(content, "tool's result")
    reasoning = "\n".join(dict.fromkeys(as_text(thought, "reasoning") for thought in thoughts))
    text = as_text(content, "message")
    kept = {"role": role, "content": content if isinstance(content, str) else text}
    kept |= {name: read(rest.pop(name)) for name, read in _KEPT.items() if name in rest}
    if role == "tool" and "name" in rest:
        kept["name"] = str(rest.pop("name"))
    is_target = rest.pop("weight", 1) not in (0, "0")
    return Turn(role, text, reasoning, tuple(rest), kept, is_target)


_KEPT: dict[str, Any] = {"tool_calls": as_calls, "tool_call_id": str, "tools": as_tools}


def messages_in(value: Any) -> list[Mapping[str, Any]] | None:
    """The messages, or None where the value is no conversation."""
    if isinstance(value, str) and re.match(r"\s*\[\s*\{", value):
        value = parsed(value)
    if isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value):
        named = ("role" in m or "from" in m for m in value)
        if all(named) and any(m.keys() & {"content", "value", "tool_calls"} for m in value):
            return value
    return None


def as_turns(value: Any) -> list[Turn] | None:
    if isinstance(value, list) and value and isinstance(value[0], Turn):
        return value
    messages = messages_in(value)
    return None if messages is None else list(map(_turn, messages))


def earlier_turns(value: Any) -> list[Turn] | None:
    """From messages, or from Alpaca's pairs of a question and its reply."""
    pairs = parsed(value)
    if isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
        return [_turn({"role": role, "content": text}) for role, text in turns]
    return as_turns(value)


def down_to_each_reply(turns: list[Turn]) -> list[list[Turn]]:
    """The chat as far as each reply that answers a question or a tool's result."""
    if len(turns) > MOST_MESSAGES:
        raise CycleCoTError(f"the chat has more than {MOST_MESSAGES:,} messages. Divide it, or pass --replies last.")
    roles = [turn.role for turn in turns]
    replies = (place for place in range(1, len(turns)) if roles[place] == "assistant" and "user" in roles[:place])
    return [turns[: place + 1] for place in replies if roles[place - 1] in ("user", "tool")]


def as_question(turns: list[Turn]) -> tuple[str, list[Message]]:
    """The last user message, and those before it. If tools' results follow it, the latter are the whole chat."""
    turns = turns[:-1] if turns[-1].role == "assistant" else turns
    asked = [turn for turn in turns if turn.role == "user"]
    if not asked or turns[-1].role not in ("user", "tool"):
        raise CycleCoTError("the conversation has no user message before its last reply. Add the question.")
    if turns[-1].role == "user":
        return asked[-1].text, [turn.message for turn in turns[:-1]]
    return asked[-1].text, [turn.message | ({"content": turn.text} if turn is asked[-1] else {}) for turn in turns]


def last_reply(turns: list[Turn]) -> Turn:
    """An empty one, where the conversation ends with a question."""
    return turns[-1] if turns[-1].role == "assistant" else Turn("assistant")
