"""The one scorer: a completion and a gold answer in, a prediction and a verdict out."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ...model.errors import CycleCoTError
from .choices import gold_choice, last_choice, same_choice, stated_choice
from .formulas import is_formula, last_formula, same_formula, spelling, stated_formula
from .json_values import canonical_json, gold_json, read_json
from .label_sets import read_label_set
from .labels import read_label
from .numeric import SCALED, in_digits, last_number, quantity, same_number, stated_number, text_after
from .reply import reply
from .statements import plain_characters, plain_text, sentences, statements, without_lead_in
from .units import conflict, without_aside, without_unknown_unit
from .words import last_text, last_yes_no, normalise, stated_text, stated_yes_no, truth

SCORER_VERSION = 3  # goes up whenever a verdict can change
KINDS = ("number", "choice", "yes_no", "text", "math", "json", "label", "multi_label")
WITH_LABELS = ("label", "multi_label")  # the kinds whose `choices` are all the labels

Reader = Callable[[str], str | None]

_PAIR = re.compile(r"-?\d+,\d\d?")  # 3,8 is a number with a decimal comma, or a list
_CURRENCIES = {"$": " dollars", "€": " euros", "£": " pounds"}
_INTERVAL = re.compile(r"\[[-\d. ]+,[-\d. ]+\]")


class Verdict(NamedTuple):
    prediction: str | None  # None: no answer was found
    correct: bool


def score_answer(
    completion: str, answer: str | Sequence[str], choices: Sequence[str] | None = None, kind: str | None = None
) -> Verdict:
    """Read the answer that a completion gives, and compare it with the gold one. The last stated answer counts.

    Args:
        completion: What a model wrote.
        answer: The gold answer, or several of which any is right. With `choices`, an option's letter or text.
        choices: The options' texts or, for "label" and "multi_label", all the labels.
        kind: "number", "choice", "yes_no", "text", "label", "multi_label", "math" or "json". By default it is inferred
            from `answer` and `choices`.

    Example:
        >>> score_answer("3 + 4 = 7. The answer is 7.", "7")
        Verdict(prediction='7', correct=True)
    """
    verdicts = [
        _score(reply(completion, one), one, choices or (), its_kind)
        for one, its_kind in with_kinds(answer, choices, kind)
    ]
    return max(verdicts, key=lambda verdict: (verdict.correct, verdict.prediction is not None))


def read_answer(completion: str, kind: str, choices: Sequence[str] | None = None) -> str | None:
    """The prediction, where there is no gold answer. Free text stays as it was written."""
    if kind == "reply":  # all that follows any thinking
        return reply(completion).strip() or None
    if kind == "json" and (whole := canonical_json(completion)):  # also a number or a string
        return whole
    if kind == "text" or (kind == "label" and not choices):
        text = reply(completion).strip()
        stated = next((one.text for one in statements(text, as_written=True) if not one.is_remark), "")
        return "".join(sentences(stated.lstrip(": "))[:1]).removesuffix(".") or text or None
    like = {"number": ["0"], "choice": ["A"], "yes_no": ["yes"], "math": ["x^2"], "json": ["{}", "[]"]}
    like["multi_label"] = ["[]"]
    golds = like[kind] if kind in like else list(choices or ())[:1]
    return next(filter(None, (_score(reply(completion), gold, choices or (), kind).prediction for gold in golds)), None)


def with_kinds(answer: str | Sequence[str], choices: Sequence[str] | None, kind: str | None) -> list[tuple[str, str]]:
    """Each right answer with the kind that scores it. After the first, one that does not fit has its own: 2, "two"."""
    answers = [answer] if isinstance(answer, str) else list(answer)
    if not answers:
        raise CycleCoTError("The list of gold answers is empty. Give at least one.")
    found: list[tuple[str, str]] = []
    for one in answers:
        its_kind = kind if kind and (not found or _gold(one, choices, kind)[0]) else infer_kind(one, choices)
        gold_answer(one, choices, its_kind)
        found.append((one, its_kind))
    return found


def gold_answer(answer: str, choices: Sequence[str] | None, kind: str) -> str:
    """The gold answer in the form that predictions take. One that no completion could match is an error."""
    gold, wanted = _gold(answer, choices, kind)
    if not gold:
        raise CycleCoTError(f"The gold answer {answer[:60]!r} is not {wanted}. Correct it, or set another kind.")
    return gold


def infer_kind(answer: str, choices: Sequence[str] | None = None) -> str:
    """The kind of one gold answer. A leading zero, as in 007, marks a code and not a number."""
    text = _plain_gold(answer)
    if choices or re.fullmatch(r"[A-J]|\([A-Z]\)", text):
        return "choice"
    if truth(text):
        return "yes_no"
    if _quantity(text)[0]:
        return "text" if re.match(r"0\d", text) else "number"
    if (gold_json(answer) or "").startswith(("{", "[")) and not _INTERVAL.fullmatch(text):
        return "json"
    return "math" if is_formula(plain_characters(answer)) else "text"


def _gold(answer: str, choices: Sequence[str] | None, kind: str) -> tuple[str | None, str]:
    text = _plain_gold(answer)
    if kind == "number":
        return _quantity(text)[0], "a number"
    if kind == "choice":
        return gold_choice(text, choices or ()), "the letter or the text of one of the choices"
    if kind == "yes_no":
        return truth(text), "yes or no"
    if kind == "text":
        return normalise(without_lead_in(text) or text), "a text that can be matched"
    if kind == "label":
        return answer.strip(), "a label"
    if kind == "multi_label":
        return read_label_set(answer, choices or ()), "a JSON list of labels"
    if kind == "math":
        boxed = next((one.text for one in statements(answer, as_written=True) if one.is_boxed), answer)
        return spelling(plain_characters(boxed)), "a formula"
    if kind == "json":
        return gold_json(answer), "JSON"
    raise CycleCoTError(f"There is no kind of answer {kind!r}. Choose from: {', '.join(KINDS)}.")


@lru_cache(maxsize=64)
def _plain_gold(answer: str) -> str:
    return plain_text(without_unknown_unit(reply(answer, answer)))


def _quantity(text: str) -> tuple[str | None, str]:
    return quantity(without_aside(text.rpartition("####")[2].strip()))  # GSM8K's own answers hold the steps too


def _score(written: str, answer: str, choices: Sequence[str], kind: str) -> Verdict:
    gold = gold_answer(answer, choices, kind)
    if kind == "math":
        return _score_math(written, answer, gold)
    if kind == "label":
        found = read_label(written, choices if gold in choices else [*choices, gold])
        return Verdict(found, found == gold)
    if kind in ("json", "multi_label"):
        found = read_json(written, gold) if kind == "json" else read_label_set(written, choices)
        return Verdict(found, found == gold)
    if kind == "text" and written.strip() == answer.strip():  # whatever it seems to state
        return Verdict(gold, True)
    text, shape = plain_text(written), _plain_gold(answer)
    if kind == "number":
        return _score_number(text, shape, gold)
    if kind == "choice":
        found = _read(text, partial(stated_choice, choices=choices), partial(last_choice, choices=choices), choices)
        return Verdict(found, found is not None and same_choice(found, gold, choices))
    if kind == "yes_no":
        found = _read(text, stated_yes_no, last_yes_no)
    else:
        found = _read(text, partial(stated_text, gold=shape), partial(last_text, gold=shape), [shape])
    return Verdict(found, found == gold)


def _score_number(text: str, shape: str, gold: str) -> Verdict:
    text = re.sub(r"(?m)^A:", "Answer:", text)  # "A: 18" is a statement here; among options it would name one
    text = re.sub(r"(?<=\d)!++(?![\d}$]| ?[=/×+])", ".", text)  # outside a formula, "5!" is no factorial
    if not SCALED.search(shape):  # where the gold answer has such a word, it is the unit
        text = SCALED.sub(in_digits, text)
    if (found := _read(text, stated_number, last_number)) is None:
        return Verdict(None, False)
    if _PAIR.fullmatch(shape) and found.replace(" ", "") == shape:
        return Verdict(found, True)
    unit = _quantity(shape)[1] or (_CURRENCIES.get(shape[0], "") if not shape.endswith("$") else "")
    if unit and conflict(after := text_after(found, text), unit):
        return Verdict(f"{found} {after.split()[0].rstrip('.,*$}')}", False)
    return Verdict(found, same_number(found, gold))


def _score_math(written: str, answer: str, gold: str) -> Verdict:
    """Numbers and words among mathematical answers keep their own scorers. A formula may still equal a number."""
    own_kind = "math" if _PAIR.fullmatch(gold) or re.fullmatch(r"[A-Za-z]{1,2}", gold) else infer_kind(answer)
    if own_kind == "text" and is_formula(gold):
        own_kind = "math"
    if own_kind not in ("math", "json"):
        verdict = _score(written, answer, (), own_kind)
        if verdict.correct or re.fullmatch(r"[-\d./%]+(?: [\w°]+)?", verdict.prediction or "0"):
            return verdict
        if own_kind == "number":
            gold = gold_answer(answer, (), own_kind).replace("%", r"\%")
        elif own_kind != "text" or re.search(r"[A-Za-z]{4}|^[-\d/:.]+$", gold):
            return verdict
    found = _read(plain_characters(written), stated_formula, last_formula, boxed=spelling)
    return Verdict(found, found is not None and same_formula(found, gold))


def _read(
    text: str, stated: Reader, unstated: Reader, answers: Sequence[str] = (), boxed: Reader | None = None
) -> str | None:
    """The last stated answer that is not taken back, else what `unstated` finds.

    "The answer is not guilty" states an answer where one of `answers` starts so, and otherwise rules one out.
    With `boxed`, which reads what is in a box, statements keep their delimiters.
    """
    denied: dict[str | None, str] = {}  # an answer that was ruled out: the text after that
    for statement in statements(text, as_written=boxed is not None):
        if statement.is_remark and not _starts_with(statement.text, answers):
            opening = sentences(statement.text)[0]
            if rest := opening[4:].strip() if opening.lower().startswith("not ") else "":
                denied.setdefault(stated(rest), statement.text[len(opening) :])
            continue
        found = (boxed if boxed and statement.is_boxed else stated)(statement.text)
        if found is not None and found not in denied:
            return found or None
    found = unstated(text)
    return (unstated(denied[found]) if found and found in denied else found) or None


def _starts_with(statement: str, answers: Sequence[str]) -> bool:
    opening = f"{normalise(statement)} "
    return any(opening.startswith(f"{normalise(plain_text(answer))} ") for answer in answers)
