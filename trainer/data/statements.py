"""The answer that a worked solution in a dataset ends by stating."""

import re

from ..scoring.statements import raw_statements

# Of the scorer's markers, those that are sure enough to take a row apart.
_SURE = re.compile(r"\\boxed\{|<answer>|answer\**(?: is| ?:)", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(-?[$€£]?\d[\d,]*(?:\.\d+)?)(?: (?!hundred|thousand|\w+illion|and|or|to)[a-z]{2,}){1,2}")
_LAST_CHARACTERS = 500


def stated_answer(text: str) -> str | None:
    """X, where the text ends with `\\boxed{X}`, "The answer is X", "Answer: X" or `<answer>X</answer>`."""
    lines = [line for line in text[-_LAST_CHARACTERS:].split("\n") if line.strip(" $\\]")]
    found = [(marker, stated) for marker, stated in raw_statements("".join(lines[-1:])) if _SURE.fullmatch(marker[0])]
    if boxed := [stated for marker, stated in found if marker["box"]]:
        return boxed[0].strip() or None
    answer = found[0][1].removeprefix(":").strip("* ").removesuffix(".").strip("* ") if found else ""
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
