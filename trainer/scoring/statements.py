"""Finding the places where a completion states its answer.

Every repetition in these patterns is bounded or possessive, and statements never overlap, so time is linear.
"""

import re
import unicodedata
from collections.abc import Iterator

# What a reader returns for "12 or 16" or "none of these": the search ends there, with no answer.
UNDECIDED = ""

_THINKING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.I)
_VULGAR_FRACTION = re.compile(r"(?<=\d)[¼-¾⅐-⅞]")
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_LOOK_ALIKES = str.maketrans("−–⁄’‘“”\r", "--/''\"\"\n")
_MARKUP = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"<<[^<>\n]{0,200}+>>|<\|\w{1,30}+\|>|</s>|`", ""),  # GSM8K's calculator notes, end tokens, code marks
        (r"\x1b\[[\d;]{0,20}+m", ""),  # a terminal's colours
        (r"\\(?:textbf|mathbf|boldsymbol) ?\{([^{}]{0,200}+)\}", r"**\1**"),
        (r"\\(?:text(?:it|rm)?|math(?:rm|it)|mbox) ?\{([^{}]{0,200}+)\}", r" \1"),
        (r"(?<=\d)(?:\{,\}|,\\!)(?=\d)", ","),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac ?\{ ?(-?[\d.,]{1,40}+) ?\} ?\{ ?([\d.,]{1,40}+) ?\}", r"\1/\2"),
        (r"\\[dt]?frac ?(\d) ?(\d)", r"\1/\2"),
        (r"\^ ?\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot)\b", "×"),
        (r"\\approx\b", "≈"),
        (r"\\([$%])", r"\1"),
        (r"\\[()\[\]!]|\\(?:left|right|displaystyle)\b", ""),
        (r"\\[,;: ]|\\q?quad\b", " "),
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
_LEAD_IN = re.compile(
    r"(?:[\s:*_$\"'](?<!\$(?=[\d.]))|,|(?:therefore|thus|then|clearly|simply|probably|most likely|likely)\b)*+", re.I
)
_BRACE = re.compile(r"[{}]")
_SENTENCE_END = re.compile(r"(?<!\b[Rr]s)(?<!\bapprox)[.!?][*\"]{0,3}+(?=\s)|[\n。]")


def plain_text(completion: str) -> str:
    """The text after any thinking block, with LaTeX and look-alike characters in their plain forms."""
    *thinking, text = _THINKING_END.split(completion)
    if thinking and not text.strip():  # cut off just as the thinking ended
        text = thinking[-1]
    if not text.isascii():
        text = _VULGAR_FRACTION.sub(r" \g<0>", text)
        text = _SUPERSCRIPT.sub(r"^\g<0>", text)
        # In pieces, because normalising one long run of combining marks takes quadratic time.
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in re.findall(r"(?s)\s|\S{1,200}", text))
    text = text.replace("\r\n", "\n").translate(_LOOK_ALIKES)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text.strip()


def statements(text: str) -> Iterator[str]:
    return filter(None, (without_lead_in(stated) for _, stated in raw_statements(text)))


def raw_statements(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each "the answer is", `\\boxed{` and the like with what follows it, the last one first."""
    end = len(text)
    for marker in reversed(list(_MARKER.finditer(text))):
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
