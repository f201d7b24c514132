"""A conversation, as the assistant gets it."""

from collections.abc import Mapping, Sequence
from typing import Any

from .errors import CycleCoTError

Messages = Sequence[Mapping[str, Any]]


def as_messages(question: str | Messages) -> Messages:
    """Down to the last question, so that the assistant never sees the reply."""
    if isinstance(question, str):
        return [{"role": "user", "content": question}]
    roles = [message.get("role") if isinstance(message, Mapping) else None for message in question]
    if None in roles or "user" not in roles:
        raise CycleCoTError("A conversation is a list of messages with a role and a content, one of them the user's.")
    return question[: len(roles) - roles[::-1].index("user")]


def with_tools(messages: Messages, tools: Sequence[Any] | None) -> list[Any]:
    """Tools travel with a chat as a field of its opening system message, which may be there for them alone."""
    if not tools:
        return list(messages)
    has_system = bool(messages) and messages[0]["role"] == "system"
    system = messages[0] if has_system else {"role": "system", "content": ""}
    return [{**system, "tools": tools}, *messages[has_system:]]


def split_tools(messages: Messages) -> tuple[list[Any], list[Any] | None]:
    """The messages and the tools, as `apply_chat_template` takes them."""
    if not messages or "tools" not in messages[0]:
        return list(messages), None
    first = {name: value for name, value in messages[0].items() if name != "tools"}
    return [first, *messages[1:]] if first.get("content") else list(messages[1:]), messages[0]["tools"]


def chat_of(question: str, history: Messages | None) -> list[Any]:
    """The chat to answer. A history that ends with the tools' results for this question holds the question already."""
    asked = [str(message["content"]).strip() for message in history or () if message["role"] == "user"]
    if history and history[-1]["role"] == "tool" and asked[-1:] == [question.strip()]:
        return list(history)
    return [*(history or ()), {"role": "user", "content": question}]


def transcript(messages: Messages) -> str:
    """One text, which every kind of model can read. That of a single question is the question.

    The opening system message and question have no label, since some chat templates merge the two beyond recovery.
    """
    turns, has_begun = [], False
    for message in messages:
        role, content = message["role"], message.get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        if role == "assistant":  # most templates drop the thinking of earlier replies
            text, has_begun = text.rpartition("</think>")[2], True
        turns.append(f"{role.capitalize()}: {text.strip()}" if has_begun else text.strip())
    return "\n\n".join(filter(None, turns))
