"""A workbook's value as its number format shows it."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

from .json_rows import TypedFloat

_DECORATION = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')  # literal text, colours, locales and padding
_FIXED = re.compile(r"[^#0?]*?[#,]*(?P<whole>[0,]*0|#)(?:\.(?P<least>0*)(?P<more>[#?]*))?(?![.,])[^#0?]*")
_TIME_PART = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]|am/pm|y+|m+|d+|h+|s+|\.0+|.', re.IGNORECASE)
_OF_THE_READER = re.compile(r"^mm-dd-yy$|^m/d/yy h:mm$|\[\$-(?:f[48]00|x-sys)", re.IGNORECASE)  # follow its locale
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def shown(value: Any, code: str) -> Any:
    """A number stays a number unless its format makes it more, and never gets thousands marks or a unit."""
    if isinstance(value, (datetime.date, datetime.time, datetime.timedelta)):
        return _moment(value, code.partition(";")[0])
    return _number(value, code.partition(";")[0]) if type(value) in (int, float) else value


def _number(value: float, code: str) -> Any:
    value = float(f"{value:.15g}") if isinstance(value, float) else value  # Excel keeps 15 digits
    value = int(value) if value % 1 == 0 else value
    if code == "General":
        return value
    bare, sign = _DECORATION.sub("", code), "-" if value < 0 else ""
    if isinstance(value, int) and not sign and re.fullmatch(r"0+(?:[-.]0+){2,}|0+(?:-0+)?", code.replace("\\", "")):
        digits = list(str(value).zfill(code.count("0")))  # a code, such as 007 or 012-345
        first = len(digits) - code.count("0")
        text = "".join(digits[:first]) + re.sub("0", lambda _: digits.pop(first), code.replace("\\", ""))
        return value if code == "0" else text
    if (parts := re.fullmatch(r"([#0] +)?[#?]+/(\?+|[1-9]\d*)", bare.strip())) and value % 1:
        exact, fixed = Fraction(abs(value)), parts[2].isdigit() and int(parts[2])
        near = Fraction(round(exact * fixed), fixed) if fixed else exact.limit_denominator(10 ** len(parts[2]) - 1)
        return f"{sign}{near // 1} {near % 1}" if parts[1] and near > 1 and near % 1 else f"{sign}{near}"
    if not (parts := _FIXED.fullmatch(bare)):
        return value
    least, more = len(parts["least"] or ""), len(parts["more"] or "")
    scaled = Decimal(str(abs(value))).scaleb(2 if "%" in bare else 0, _WIDE)
    rounded = scaled.quantize(Decimal(1).scaleb(-least - more), context=_WIDE)
    whole, _, decimals = f"{rounded:f}".partition(".")
    text = f"{whole}.{decimals.rstrip('0').ljust(least, '0')}".removesuffix(".")
    sign, marks = sign if rounded else "", re.sub(r"\[(?:\$([^]-]*))?[^]]*\]|[_*].", r"\1", code)
    if not (symbol := re.search(r"[%$€£¥]", marks)):
        return TypedFloat(sign + text)
    return sign + (text + symbol[0] if re.search(r"[#0]", marks[: symbol.start()]) else symbol[0] + text)


def _moment(value: Any, code: str) -> str:
    """A date whose look depends on the reader's locale or language is written as 2024-02-01."""
    foreign = re.search(r"\[\$-(?!\w*09\]|en)", code) and re.search("mmm|ddd", code, re.IGNORECASE)
    iso_date = code.lower().replace("\\", "").startswith("yyyy-mm-dd") and str(value).endswith(" 00:00:00")
    if foreign or iso_date or code == "General" or _OF_THE_READER.search(code):
        return str(value).removesuffix(" 00:00:00")
    start = datetime.datetime(1899, 12, 30)
    if isinstance(value, datetime.timedelta):
        at, seconds = start + abs(value), int(abs(value).total_seconds())
    else:
        at = datetime.datetime.combine(start, value) if isinstance(value, datetime.time) else value
        at = at if isinstance(at, datetime.datetime) else datetime.datetime.combine(at, datetime.time())
        seconds = int((at - start).total_seconds())
    parts = _TIME_PART.findall(code)
    units = {place: part.lower().strip("[]") for place, part in enumerate(parts)}
    units = {place: unit for place, unit in units.items() if re.fullmatch("y+|m+|d+|h+|s+", unit)}
    order = "".join(unit[0] for unit in units.values())
    hour = (at.hour % 12 or 12) if "am/pm" in code.lower() else at.hour
    numbers = {"y": at.year % 100, "m": at.month, "d": at.day, "h": hour, "s": at.second}
    names = {"y": str(at.year), "m": _MONTHS.split()[at.month - 1], "d": _DAYS.split()[at.weekday()]}
    texts = [_literal(part, at) for part in parts]
    for index, (place, unit) in enumerate(units.items()):
        if parts[place][0] == "[":  # elapsed time
            number = seconds // {"h": 3600, "m": 60}.get(unit[0], 1)
        elif unit in ("m", "mm") and (order[:index].endswith("h") or order[index + 1 :].startswith("s")):
            number = at.minute
        else:
            number = numbers[unit[0]]
        name = names.get(unit[0]) if len(unit) > 2 else None
        texts[place] = (name[:3] if unit in ("mmm", "ddd") else name) if name else str(number).zfill(len(unit))
    return ("-" if isinstance(value, datetime.timedelta) and value.days < 0 else "") + "".join(texts)


def _literal(part: str, at: datetime.datetime) -> str:
    if part.lower() == "am/pm":
        return "PM" if at.hour >= 12 else "AM"
    if part.startswith(".0"):
        return f".{at.microsecond:06}"[: len(part)]
    return "" if part[0] in "[_*" else part.strip('"').removeprefix("\\")
