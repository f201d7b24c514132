"""One question with its answer, and the text that a model reads and writes for it."""

import re
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any, Literal

from .statements import stated_answer

AnswerKind = Literal["number", "choice", "yes_no", "text", "math", "json", "label"]
TargetFormat = Literal["answer", "verbatim"]
Message = dict[str, Any]


def _bare(answer: str) -> str:
    return re.sub(r"[()$]|,(?=\d{3})|\.$", "", answer).casefold()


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

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or name in ("question", "answer")}

    @property
    def answers(self) -> list[str]:
        """All that are right."""
        return [self.answer, *(self.other_answers or ())]

    @property
    def prompt(self) -> str:
        """The user's turn: the question and its lettered options, without an instruction."""
        options = (f"({letter}) {text}" for letter, text in zip(LETTERS, self.choices or (), strict=False))
        return "\n".join([self.question, *options])

    @property
    def messages(self) -> list[Message]:
        """The chat to answer, as `apply_chat_template` takes it."""
        return [*(self.history or ()), {"role": "user", "content": self.prompt}]

    @property
    def target(self) -> str:
        """What a model is trained to write: the rationale, then the answer, unless the rationale ends with it."""
        if self.reply is not None:
            return self.reply
        rationale = (self.rationale or "").strip()
        stated = stated_answer(rationale)
        if stated is not None and _bare(stated) == _bare(self.answer):
            return rationale
        shown = f"({self.answer})" if self.choices else self.answer
        return f"{rationale}\nThe answer is {shown}{'' if shown.endswith(('.', '!', '?')) else '.'}".lstrip()
