"""The one scorer: a completion and a gold answer in, a prediction and a verdict out."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...errors_cyclecot import CycleCoTError
from .choices import gold_choice, last_choice, same_choice, stated_choice
from .numeric import last_number, same_number, stated_number, whole_number
from .statements import plain_text, statements, without_lead_in
from .words import last_text, last_yes_no, normalise, stated_text, stated_yes_no, truth

SCORER_VERSION = 1  # goes up whenever a verdict can change
KINDS = ("number", "choice", "yes_no", "text")

Reader = Callable[[str], str | None]


class Verdict(NamedTuple):
    prediction: str | None  # None: no answer was found
    correct: bool


def score_answer(
    completion: str, answer: str, choices: Sequence[str] | None = None, kind: str | None = None
) -> Verdict:
    """Read the answer that a completion gives, and compare it with the gold one. The last stated answer counts.

    Args:
        completion: What a model wrote.
        answer: The gold answer. With `choices`, an option's letter or text.
        choices: The options' texts.
        kind: "number", "choice", "yes_no" or "text". By default it is inferred from `answer` and `choices`.

    Example:
        >>> score_answer("3 + 4 = 7. The answer is 7.", "7")
        Verdict(prediction='7', correct=True)
    """
    choices = choices or ()
    kind = kind or infer_kind(answer, choices)
    gold = gold_answer(answer, choices, kind)
    text = plain_text(completion)
    if kind == "number":
        # "A: 18" is a statement here; among options it would name one.
        found = _read(re.sub(r"(?m)^A:", "Answer:", text), stated_number, last_number)
        return Verdict(found, found is not None and same_number(found, gold))
    if kind == "choice":
        found = _read(text, partial(stated_choice, choices=choices), partial(last_choice, choices=choices))
        return Verdict(found, found is not None and same_choice(found, gold, choices))
    if kind == "yes_no":
        found = _read(text, stated_yes_no, last_yes_no)
    else:
        shape = plain_text(answer)
        found = _read(text, partial(stated_text, gold=shape), partial(last_text, gold=shape))
    return Verdict(found, found == gold)


def gold_answer(answer: str, choices: Sequence[str] | None, kind: str) -> str:
    """The gold answer in the form that predictions take. One that no completion could match is an error."""
    text = plain_text(answer)
    if kind == "number":
        gold, wanted = _gold_number(text), "a number"
    elif kind == "choice":
        gold, wanted = gold_choice(text, choices or ()), "the letter or the text of one of the choices"
    elif kind == "yes_no":
        gold, wanted = truth(text), "yes or no"
    elif kind == "text":
        gold, wanted = normalise(without_lead_in(text) or text), "a text that can be matched"
    else:
        raise CycleCoTError(f"There is no kind of answer {kind!r}. Choose from: {', '.join(KINDS)}.")
    if not gold:
        raise CycleCoTError(f"The gold answer {answer[:60]!r} is not {wanted}. Correct it, or set another kind.")
    return gold


def infer_kind(answer: str, choices: Sequence[str] | None = None) -> str:
    """The kind of one gold answer. A leading zero, as in 007, marks a code and not a number."""
    text = plain_text(answer)
    if choices or re.fullmatch(r"[A-J]|\([A-Z]\)", text):
        return "choice"
    if truth(text):
        return "yes_no"
    return "number" if _gold_number(text) and not re.match(r"0\d", text) else "text"


def _gold_number(text: str) -> str | None:
    return whole_number(text.rpartition("####")[2].strip())  # GSM8K's own answers hold the steps too


def _read(text: str, stated: Reader, unstated: Reader) -> str | None:
    for statement in statements(text):
        if (found := stated(statement)) is not None:
            return found or None
    return unstated(text) or None
