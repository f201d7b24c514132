"""What a set of examples asks of a model: the kind of answer and both instructions."""

from dataclasses import dataclass
from typing import Any

from .example import AnswerKind

BASE_INSTRUCTIONS: dict[AnswerKind, str] = {
    "number": 'Solve step by step. End with "The answer is" and the number.',
    "choice": 'Think step by step. End with "The answer is" and the letter of one option.',
    "yes_no": 'Think step by step. End with "The answer is yes" or "The answer is no".',
    "text": 'Think step by step. End with "The answer is" and a short answer.',
    "math": 'Solve step by step. End with "The answer is" and the expression.',
    "json": 'Think step by step. End with "The answer is" and the JSON value.',
}
ASSISTANT_INSTRUCTIONS: dict[AnswerKind, str] = {
    "number": "Plan the calculation for this problem.",
    "choice": "Weigh the options of this question.",
    "yes_no": "Recall the facts that decide this question.",
    "text": "Plan how to answer this question.",
    "math": "Plan the solution of this problem.",
    "json": "Work out the values that this question asks for.",
}


@dataclass(frozen=True)
class Task:
    """`version` rises whenever a change to the rows, splits or instructions can move a score."""

    name: str
    version: int
    kind: AnswerKind
    base_instruction: str
    assistant_instruction: str
    title: str
    hub_id: str | None = None
    hub_config: str | None = None
    card: str = "own_data"  # the stem of a file in hub_cards/
    trained_on: str | None = None  # the benchmark that supplies the training rows, where this one has none
    assistant_cue: str | None = None  # opens the assistant's reply, for the anchored projector
    balanced: bool = False  # a sample of the training rows takes equally many of each answer


def usual_task(name: str, title: str, kind: AnswerKind, version: int = 1, **fields: Any) -> Task:
    """A task with the usual instructions for its kind of answer, unless `fields` names others."""
    instructions: dict[str, Any] = {
        "base_instruction": BASE_INSTRUCTIONS[kind],
        "assistant_instruction": ASSISTANT_INSTRUCTIONS[kind],
    }
    return Task(name=name, version=version, kind=kind, title=title, **(instructions | fields))
