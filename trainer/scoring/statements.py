"""Finding the places where a completion states its answer.

Every repetition in these patterns is bounded or possessive, and statements never overlap, so time is linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

# What a reader returns for "12 or 16" or "none of these": the search ends there, with no answer.
UNDECIDED = ""

_VULGAR_FRACTION = re.compile(r"(?<=\d)[¼-¾⅐-⅞]")
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_LOOK_ALIKES = str.maketrans("−–⁄’‘\r", "--/''\n")
_MARKUP = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"<<[^<>\n]{0,200}+>>|<\|\w{1,30}+\|>|</s>|`", ""),  # GSM8K's calculator notes, end tokens, code marks
        (r"\x1b\[[\d;]{0,20}+m", ""),  # a terminal's colours
        (r"\\(?:textbf|mathbf|boldsymbol) ?\{([^{}]{0,200}+)\}", r"**\1**"),
        (r"\\(?:text(?:it|rm)?|math(?:rm|it)|mbox) ?\{([^{}]{0,200}+)\}", r" \1"),
        (r"(?<=\d)\^(?:\{ ?(st|nd|rd|th)\}| (st|nd|rd|th)\b)", r"\1\2"),
        (r"(?<=\d)(?:\{,\}|,\\! ?)(?=\d)", ","),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac ?\{ ?(-?[\d.,]{1,40}+) ?\} ?\{ ?([\d.,]{1,40}+) ?\}", r"\1/\2"),
        (r"\\[dt]?frac ?(?:(\d)|\{(-?\d{1,40}+)\}) ?(?:(\d)|\{(\d{1,40}+)\})", r"\1\2/\3\4"),
        (r"\^ ?(?:\{\\circ\}|\\circ)|\\degree\b", "°"),
        (r"\\(?:times|cdot)\b", "×"),
        (r"\\approx\b", "≈"),
        (r"\\([$%_&])", r"\1"),
        (r"\\[()\[\]!]|\\(?:left|right|displaystyle)\b", ""),
        (r"\\[,;: ]|(?<=\d)~(?= ?[A-Za-z])|\\q?quad\b", " "),
        (r"[^\S\n]+", " "),
    ]
]

_MARKER = re.compile(
    r"""
      (?P<box>\\(?:boxed|fbox)\ ?\{)
    | <answer>
    | (?P<aside>\b(?:check|verify|confirm|find|get|calculate|compute|determine|explain|if|whether)(?:ing)?
                \ (?:the|our|my|this)\ answer)
    | \b(?:answer|(?:correct|best|right)\ (?:option|choice))
      (?:\ (?:to|for)\ (?:the|this|your)\ (?:question|problem))?[*_"]{0,3}+
      (?:\ (?:here\ |therefore\ )?(?:is|(?:would|should|must|will)\ be)\b(?!'|\ (?:not|correct|wrong)\b) | \ ?[:=])
    | ^[\#*\ ]{0,9}+(?:final\ )?answer[*\ ]{0,3}+(?:$|[-—]\ )
    | \#\#\#\#(?=\ ?[-$]{0,2}+\d)(?!\ ?\d{1,2}+[.)]\ \S)    # GSM8K's mark, but not a numbered Markdown heading
    | ^\#\#\#\#(?=[^\n]{1,200}+\s{0,9}+\Z)
    """,
    re.I | re.M | re.X,
)
# A completion is read more freely than a dataset's solution, which the markers above take apart.
_ANY_MARKER = re.compile(
    _MARKER.pattern
    + r"""
    | \banswer[*_]{0,3}+
      (?: \ ?\([^()\n]{1,60}+\) | ,\ [^,.\n]{1,40}+,
        | \ (?:to|for)\ (?:(?:the|this|that|your)\ (?:\w{1,20}+\ )?(?:question|problem|puzzle|riddle)
                          | [-+*/×÷^()\d.\ ]{1,40}[\d)])
        | \ (?:in|as|rounded|expressed|to(?=\ the\ nearest|\ \w{1,5}+\ decimal))
          (?:\ (?!(?:is|would|should|must|will|step|part|case)\b)[\w$%-]{1,20}+){1,5}+
        | \ (?:then|thus|now|really|actually|here|therefore) )?[*_]{0,3}+
      (?: \ (?:is|(?:would|should|must|will|has\ to|seems\ to|appears\ to|turns\ out\ to)\ be|equals|becomes)\b(?!')
          (?P<remark>(?=\ (?:not|correct|wrong)\b))?
        | (?<=\))[*_]{0,3}+\ ?: )
    """,
    _MARKER.flags,
)
_BETWEEN_BOXES = re.compile(r"\}(?:[\s$,]|\\[() ]|\\text ?\{|\}|\b(?P<word>and|or)\b){0,20}+")
_LEAD_IN = re.compile(
    r"(?:[\s:*_$\"'](?<!\$(?=[\d.]))|,|(?:therefore|thus|then|clearly|simply|actually"
    r"|probably|most likely|likely)\b)*+",
    re.I,
)
_BRACE = re.compile(r"[{}]")
_SENTENCE_END = re.compile(r"(?<!\b[Rr]s)(?<!\bapprox)[.!?][*\"]{0,3}+(?=\s)|[\n。]")


class Statement(NamedTuple):
    text: str
    is_boxed: bool
    is_remark: bool  # "The answer is not 12" or "is correct", which seldom gives an answer


def plain_text(text: str) -> str:
    """The text with LaTeX and look-alike characters in their plain forms."""
    text = plain_characters(text)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text.strip()


def plain_characters(text: str) -> str:
    if not text.isascii():
        text = _VULGAR_FRACTION.sub(r" \g<0>", text)
        text = _SUPERSCRIPT.sub(r"^\g<0>", text)
        # In pieces, because normalising one long run of combining marks takes quadratic time.
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in re.findall(r"(?s)\s|\S{1,200}", text))
        text = re.sub(r"[^\w\0-\x7f]", lambda found: _plain_mark(found[0]), text)
    return text.replace("\r\n", "\n").translate(_LOOK_ALIKES)


@cache
def _plain_mark(mark: str) -> str:
    """Every script's full stops, commas and quotes as those of English, by their names in Unicode."""
    name = unicodedata.name(mark, "") if unicodedata.category(mark).startswith("P") else ""
    if re.search(r"FULL STOP|DANDA|SHAD$|KHAN|SIGN SECTION|^(?!INVERTED).*(?:QUESTION|EXCLAMATION) MARK", name):
        return ". "
    if re.search("COMMA$|SEMICOLON|LITTLE SECTION", name):
        return ", "
    return '"' if mark not in "‘’" and (mark in "《》〈〉【】" or re.search("QUOTATION|CORNER BRACKET", name)) else mark


def statements(text: str, as_written: bool = False) -> Iterator[Statement]:
    """What the text states as its answer, the last one first. Boxes in a row, as in "3 or 4", are one statement."""
    found = list(raw_statements(text, _ANY_MARKER))
    boxes: list[str] = []
    for (marker, stated), (earlier, before) in zip(found, [*found[1:], (None, "")], strict=False):
        if marker["box"] and earlier and earlier["box"]:
            joint = _BETWEEN_BOXES.fullmatch(text, earlier.end() + len(before), marker.start())
            if joint and (joint["word"] or "," in joint[0]) and before != stated:
                boxes.append(f"{' or' if joint['word'] == 'or' else ','} {stated}")
                continue
        stated, boxes = stated + "".join(reversed(boxes)), []
        if bare := without_lead_in(stated):
            yield Statement(stated.strip() if as_written else bare, bool(marker["box"]), marker["remark"] is not None)


def ends_in_marker(text: str) -> bool:
    """Whether what comes next is stated as the answer."""
    return any(not without_lead_in(stated) for _, stated in raw_statements(text, _ANY_MARKER))


def raw_statements(text: str, markers: re.Pattern[str] = _MARKER) -> Iterator[tuple[re.Match[str], str]]:
    """Each "the answer is", `\\boxed{` and the like with what follows it, the last one first."""
    end = len(text)
    for marker in reversed(list(markers.finditer(text))):
        if marker["aside"]:
            continue
        stated, end = text[marker.end() : end], marker.start()
        yield marker, _inside_braces(stated) if marker["box"] else stated.partition("</answer>")[0]


def without_lead_in(text: str) -> str:
    lead_in = _LEAD_IN.match(text)
    return text[lead_in.end() if lead_in else 0 :].rstrip()


def sentences(text: str) -> list[str]:
    ends = [end.end() for end in _SENTENCE_END.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part]


def _inside_braces(text: str) -> str:
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return text
