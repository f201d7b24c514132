"""The answer that a worked solution in a dataset ends by stating."""

import re

from ..scoring.statements import raw_statements
from .numerals import readings

# Of the scorer's markers, those that are sure enough to take a row apart.
_SURE = re.compile(r"\\boxed\{|<answer>|answer\**(?: is| ?:)", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(-?[$€£]?\d[\d,]*(?:\.\d+)?)(?: (?!hundred|thousand|\w+illion|and|or|to)[a-z]{2,}){1,2}")
_EXCLAIMED = re.compile(r"(-?[$€£]?\d[\d,.]*%?(?: [a-z]{2,}){0,2}|(?i:yes|no))\**!+")  # outside a formula, no factorial
_ONLY_A_STATEMENT = re.compile(r"(?:the )?(?:final |correct )?answer(?: is\b|:)[^\n]*", re.IGNORECASE)
_LAST_CHARACTERS = 500


def stated_answer(text: str) -> str | None:
    """X, where the text ends with `\\boxed{X}`, "The answer is X", "Answer: X" or `<answer>X</answer>`."""
    lines = [line for line in text[-_LAST_CHARACTERS:].split("\n") if line.strip(" $\\]")]
    found = [(marker, stated) for marker, stated in raw_statements("".join(lines[-1:])) if _SURE.fullmatch(marker[0])]
    if boxed := [stated for marker, stated in found if marker["box"]]:
        return boxed[0].strip() or None
    answer = found[0][1].removeprefix(":").strip("* ").removesuffix(".").strip("* ") if found else ""
    if exclaimed := _EXCLAIMED.fullmatch(answer):
        answer = exclaimed[1]
    if enclosed := re.fullmatch(r"\$([^$]+)\$", answer) or _WITH_UNIT.fullmatch(answer):
        answer = enclosed[1]
    return answer or None


def split_marked(text: str) -> tuple[str, str] | None:
    """(steps, answer) of a solution in GSM8K's form, which ends with `#### answer`. Calculator notes are removed."""
    steps, mark, answer = text.rpartition("####")
    if not mark or not answer.strip() or "\n" in answer.strip():
        return None
    steps = re.sub(r"(?m)^<<([^<>\n]*)>>$", r"\1", steps)  # a line that is only a calculator note is the step itself
    return re.sub(r"<<[^<>\n]*>>", "", steps).strip(), answer.strip()


def _stated_earlier(text: str) -> str | None:
    """The last box or `<answer>`, or a stated number or letter, where more lines follow it."""
    for marker, stated in raw_statements(text):
        if marker["box"] or marker[0].lower() == "<answer>":
            return stated.strip() or None
        if _SURE.fullmatch(marker[0]):
            answer = stated_answer("Answer: " + stated.strip(" *:\n").partition("\n")[0]) or ""
            if readings(answer) or re.fullmatch(r"\(?[A-Z]\)?|(?i:yes|no)", answer):
                return answer
    return None


def steps_and_answer(text: str, is_reply: bool) -> tuple[str, str]:
    """Take a worked answer apart. A text that states no result is the answer as a whole, after any thinking block."""
    if text.isalnum():
        return "", text
    if marked := split_marked(text):
        return marked
    thinking, closed, said = text.rpartition("</think>")
    said = said.strip() or text
    if answer := stated_answer(said) or _stated_earlier(said):
        return "" if _ONLY_A_STATEMENT.fullmatch(text) else text, answer
    if is_reply and (result := re.search(r"= ?(-?\d+(?:\.\d+)?)\.?$", said[-100:])):
        return text, result[1]
    return thinking + closed if said != text else "", said
