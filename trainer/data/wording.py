"""A question without what typing and typesetting vary. Signs, operators and decimal points count: 2-3 is not 2*3."""

import re
import unicodedata
from functools import cache

_OPERAND_BEFORE = r"(?:(?<=[\d)\]}%])|(?<=(?<![a-z])[a-z]))"
_OPERAND_AFTER = r"(?=-?(?:[\d(\[{$€£√\\]|[a-z](?![a-z])))"
_ARITHMETIC = re.compile(rf"(?=[-*/ ])(?:{_OPERAND_BEFORE} ?([-*/]{{1,2}}) ?|(?<![a-z-])(-)){_OPERAND_AFTER}")
_PROTECTED = str.maketrans("-*/", "−∗∕")  # so that they no longer look like marks between words
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_APOSTROPHE = re.compile(r"'(?<=[a-z]')(?=[a-z])")
_STOPS = re.compile(r"[.:](?:(?<!\d.)|(?!\d))")
_MARKS = bytes.maketrans(b",;!?\"'`_", b" " * 8)
# A run of marks that touches a word. Patterns start with a fixed character where they can, which is much faster.
_JOINERS = re.compile(r"[-*/](?<![-*/].)(?:(?:(?<=[\w%)].)|(?<=[\w%)] .))[-*/]*+|[-*/]*+ ?(?=[\w($€£]))")
_ASIDE = re.compile(r"[(\[{](?=[^\w(\[{)\]}]*+\w)([^(\[{)\]}+−∗∕^=×÷]*+)[)\]}]")
_BETWEEN_NUMBERS = re.compile(r" (?<=\d ) *+(?=\d)")


@cache
def _ascii_mark(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f":  # invisible
        return ""
    if category == "Pd" or character == "−":
        return "-"
    return {"’": "'", "‘": "'", "ʼ": "'", "⁄": "/"}.get(character, " " if category[0] == "P" else character)


def without_punctuation(text: str) -> str:
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", text.replace("´", "'"))
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        text = re.sub(r"[^\0-\x7f]", lambda found: _ascii_mark(found[0]), text)
    text = _STOPS.sub(" ", _APOSTROPHE.sub("", _THOUSANDS.sub("", text.lower())))
    text = " ".join(text.encode(errors="replace").translate(_MARKS).decode().split())
    if "-" in text or "*" in text or "/" in text:
        text = _JOINERS.sub(" ", _ARITHMETIC.sub(lambda found: (found[1] or found[2]).translate(_PROTECTED), text))
    return _BETWEEN_NUMBERS.sub("_", _ASIDE.sub(r" \1 ", text)).replace(" ", "")
