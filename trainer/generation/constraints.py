"""What a task allows as an answer, in terms that need no tokenizer. `guides` keeps a sample to that."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig
from ..data import Data, Example
from ..data.own_data import BUILT_IN
from ..scoring.choices import listed_options
from .arguments import ConstraintArguments
from .schemas import Schema, json_grammar, kept_schema, list_grammar, read_schema

STATEMENT = "The answer is"  # opens the answer of a reply that is not bare


@dataclass(frozen=True)
class Constraint:
    kind: str  # label, multi_label, choice, yes_no or json
    answers: tuple[str, ...] = ()  # the labels, the options' letters, or yes and no
    schema: str = ""  # for the kind json, as text
    is_bare: bool = True  # the reply is the answer alone. Else any text may come first, and a statement ends it.
    is_spaced_freely: bool = False  # its JSON, for a model that learned a spacing of its own
    temperature: float = 1.0  # calibrates the confidence, and changes no answer

    @classmethod
    def of_schema(cls, schema: Schema, **fields: Any) -> "Constraint":
        return cls("json", schema=json.dumps(read_schema(schema)), **fields)

    def for_question(self, example: Example) -> "Constraint | None":
        """Options differ from one question to the next. One that lists none is answered freely."""
        if self.kind != "choice":
            return self
        count = len(example.choices or ()) or listed_options(example.question)
        return replace(self, answers=tuple(LETTERS[:count])) if count else None

    def spellings(self) -> list[list[str]]:
        """The ways to write each of the `answers`. The first is that of a target."""
        ways = [list(self.answers)]
        if self.kind == "choice":
            ways.insert(self.is_bare, [f"({letter})" for letter in self.answers])
        if self.is_bare:
            return ways[:1]
        if self.kind == "yes_no":
            ways.append([word.capitalize() for word in self.answers])
        return [[text if text.endswith((".", "!", "?")) else f"{text}." for text in way] for way in ways] + ways

    def grammar(self) -> str | None:
        """The answer as the rule `value` in llguidance's Lark, unless all answers can be listed."""
        if self.kind == "multi_label":
            return list_grammar(self.answers)
        return json_grammar(json.loads(self.schema), self.is_spaced_freely) if self.schema else None

    def structured_outputs(self) -> dict[str, Any]:
        """The field of that name in a request to vLLM."""
        if self.kind == "multi_label":
            return {"json": {"type": "array", "items": {"enum": list(self.answers)}}}
        if self.schema:
            return {"json": json.loads(self.schema)}
        ways = [re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", text) for way in self.spellings() for text in way]
        opening = " ?" if self.is_bare else rf"[\s\S]*{STATEMENT} "
        return {"regex": f"{opening}({'|'.join(ways)})"}

    def describe(self) -> dict[str, Any]:
        """For results, which may be published: it names no label."""
        allowed = json.dumps([self.answers, self.schema, self.is_bare, self.is_spaced_freely])
        digest = hashlib.sha256(allowed.encode()).hexdigest()[:16]
        return {"kind": self.kind, "sha256": digest, "confidence_temperature": self.temperature}


def constraint_of(config: CycleCoTConfig, args: ConstraintArguments, kind: str | None = None) -> Constraint | None:
    """That of the task which a model was trained on, unless `args` or another `kind` of answer replace it."""
    if kind not in (None, config.answer_kind):
        return _constraint(args, kind, None, is_bare=False)
    return _constraint(args, config.answer_kind, config.answer_labels, _learned_bare(config), config)


def constraint_on(data: Data, args: ConstraintArguments, config: CycleCoTConfig | None = None) -> Constraint | None:
    """That of a dataset. A model on its own task answers in the form that it learned."""
    task = data.task
    if config and config.answer_kind == task.kind:
        names = {config.task_name, task.name}
        if len(names) == 1 or names.isdisjoint(BUILT_IN):
            labels, learned = set(task.labels or ()), config.answer_labels or ()
            labels.update(() if labels.isdisjoint(learned) else learned)  # the rows may lack some
            return _constraint(args, task.kind, sorted(labels), _learned_bare(config), config)
    return _constraint(args, task.kind, task.labels, are_bare(data.examples))


def are_bare(examples: Iterable[Example]) -> bool:
    return all(example.target == example.answer for example in examples)


def _learned_bare(config: CycleCoTConfig) -> bool:
    """Only `cyclecot train` notes it."""
    return config.target_format == "verbatim" if config.bare_answers is None else config.bare_answers


def _constraint(
    args: ConstraintArguments,
    kind: str | None,
    labels: list[str] | None,
    is_bare: bool,
    trained: CycleCoTConfig | None = None,
) -> Constraint | None:
    if not args.constrain:
        return None
    learned = kept_schema(vars(trained)) if trained else None
    fitted = (trained and trained.calibration) or {}
    is_as_fitted = trained and fitted.get("num_thoughts") == trained.num_thoughts and args.schema in (None, learned)
    fields: dict[str, Any] = {"temperature": fitted["temperature"]} if is_as_fitted else {}
    if (schema := learned if args.schema in (None, learned) else args.schema) is not None:
        writes_json = trained is not None and kind == "json"
        fields |= {"is_bare": is_bare or not writes_json, "is_spaced_freely": writes_json and learned is None}
        return Constraint.of_schema(schema, **fields)
    answers = {"yes_no": ["yes", "no"], "choice": [], "label": labels or None, "multi_label": labels or None}
    if (allowed := answers.get(kind or "")) is None:
        return None
    return Constraint(str(kind), tuple(allowed), is_bare=is_bare, **fields)
