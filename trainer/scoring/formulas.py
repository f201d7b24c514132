"""Answers that are expressions, tuples or intervals: telling them from prose, and reading them out of it."""

import re

from .statements import sentences, without_lead_in
from .symbolic import equivalent
from .units import is_unit

MAX_LENGTH = 1000  # characters; a longer formula is compared only by its spelling

_FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|sqrt|pi"
_GROUP = r"\\(?:text[a-z]{0,6}+|math(?:rm|bb|cal)|mbox|operatorname|begin|end) ?\{[^{}]{0,200}+\}"
_NOT_WORDS = re.compile(rf"{_GROUP}|\\[A-Za-z]++|(?<![A-Za-z])(?:{_FUNCTIONS}|and|or|inf|infinity)(?![A-Za-z])")
_WORD = re.compile(
    r"(?<![\w^])(?!(?:abc|xyz)\b)[^\W\d_]{3,}+|\b(?i:is|so|we|of|in|to|at|as|if|it|be|by|an|no)\b|[\u3040-\ud7af]"
)
_SIGN_OF_MATH = re.compile(r"\\(?!text|mbox)[A-Za-z{]|[=<>^√π∞≤≥≠±]|\d_\{?\d|\b(?:sqrt|sin|cos|tan|log|ln)\(")
_ARITHMETIC = re.compile(r"^-.|[\w)] ?[-+*/] ?[\w(]|[\d)][a-z(]|[\w)]!|[(\[{].*,.*[)\]}]|\d ?, ?-?\d|\d ?pi\b")
# Dates, ranges, versions, ordinals, times of day and short words only look like arithmetic.
_NOT_ARITHMETIC = re.compile(r"^[-+(]?\d[-+\d/:.() ]*$|[A-Z]|\d(?:st|nd|rd|th|\d0s| ?[ap]\.?m)\b|^\D*[a-z]{2}\D*$")
_NO_FORMULA = re.compile(r"[^\w∞]*|</?\w+>")  # a symbol, or a tag
_SPAN = re.compile(r"(?<!\\)\$\$?((?:[^$\\]|\\.){1,1000}+)\$\$?|\\[(\[]((?:[^\\]|\\[^()\[\]]){1,1000}+)\\[)\]]", re.S)
_JOINT = re.compile(r",? ?(?:and|or)? ?")
_UNIT = re.compile(
    r"(?<=\S)(?:(?:\\[,; ]|[~ ]){0,9}+\\(?:text|mathrm|mbox) ?\{ ?([^{}]{1,40}+)\}|(?<![-+*/=(,]) ([a-z]{2,20}+))"
    r"(?:\^\{?[23]\}?)?$"
)
_SYMBOLS = {"π": "pi", "∞": "infty", "≤": "le", "≥": "ge", "≠": "ne", "±": "pm", "×": "times", "·": "cdot"}
_SYMBOLS |= {"÷": "div", "∪": "cup", "∩": "cap", "∈": "in", "√": "sqrt", "∅": "emptyset", "θ": "theta", "≈": "approx"}
_COMMANDS = str.maketrans({symbol: f"\\{name} " for symbol, name in _SYMBOLS.items()} | {"°": r"^\circ "})
_SPELLING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d)(?:\{,\}|,\\! ?)(?=\d{3})|\\?\$|\\(?:left|right|displaystyle|[bB]igg?[lr]?)\b|`", ""),
        (r"(?<!\\)\\[,;:! ]|\\q?quad\b|~", " "),
        (r"\\text ?\{ ?(and|or) ?\}", r" \1 "),
        (r"\\(?:mathbf|boldsymbol) ?\{([^{}]*+)\}", r"\1"),
        (r",? (?:and|or) ", ", "),
        (r"(?<=[\w)])\*\*(?=[\w(-])", "^"),
        (rf"(?<![\\A-Za-z])({_FUNCTIONS})(?![A-Za-z])", r"\\\1"),
        (r"\\sqrt ?(?:(\d\d++)|\(([^()]*+)\))", r"\\sqrt{\1\2}"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"<=|\\leq(?:slant)?\b", r"\\le "),
        (r">=|\\geq(?:slant)?\b", r"\\ge "),
        (r"!=(?= ?\S)(?<= !=)|\\neq\b", r"\\ne "),
        (r"([_^])\{(\w)\}(?!\d)", r"\1\2 "),
        (r"(?<=\S) ?\\approx.*", ""),
        (r" ++", " "),
        # Only these spaces carry meaning: \pi r, 1 1/2, and the list 1, 250.
        (r"(\\[A-Za-z]++ (?=[A-Za-z])|\d (?=\d)|, (?=\d{3}))| ", r"\1"),
    ]
]
_ENCLOSED = re.compile(r"\\?([(\[{])[^()\[\]]*,[^()\[\]]*([)\]}])")
_BASE = re.compile(r"\d+_\{?(\d+)\}?")


def is_formula(text: str) -> bool:
    """Whether a text is mathematical notation, with no prose around it."""
    text = text.strip("$ ")
    if len(text) > MAX_LENGTH or ":\\" in text or _WORD.search(_masked(text)) or _NO_FORMULA.fullmatch(text):
        return False
    return bool(_SIGN_OF_MATH.search(text) or (_ARITHMETIC.search(text) and not _NOT_ARITHMETIC.search(text)))


def spelling(formula: str) -> str:
    """A formula without what carries no meaning: spaces, the sizes of brackets, delimiters and a unit."""
    text = " ".join(formula.split()).removesuffix(".").strip("$* ")
    if len(text) > MAX_LENGTH:
        return text
    if text.startswith((r"\(", r"\[")):
        text = text[2:-2]
    if (unit := _UNIT.search(text)) and is_unit(f" {(unit[1] or unit[2]).strip()}"):
        text = text[: unit.start()]
    text = text.translate(_COMMANDS)
    for pattern, replacement in _SPELLING:
        text = pattern.sub(replacement, text)
    return text.rstrip(".,")


def stated_formula(statement: str) -> str | None:
    """The formula that a statement starts with, or the first one of its first sentence."""
    sentence = next((part for part in _sentences(statement) if without_lead_in(part)), "")
    return next(iter(_formulas(sentence)), None)


def last_formula(text: str) -> str | None:
    return next((found[-1] for sentence in reversed(_sentences(text)) if (found := _formulas(sentence))), None)


def same_formula(prediction: str, gold: str) -> bool:
    """Compare two spellings. math-verify overlooks the kinds of brackets, primes and a numeral's base."""
    if prediction.replace(", ", ",") == gold.replace(", ", ","):
        return True
    if max(len(prediction), len(gold)) > MAX_LENGTH:
        return False
    for mark in (_brackets, _base, lambda formula: formula.count("'")):
        if len({mark(prediction), mark(gold)} - {None}) == 2:
            return False
    return equivalent(prediction, gold)


def _brackets(formula: str) -> str | None:
    """Those around a list. One without any is a set."""
    if enclosed := _ENCLOSED.fullmatch(formula):
        return enclosed[1] + enclosed[2]
    return "{}" if "," in formula and not re.search(r"[(\[=<>]|\\[lg]e", formula) else None


def _base(formula: str) -> str | None:
    return match[1] if (match := _BASE.fullmatch(formula)) else None


def _masked(text: str) -> str:
    """The text at its own length, with no letters in what is not prose."""
    return _NOT_WORDS.sub(lambda match: "#" * len(match[0]), text)


def _sentences(text: str) -> list[str]:
    """Neither a line break inside delimiters nor a factorial ends one."""
    text = _SPAN.sub(lambda span: f"${' '.join((span[1] or span[2]).split()).rstrip('.')}$", text)
    return sentences(re.sub(r"! (?=[-+*/=\\])", "!", text))


def _formulas(sentence: str) -> list[str]:
    """What stands between delimiters or, with none, between words. Those that "and" or a comma joins are one."""
    parts: list[str] = []
    end = 0
    for span in _SPAN.finditer(sentence):
        joined = parts and _JOINT.fullmatch(sentence, end, span.start())
        parts.append(f"{parts.pop()[:MAX_LENGTH]}, {span[1] or span[2]}" if joined else span[1] or span[2])
        end = span.end()
    if not parts:
        words = list(_WORD.finditer(_masked(sentence)))
        edges = zip([0, *(word.end() for word in words)], [*(word.start() for word in words), None], strict=True)
        parts = [re.sub(r"^[ :,;*]*+|(?:,? (?:and|or)|[,;( ])\Z", "", sentence[a:b].rstrip()) for a, b in edges]
    return [spelling(part) for part in parts if re.search(r"[\w∞∅]", part) and part not in ("I", "and", "or")]
