"""Answers that are numbers: reading them from text, and comparing them exactly."""

import re
from array import array
from decimal import Decimal, localcontext
from fractions import Fraction

from .formulas import is_formula
from .statements import UNDECIDED, sentences
from .units import is_unit

MAX_LENGTH = 100  # characters; a longer number is a model stuck in a loop

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 20 + 10 * n for n, w in enumerate(_TENS.split())}

# Other languages' words and signs for powers of ten: 4万 is not 4. But 4千克 is 4 kilograms, and 百分 is per cent.
_POWERS = {
    "十|십": 1,
    "百(?!分)|백": 2,
    "千(?![米克瓦卡焦])|천| (?:тыс[а-я]*|tausend|mille?|mil)\\b| (?:हज़ार|हजार|ألف|آلاف)": 3,
    " ?[万萬]|만(?!큼)": 4,
    " lakhs?\\b| लाख": 5,
    " (?:млн|миллион[а-я]*|mio|mill?ion(?:en|s|[ei])|mill[oó]n(?:es)?|milh(?:ão|ões))\\b| مليون": 6,
    " crores?\\b| करोड़": 7,
    " ?[亿億]|억": 8,
    " (?:млрд|миллиард[а-я]*|mrd|milliard(?:en?|s)?)\\b| مليار": 9,
}
_DIGITS = r"\d{1,20}+(?:,\d{3}(?!\d)){0,6}+(?:[.,]\d{1,20}+)?"
_SCALE = "|".join(f"({word})" for word in _POWERS)
SCALED = re.compile(rf"(?<![\d.,])(?:{_DIGITS}(?:{'|'.join(_POWERS)}){{1,3}}+){{1,6}}+\d{{0,8}}+", re.I)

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
_OPERATOR = r"(?: ?[-+×x*/÷]| (?:plus|minus|times|divided by|multiplied by) ) ?[$(]?\d"
# What makes a number part of something larger: 3 + 4, 2^5, 2\sqrt{3}, 3:30, 5!, 3x, 3 - i, 3 < x, (3, 4)
_GOES_ON = re.compile(
    _OPERATOR
    + r"| ?[-+×/]? ?(?:[\^π√±≤≥]|\\(?:sqrt|pi|pm|frac|div|[lg]eq?|ln|log|sin|cos|tan)(?![a-z]))|:\d|!"
    + r"|/?[abiknrtxyz]\b|\([a-z\d] ?[-+]|\.?\\overline"
    + r"| ?[-+<>] ?[a-z]\b(?![ '>-]?[a-z>])| ?[<>] ?\d"
    + r"|°?(?:(?:, ?|,? and )\$?-?(?:\d[\d./]{0,20}+|\\infty|∞)[°$]?){1,20}+(?:\\?[)\]}]|(?<=\.)(?!\S)|\.?(?:\n|\Z))"
)
_EQUALS = re.compile(
    r"!?(?: [a-z]{1,20}+)?(?: ?[-+×x*/÷^](?:[^=≈,\n]|,(?=\d{3})){1,200}+)? ?[=≈]"
    rf"|(?: [a-z]{{1,20}}+)??{_OPERATOR}(?:[^=≈,.\n]|[,.](?=\d)){{0,200}}?"
    r"(?: ?[=≈]|, (?:or|i\.e\.,?|that is,|so|giving|making)"
    r"|[,.]? \(?(?:(?:which|[Tt]hat|and that) (?:is|makes|leaves)"
    r"|(?:which |that )?(?:equals|is equal to|gives(?: us)?|(?:comes|simplifies|evaluates|works out) to))\b)"
)
_ROOT = re.compile(r"(?:\\sqrt ?\{?|√\(?|(?:\\pm|±) ?)\Z")
_PI = re.compile(r" ?(?:π|\\pi\b)")
_ALTERNATIVE = re.compile(r"\*{0,2}+,? or (?:maybe |perhaps )?\*{0,2}+\$?")
_NUMBERING = re.compile(r"^[#* ]{0,9}+\d{1,2}+[.)] (?=\S)|\bstep \d{1,2}+\b", re.I | re.M)
_BOLD = re.compile(r"\*\*([^*\n]{1,200}+)\*\*")
_BEFORE_GOLD = re.compile(r"[ $€£¥₹+]{0,3}+")


def in_digits(scaled: re.Match[str]) -> str:
    """A match of `SCALED` as one number. A word multiplies all smaller parts before it: 3千5百万 is 3,500 x 10,000."""
    parts: list[Fraction] = []
    for piece in re.finditer(f"{_SCALE}|{_DIGITS}", scaled[0], re.I):
        if piece.lastindex is None:
            parts.append(Fraction(only_number(piece[0]) or 0))
            continue
        scale, amount = 10 ** list(_POWERS.values())[piece.lastindex - 1], parts.pop()
        while parts and parts[-1] < scale:
            amount += parts.pop()
        parts.append(amount * scale)
    return f"{sum(parts)} "


def stated_number(statement: str) -> str | None:
    """The number that opens a statement or, where it is prose, the last one of its paragraph."""
    opening = _OPENING.match(statement)
    match = _NUMBER.match(statement, opening.end() if opening else 0)
    formula = sentences(statement[:MAX_LENGTH])[0].rstrip(".$*")
    if match is None and is_formula(formula) and not re.search(r"[=≈][ $*]*+-?[\d.,/]*\d[^\d\\^]*+$", formula):
        return formula if re.search(r"\d", formula) else None  # x > 3 is not 3
    if match is None or (statement.startswith("1. ") and "\n2. " in statement):
        return last_number(statement.partition("\n\n")[0]) or _spelled_number(statement)
    while equals := _EQUALS.match(statement, match.end()):  # 3 + 4 = 7
        opening = _OPENING.match(statement, equals.end())
        if not (result := _NUMBER.match(statement, opening.end() if opening else equals.end())):
            break
        match = result
    if _GOES_ON.match(statement, match.end()):
        return sentences(statement[match.start() :][:MAX_LENGTH])[0].rstrip(".$")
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
                last = matches[-1]
                if root := _ROOT.search(part, max(0, last.start() - 8), last.start()):
                    return root[0] + last[0] + "}" * root[0].count("{")
                return f"{last[0]}π" if _PI.match(part, last.end()) else _canonical(last)
    return None


def quantity(text: str) -> tuple[str | None, str]:
    """The canonical number and the unit of a text that holds nothing else, such as a gold answer."""
    before = _BEFORE_GOLD.match(text)
    match = _NUMBER.match(text, before.end() if before else 0)
    unit = text[match.end() :].rstrip(" $€£¥₹.").removeprefix("$") if match else ""
    return (_canonical(match), unit) if match and (not unit or is_unit(unit)) else (None, "")


def text_after(number: str, text: str) -> str:
    """What follows the last mention of a canonical number."""
    mentions = (match for match in reversed(list(_NUMBER.finditer(text))) if _canonical(match) == number)
    return next((re.sub(r"^[*$}]+", "", text[match.end() :][:MAX_LENGTH]) for match in mentions), "")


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
    if ours == theirs or _is_float_of(ours, gold) or _is_float_of(theirs, prediction):
        return True
    return _rounds_to(ours, gold) or ("/" in gold and _rounds_to(theirs, prediction))


def _is_float_of(exact: Fraction, printed: str) -> bool:
    """Whether a long decimal is what binary arithmetic made of a number, such as 0.30000000000000004 of 0.3."""
    whole, _, places = printed.strip("-%").partition(".")
    digits = len((whole + places).lstrip("0"))
    if len(places) < 4 or not 10 <= digits <= 17:
        return False
    value = float(printed.rstrip("%"))
    if digits >= 15 and len(places) >= 8 and abs(exact - Fraction(value)) <= abs(value) * 1e-11:
        return True
    return array("f", [float(exact)])[0] == value  # a float32, printed as a float64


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
