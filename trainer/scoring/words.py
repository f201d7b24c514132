"""Answers that are words: yes or no, and free text."""

import re

from .statements import UNDECIDED, sentences, without_lead_in

_TOKEN = re.compile(r"-?(?:\.?\d++(?:[.:/-]\d++|,\d{3}(?!\d))*+|[^\W\d_]++)|[^\w\s.,;:?\"']")
# Dashes, brackets and the like are punctuation beside words, and part of the answer anywhere else: -k, [2, 8], n!
_TWO_LETTERS = r"[^\W\d_]{2}"
_PUNCTUATION = [
    (re.compile(pattern.replace("LL", _TWO_LETTERS)), replacement)
    for pattern, replacement in [
        (r"'(?='?\()", "′"),
        (r"(?<=[^\W\d])[.'](?=[^\W\d])", ""),
        (r"(?<=[\w)]) ?\* ?(?=[\d(]|\w\b)", "×"),
        (r"\*|\$(?!\.?\d)|[¿¡]", " "),
        (r"(?<!\w)\((?=[^()]{0,200}LL)([\w .,'-]{1,200}+)\)", r" \1 "),
        (r"\A ?[\[{](LL[\w '-]{0,200}+)[\]}]\.? ?\Z|\A ?\((\w)\)\.? ?\Z", r"\1\2"),
        (r"(?<=LL)--?(?=\w)|(?<=\w)-(?=LL)|(?<=[A-Z])-(?=\d)|(?<=LL) --?(?!\S)|(?<!\S)--? (?=LL)|—", " "),
        (r"- ++", "-"),
    ]
]
_EXCLAMATION = re.compile(  # the range has the scripts in which a word may be one letter, or end in a vowel sign
    r"(?:(?<=[^\W\d_]{2})|(?<=[\u0590-\u17ff\u3040-\ud7af]))!++(?!=)|(?<=[^\W\d_]{3} \w)!++$|(?<=[^\W\d_]{3} \d\d)!++$"
)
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
EXPLANATION = re.compile(r",? (?:because|since)\b|, (?:which|as)\b|\*\*")


def tokens(text: str) -> list[str]:
    """Lower-case words, numbers and symbols, without punctuation: C++ is not C, and 3.5 is not 35."""
    for pattern, replacement in _PUNCTUATION:
        text = pattern.sub(replacement, text)
    return _TOKEN.findall(_EXCLAMATION.sub(" ", text).casefold())


def normalise(text: str) -> str:
    words = tokens(text)
    if len(words) > 1 and words[0] in ("a", "an", "the") and (words[0] != "a" or re.match(r"\d|\w\w", words[1])):
        del words[0]
    return " ".join(words) or text.strip().removesuffix(".")


def stated_text(statement: str, gold: str) -> str | None:
    """The start of a statement, as many sentences as the gold answer has, without an explanation after it."""
    text = " ".join(sentences(statement)[: max(1, len(sentences(gold)))])
    if not EXPLANATION.search(gold):
        text = EXPLANATION.split(text, maxsplit=1)[0]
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
