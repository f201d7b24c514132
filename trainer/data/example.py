"""One question with its answer, and the text that a model reads and writes for it."""

import json
import re
from dataclasses import dataclass, field
from string import ascii_uppercase as LETTERS
from typing import Any, Literal

from ...model.conversations import chat_of, split_tools
from .statements import stated_answer

AnswerKind = Literal["number", "choice", "yes_no", "text", "math", "json", "label", "multi_label"]
TargetFormat = Literal["answer", "verbatim"]
Message = dict[str, Any]


def _bare(answer: str) -> str:
    return re.sub(r"[()$]|,(?=\d{3})|\.$", "", answer).casefold()


def call_as_json(call: dict[str, Any], arguments: str = "arguments") -> str:
    return json.dumps({"name": call["function"]["name"], arguments: call["function"]["arguments"]}, ensure_ascii=False)


def transcript(question: str, history: list[Message] | None) -> str:
    """A chat as one text, which tells it from others. Held-out rows and paired comparisons rest on its spelling."""
    if not history:
        return question
    turns = [(turn["role"], turn["content"].strip()) for turn in history] + [("user", question)]
    is_single = sum(role != "system" for role, _ in turns) == 1
    parts = (text if role == "system" or is_single else f"{role.capitalize()}: {text}" for role, text in turns)
    return "\n\n".join(filter(None, parts))


@dataclass(frozen=True)
class Example:
    """One question with its answer.

    Args:
        question: With any context, and without an instruction.
        answer: A string as it was typed. With `choices`, the right option's letter.
        rationale: The steps that lead to it.
        choices: The options' texts.
        id: Names it in predictions.
        other_answers: Further answers that count as right. A model is trained on `answer`.
        history: The messages before the question, such as a system prompt and earlier turns.
        reply: What a model is trained to write, in place of the rationale and "The answer is ...".
        tool_calls: The calls that follow `reply`. The base's template writes them.
        chat: The same for all examples from one chat, which then stay in one split.

    Example:
        >>> Example("What is 2 + 3?", "5", rationale="2 + 3 = 5").target
        '2 + 3 = 5\\nThe answer is 5.'
    """

    question: str
    answer: str
    rationale: str | None = None
    choices: list[str] | None = None
    id: str = ""
    other_answers: list[str] | None = None
    history: list[Message] | None = None
    reply: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    chat: str = field(default="", compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value and name != "chat"}
        return {"question": self.question, "answer": self.answer} | given

    @property
    def answers(self) -> list[str]:
        """All that are right."""
        return [self.answer, *(self.other_answers or ())]

    @property
    def is_answer_alone(self) -> bool:
        """Whether it has neither a rationale nor a reply that says more."""
        return not (self.rationale or self.tool_calls) and self.reply in (None, self.answer)

    @property
    def prompt(self) -> str:
        """The user's turn: the question and its lettered options, without an instruction."""
        options = (f"({letter}) {text}" for letter, text in zip(LETTERS, self.choices or (), strict=False))
        return "\n".join([self.question, *options])

    @property
    def messages(self) -> list[Message]:
        """The chat to answer, as `apply_chat_template` takes it."""
        return split_tools(chat_of(self.prompt, self.history))[0]

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        """Those that the chat offers, as `apply_chat_template` takes them."""
        return split_tools(self.history or ())[1]

    @property
    def target(self) -> str:
        """What a model is trained to write: the rationale, then the answer, unless the rationale ends with it."""
        if self.tool_calls:
            return "\n".join([self.reply or "", *map(call_as_json, self.tool_calls)]).lstrip()
        if self.reply is not None:
            return self.reply
        rationale = (self.rationale or "").strip()
        stated = stated_answer(rationale)
        if stated is not None and _bare(stated) == _bare(self.answer):
            return rationale
        shown = f"({self.answer})" if self.choices else self.answer
        return f"{rationale}\nThe answer is {shown}{'' if shown.endswith(('.', '!', '?')) else '.'}".lstrip()
