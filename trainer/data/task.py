"""What a set of examples asks of a model: the kind of answer and both instructions."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..scoring.label_sets import read_label_set
from .example import AnswerKind, Example, TargetFormat

OWN_VERSION = 3  # of every task that is made of a user's rows
MOST_NAMED = 24  # labels or keys that an instruction lists
INSTRUCTIONS: dict[str, dict[str, str]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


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
    target_format: TargetFormat = "answer"
    labels: list[str] | None = None  # for the kinds label and multi_label
    system_prompt: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # by role: those that a user's rows were read from


def usual_task(name: str, title: str, kind: AnswerKind, version: int = 1, **fields: Any) -> Task:
    """A task with the usual instructions for its kind of answer, unless `fields` names others."""
    instructions: dict[str, Any] = {f"{who}_instruction": INSTRUCTIONS[who][kind] for who in ("base", "assistant")}
    return Task(name=name, version=version, kind=kind, title=title, **(instructions | fields))


def labels_of(examples: Sequence[Example]) -> list[str]:
    """Also each of those in a list of several."""
    answers = {answer for example in examples for answer in example.answers}
    lists = {answer: json.loads(answer) for answer in answers if answer[:1] == "[" and read_label_set(answer) == answer}
    return sorted({label for answer in answers for label in lists.get(answer, [answer])})


def own_task(name: str, title: str, kind: AnswerKind, examples: Sequence[Example], **fields: Any) -> Task:
    """The task of a user's examples."""
    is_verbatim = any(example.reply is not None for example in examples)
    # The template says how a tool is called.
    form = "text" if any(example.tool_calls for example in examples) else kind
    instruction = INSTRUCTIONS["verbatim" if is_verbatim else "base"].get(form, "")
    labels = labels_of(examples) if kind in ("label", "multi_label") else None
    if labels:
        instruction += _listing(labels)
    if form == "json" and is_verbatim and (keys := _keys(examples)):
        instruction += f" The keys are: {', '.join(keys)}."
    openings = [(example.history or [{}])[0] for example in examples]
    systems = {(message["content"] or None) if message.get("role") == "system" else None for message in openings}
    fields |= {"labels": labels, "system_prompt": systems.pop() if len(systems) == 1 else None}
    fields |= {"base_instruction": instruction, "target_format": "verbatim" if is_verbatim else "answer"}
    return usual_task(name, title, kind, OWN_VERSION, **fields)


def _listing(labels: Sequence[str]) -> str:
    if len(labels) > MOST_NAMED:
        return ""
    return f" The labels are: {('; ' if ',' in ''.join(labels) else ', ').join(labels)}."


def with_labels(instruction: str, labels: Sequence[str]) -> str:
    """A derived instruction that lists labels now lists these. A user's own stays as it was written."""
    stem, listed, _ = instruction.partition(" The labels are: ")
    return stem + _listing(labels) if listed and is_usual(instruction) else instruction


def _keys(examples: Sequence[Example]) -> list[str]:
    """Those of the answers, if all are objects with the same few."""
    values = [json.loads(example.answer) for example in examples]
    is_one_form = all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values)
    return list(values[0]) if is_one_form and len(values[0]) <= MOST_NAMED else []


def is_usual(instruction: str) -> bool:
    """Whether it was derived from some data, and not written by a user."""
    stem = instruction.partition(" The labels are: ")[0].partition(" The keys are: ")[0]
    return stem in ("", *INSTRUCTIONS["base"].values(), *INSTRUCTIONS["verbatim"].values())
