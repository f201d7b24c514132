"""The unit after a number. It may be left out of an answer, but it may not be another one."""

import re

_SPELLINGS = """
    degree deg °, radian rad, dollar usd buck, cent, euro eur, rupee, yen, pound lb, ounce oz, ton tonne,
    millimeter millimetre mm, centimeter centimetre cm, meter metre m, kilometer kilometre km kph kmh kmph,
    inch inche in, foot feet ft, yard yd, mile mi mph, acre, hectare ha, milligram mg, gram g, kilogram kilo kg,
    milliliter millilitre ml, liter litre l, gallon gal, quart qt, pint, cup, millisecond ms, second sec s,
    minute min, hour hr h, day, week, month, year yr, newton N, joule J, kilojoule kj, watt W, kilowatt kw, kwh,
    volt V, ampere amp, ohm ω, hertz hz, pascal pa, kpa, mole mol, calorie cal, kcal, kelvin, byte, kb, mb, gb, tb,
    person people, child children, man men, woman women
"""
_UNITS = {spelling: group.split()[0] for group in _SPELLINGS.split(",") for spelling in group.split()}
_UNIT = re.compile(
    r"""(?P<space>\ ?)(?:(?:square|sq\.?|cubic|cu\.?)\ )?(?P<name>°|[^\W\d_]{1,20}+)
    (?:(?<=°)\ ?[CF]\b | \ (?i:celsius|fahrenheit|squared|cubed|old) | \ ?\^\{?[23]\}?)?
    (?:(?:\ ?/\ ?|\ per\ )[a-z]{1,20}+(?:\^\{?[23]\}?)?)?""",
    re.X,
)
# Words that change the number before them, or that are not counted.
_NO_UNIT = re.compile(
    r"(?:hundred|thousand|\w+illion|dozen|half|halve|third|quarter|\w+th|time|plu|minu|les|i|a|wa|ha|thi|thu)s?"
)


def unit_of(text: str) -> str | None:
    """The unit that a text starts with: a known one, or what is counted, as in "apples"."""
    if not (match := _UNIT.match(text)):
        return None
    name = match["name"]
    if len(name) == 1 and name != "°" and not match["space"]:  # 5m is a product
        return None
    for spelling in (name, name.lower(), name.lower().removesuffix("s") if len(name) > 2 else ""):
        if spelling in _UNITS:
            return _UNITS[spelling]
    is_plural = match["space"] and name.islower() and name.endswith("s") and not _NO_UNIT.fullmatch(name)
    return name.removesuffix("s") if is_plural else None


def without_unknown_unit(gold: str) -> str:
    """LaTeX sets a unit apart, so `1 \\text{ apple}` has one even though we do not know it."""
    label = re.search(r"(?<=[\d}]) ?\\(?:text|mbox|mathrm) ?\{ ?([a-z]{3,20}+) ?\}(?=\$?$)", gold)
    is_unknown = label and not is_unit(f" {label[1]}") and not _NO_UNIT.fullmatch(label[1])
    return gold[: label.start()] + gold[label.end() :] if label and is_unknown else gold


def without_aside(gold: str) -> str:
    """11 for `11 (buns)`. What is a unit or changes the number stays, without its brackets."""
    if not (aside := re.search(r"(?<=\d) \((?!sin |cos |tan |log |ln )([^\W\d_]{2}[^\d()+*=\\]{0,40}+)\)\Z", gold)):
        return gold
    stays = is_unit(f" {aside[1]}") or _NO_UNIT.fullmatch(aside[1].split()[0])
    return gold[: aside.start()] + (f" {aside[1]}" if stays else "")


def is_unit(text: str) -> bool:
    return _UNIT.fullmatch(text) is not None and unit_of(text) is not None


def conflict(after_prediction: str, after_gold: str) -> bool:
    """Whether two numbers are followed by different units."""
    units = {unit_of(re.sub(r"^ in\b", "", after_prediction)), unit_of(after_gold)}  # "5 in all" has no inches
    scales = {re.sub(r"(?s)^ ?(?:°|degrees?) ?([CF])?.*|.*", r"\1", text) for text in (after_prediction, after_gold)}
    powers = {_power(text) for text in (after_prediction, after_gold)} if None not in units else set()
    return len(units - {None, "unit"}) == 2 or scales == {"C", "F"} or len(powers) == 2


def _power(text: str) -> int:
    """Of the unit that the text starts with, before any "per"."""
    unit = re.split(r"/| per ", match[0])[0] if (match := _UNIT.match(text)) else ""
    return 2 if re.search(r"\bsq|2", unit) else 3 if re.search(r"\bcu(?:b|\b)|3", unit) else 1
