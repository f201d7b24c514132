"""One question with its answer, and the text that a model reads and writes for it."""

import re
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any, Literal

from .statements import stated_answer

AnswerKind = Literal["number", "choice", "yes_no", "text", "math", "json"]


def _bare(answer: str) -> str:
    return re.sub(r"[()$]|,(?=\d{3})|\.$", "", answer).casefold()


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

    def to_dict(self) -> dict[str, Any]:
        optional = {"rationale": self.rationale, "choices": self.choices and list(self.choices), "id": self.id}
        optional["other_answers"] = self.other_answers and list(self.other_answers)
        return {"question": self.question, "answer": self.answer} | {k: v for k, v in optional.items() if v}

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
    def target(self) -> str:
        """What a model is trained to write: the rationale, then the answer, unless the rationale ends with it."""
        rationale = (self.rationale or "").strip()
        stated = stated_answer(rationale)
        if stated is not None and _bare(stated) == _bare(self.answer):
            return rationale
        shown = f"({self.answer})" if self.choices else self.answer
        return f"{rationale}\nThe answer is {shown}{'' if shown.endswith(('.', '!', '?')) else '.'}".lstrip()
