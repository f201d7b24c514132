"""Answers that are words: yes or no, and free text."""

import re

from .statements import UNDECIDED, sentences, without_lead_in

_TOKEN = re.compile(r"(?:(?<!\w)-)?\.?\d++(?:[.,:/-]\d++)*+|[^\W\d_]++|(?<=\w)-(?!\w)|[^\w\s.,;:!?\"'*()\[\]{}。-]")
_TRUTH = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_BOTH = re.compile(r"\b(?:yes|no|true|false)[\"*]{0,2}+(?: or | and | ?/ ?)[\"*]{0,2}+(?:yes|no|true|false)\b", re.I)
# "No" is an answer before punctuation or a new clause, and not in "no way" or "no longer".
_YES_NO = re.compile(
    r"""\b(?P<negated>not\ )?
    (?P<word>yes\b
      | (?:no|true|false)(?=[*_"')]{0,3}+(?:[.,;:!}]|\ ?$|\ [-(—]|\ (?:because|since|as|it|he|she|they|the|there)\b)))
    """,
    re.I | re.M | re.X,
)
_EXPLANATION = re.compile(r",? (?:because|since)\b|, (?:which|as)\b|\*\*")


def tokens(text: str) -> list[str]:
    """Lower-case words, numbers and symbols, without punctuation: C++ is not C, and 3.5 is not 35."""
    return _TOKEN.findall(re.sub(r"(?<=[^\W\d])[.'](?=[^\W\d])", "", text.casefold()))


def normalise(text: str) -> str:
    words = tokens(text)
    if len(words) > 1 and words[0] in ("a", "an", "the"):
        del words[0]
    return " ".join(words) or text.strip().removesuffix(".")


def stated_text(statement: str, gold: str) -> str | None:
    """The start of a statement, as many sentences as the gold answer has, without an explanation after it."""
    text = " ".join(sentences(statement)[: max(1, len(sentences(gold)))])
    if not _EXPLANATION.search(gold):
        text = _EXPLANATION.split(text, maxsplit=1)[0]
    return normalise(text) or None


def last_text(text: str, gold: str) -> str | None:
    """With no statement, the last lines are the answer, as many as the gold answer has."""
    lines = text.split("\n")[-1 - gold.count("\n") :]
    return normalise(without_lead_in("\n".join(lines))) or None


def truth(word: str) -> str | None:
    return _TRUTH.get(word.strip(" .").lower())


def stated_yes_no(statement: str) -> str | None:
    sentence = sentences(statement)[0]
    if _BOTH.match(sentence):
        return UNDECIDED
    match = _YES_NO.search(_BOTH.sub("", sentence))
    return _verdict(match) if match else None


def last_yes_no(text: str) -> str | None:
    """The last yes or no that stands alone. True and false count only where there is neither."""
    matches = list(_YES_NO.finditer(_BOTH.sub("", text)))
    matches = [match for match in matches if match["word"].lower() in ("yes", "no")] or matches
    return _verdict(matches[-1]) if matches else None


def _verdict(match: re.Match[str]) -> str:
    return "yes" if (truth(match["word"].casefold()) == "yes") != bool(match["negated"]) else "no"
