"""Answers that are numbers: reading them from text, and comparing them exactly."""

import re
from decimal import Decimal, localcontext
from fractions import Fraction

from .statements import UNDECIDED, sentences

MAX_LENGTH = 100  # characters; a longer number is a model stuck in a loop

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 20 + 10 * n for n, w in enumerate(_TENS.split())}

_NUMBER = re.compile(
    r"""
    (?:(?<![\w)%-])(?P<minus>-|minus\ (?<!\w\ minus\ )|negative\ )(?:[$€£¥₹]\ ?)?)?
    (?:(?<![\d.])(?P<whole>\d{1,9}+)\ (?=\d{1,2}+/\d))?                           # 1 1/2
    (?<![\d^])(?<!\^\{)
    (?P<digits>
        (?<!\d,)(?:\d{1,3}+(?:,\d{3}(?!\d))++ | \d{1,2}+(?:,\d\d){1,4},\d{3}(?!\d))(?:\.\d++)?  # 1,000 and 1,00,000
      | (?P<comma>(?<!\d,)\d++(?:[.\ ]\d{3}){0,5}+,\d\d?+(?!,?\d))                # 3,5 and 1.250,50
      | \d{1,3}+(?:\ \d{3}(?![\d/-]))++(?:\.\d++)?
      | \d++(?:\.\d++)?
      | (?<![\w.])\.\d++
    )
    (?:\ ?/\ ?(?P<denominator>\d++(?:,\d{3}(?!\d))*+(?:\.\d++)?))?
    (?:(?:e|\ ?[×x*]\ ?10\^\{?)(?P<exponent>[-+]?\d{1,2}+)(?!\d)\}?)?
    (?:\ (?P<scale>thousand|million|billion|trillion)\b)?
    (?P<percent>\ ?(?:%|per\ ?cent\b))?
    """,
    re.I | re.X,
)
_OPENING = re.compile(
    r"(?:(?:about|approximately|approx\.|around|roughly|exactly|just|only|equal to|usd|rs\.?|[a-z] ?=)"
    r"|[ *$€£¥₹≈~=+({\[]){0,12}+",
    re.I,
)
# What makes a number part of something larger: 3 + 4, 2^5, 2\sqrt{3}, 3:30
_GOES_ON = re.compile(r" ?(?:[-+×x*/÷] ?[$(]?\d|\^|\\(?:sqrt|pi)|[π√])|:\d")
_EQUALS = re.compile(r"(?: [a-z]{1,20}+)?(?: ?[-+×x*/÷^][^=≈,\n]{1,200}+)? ?[=≈]")
_ALTERNATIVE = re.compile(r"\*{0,2}+,? or (?:maybe |perhaps )?\*{0,2}+\$?")
_NUMBERING = re.compile(r"^[#* ]{0,9}+\d{1,2}+[.)] (?=\S)|\bstep \d{1,2}+\b", re.I | re.M)
_BOLD = re.compile(r"\*\*([^*\n]{1,200}+)\*\*")
_GOLD = re.compile(r"[ $€£¥₹+]{0,3}+(.{1,200}?)[ $€£¥₹.]{0,3}")


def stated_number(statement: str) -> str | None:
    """The number that opens a statement or, where it is prose, the last one of its paragraph."""
    opening = _OPENING.match(statement)
    match = _NUMBER.match(statement, opening.end() if opening else 0)
    if match is None or (statement.startswith("1. ") and "\n2. " in statement):
        return last_number(statement.partition("\n\n")[0]) or _spelled_number(statement)
    while equals := _EQUALS.match(statement, match.end()):  # 3 + 4 = 7
        opening = _OPENING.match(statement, equals.end())
        if not (result := _NUMBER.match(statement, opening.end() if opening else equals.end())):
            break
        match = result
    if _GOES_ON.match(statement, match.end()):
        return sentences(statement[match.start() :][:MAX_LENGTH])[0].rstrip(".")
    number = _canonical(match)
    alternative = _ALTERNATIVE.match(statement, match.end())
    other = alternative and _NUMBER.match(statement, alternative.end())
    if number and other and not _same_amount(number, _canonical(other) or number):
        return UNDECIDED
    return number


def last_number(text: str) -> str | None:
    """The last number of the text, unless another one in the same sentence is in bold."""
    for sentence in reversed(sentences(_NUMBERING.sub("", text))):
        for part in (" ; ".join(_BOLD.findall(sentence)), sentence):
            if matches := list(_NUMBER.finditer(part)):
                return _canonical(matches[-1])
    return None


def whole_number(text: str) -> str | None:
    """The canonical form of a text that is one number and nothing else, such as a gold answer."""
    inner = _GOLD.fullmatch(text)
    match = inner and _NUMBER.fullmatch(inner[1])
    return _canonical(match) if match else None


def only_number(text: str) -> str | None:
    """The number in a text that holds exactly one, such as the option "Rs. 1,200"."""
    matches = list(_NUMBER.finditer(text))
    return _canonical(matches[0]) if len(matches) == 1 and not re.search(r"[√π^]|\\sqrt|\\pi", text) else None


def same_number(prediction: str, gold: str) -> bool:
    """Compare two canonical forms. A prediction that is an unfinished expression equals nothing."""
    return re.fullmatch(r"-?\d+(?:\.\d+|/[1-9]\d*)?%?", prediction) is not None and _same_amount(prediction, gold)


def _same_amount(prediction: str, gold: str) -> bool:
    ours, theirs = Fraction(prediction.rstrip("%")), Fraction(gold.rstrip("%"))
    if prediction.endswith("%") != gold.endswith("%"):  # 25% is both 25 and 0.25
        share, percent = (theirs, ours) if prediction.endswith("%") else (ours, theirs)
        if share * 100 == percent:
            return True
    return ours == theirs or _rounds_to(ours, gold) or ("/" in gold and _rounds_to(theirs, prediction))


def _rounds_to(exact: Fraction, rounded: str) -> bool:
    """Only a number with two decimal places and two significant digits, or more, is taken to be rounded."""
    whole, _, places = rounded.strip("-%").partition(".")
    if len(places) < 2 or len((whole + places).lstrip("0")) < 2:
        return False
    return abs(exact - Fraction(rounded.rstrip("%"))) * 2 * 10 ** len(places) <= 1


def _canonical(match: re.Match[str]) -> str | None:
    """One spelling for each value: 29, -0.5, 1/3 or 25%."""
    if len(match[0]) > MAX_LENGTH:
        return None
    digits = match["digits"].replace(" ", "")
    value = Fraction(digits.replace(".", "").replace(",", ".") if match["comma"] else digits.replace(",", ""))
    denominator = Fraction((match["denominator"] or "1").replace(",", ""))
    if denominator == 0:
        return None
    value = (value / denominator + int(match["whole"] or 0)) * Fraction(10) ** int(match["exponent"] or 0)
    value *= _SCALES.get((match["scale"] or "").lower(), 1) * (-1 if match["minus"] else 1)
    with localcontext(prec=4 * MAX_LENGTH):
        decimal = Decimal(value.numerator) / value.denominator
    return (f"{decimal:f}" if Fraction(decimal) == value else str(value)) + ("%" if match["percent"] else "")


def _spelled_number(statement: str) -> str | None:
    """A whole number in English words at the start of a statement."""
    words = re.findall(r"[a-z]+|[^a-z\s-]", statement[:MAX_LENGTH].lower())
    sign = -1 if words[:1] in (["minus"], ["negative"]) else 1
    total, group, found = 0, 0, False
    for word in words[sign < 0 :]:
        if word in _WORDS:
            group, found = group + _WORDS[word], True
        elif found and word == "hundred":
            group *= 100
        elif found and word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        elif word in ("of", "half", "third", "thirds", "quarter", "quarters", "point"):  # "one of them", "one half"
            return None
        elif not (found and word == "and"):
            break
    return str(sign * (total + group)) if found else None
