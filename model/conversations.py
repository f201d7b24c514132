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
