"""The early steps of a target, which a drafting assistant learns to write."""

import re

from ...data.statements import stated_answer

# The first branch passes over the stops that end no sentence: of a list's number, a title, an initial or "a.m.".
_STOP = re.compile(r"(?:^\W*(?:[Ss]tep )?\d+|\b(?:Mrs?|Ms|Dr|Prof|St|vs|[A-Z]|[a-z]\.[a-z]))\.\s+|([.!?])\s+")


def early_steps(target: str) -> str:
    """A target without its answer and its last step: a line, or an only line's last sentence, or its result."""
    lines = [line for line in target.splitlines() if line.strip()]
    if (answer := stated_answer(target)) is not None:
        first = next((place for place, line in enumerate(lines) if stated_answer(line) == answer), -1)
        lines[first:] = filter(None, [_before_last_sentence(lines[first])])
    if len(lines) > 1:
        return "\n".join(lines[:-1])
    return _before_last_sentence(only := "".join(lines)) or only.rpartition("=")[0].strip()


def _before_last_sentence(line: str) -> str:
    line = line.strip()
    return line[: max((stop.end(1) for stop in _STOP.finditer(line) if stop[1]), default=0)]
