"""Numbers as spreadsheets and locales spell them."""

import re
import struct
from decimal import Decimal

_LOOK_ALIKES = str.maketrans("０１２３４５６７８９．，－−–\u202f\u2009’", "0123456789.,---  '")
_WITHOUT_MARKS = re.compile(r"-?(?:\d+\.?|(?:\d+ )?\d+/[1-9]\d*|\\d?frac\{\d+\}\{[1-9]\d*\})", re.ASCII)
_PARTS = re.compile(r"([-+]?[$€£¥]? ?-?)([\d.,][\d., ']*?)([eE][-+]?\d{1,3})?( ?[%$€£¥])?", re.ASCII)
_DIGITS = {
    "point": re.compile(r"(\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    "comma": re.compile(r"(\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d+))?"),
}
_LONG_DECIMAL = re.compile(r"([-+$€£¥ ]*)(\d+[.,]\d{5,40}(?:[eE]-\d\d?)?)( ?[%$€£¥]?)", re.ASCII)


def without_noise(text: str) -> str:
    """0.3 for 0.30000000000000004, and 0.1 for the 32-bit 0.10000000149011612. A third stays as long as it is."""
    if len(text) < 15 or not (parts := _LONG_DECIMAL.fullmatch(text)):
        return text
    typed = Decimal(parts[2].replace(",", "."))
    value, digits = float(typed), len(typed.as_tuple().digits)
    is_printed_float = typed in (Decimal(repr(value)), Decimal(f"{value:.17g}"), Decimal(f"{value:.18e}"))
    if digits < 15 or not is_printed_float or typed == Decimal(value) or value > 1e15:
        return text
    for precision, most in ((15, 12), (12, 6), (6, 6)):
        short = Decimal(f"{value:.{precision}g}").normalize()
        is_near = precision > 6 or struct.unpack("f", struct.pack("f", float(short)))[0] == value
        if is_near and len(short.as_tuple().digits) <= most:
            return parts[1] + f"{short:f}".replace(".", "," if "," in text else ".") + parts[3]
    return text


def readings(text: str) -> dict[str, str]:
    """For each decimal mark with which the text is a number, its spelling with a point and no thousands marks.

    Everything else stays as typed: 2.50, $5, 40%, 3/4.
    """
    text = text.translate(_LOOK_ALIKES)
    if _WITHOUT_MARKS.fullmatch(text):
        return dict.fromkeys(_DIGITS, text)
    if len(text) > 200 or not (parts := _PARTS.fullmatch(text)):
        return {}
    before, digits, exponent, after = parts.groups("")
    found = {}
    for mark, pattern in _DIGITS.items():
        if match := pattern.fullmatch(digits):
            number = re.sub(r"\D", "", match[1]) + (f".{match[2]}" if match[2] else "") + exponent
            if re.fullmatch(r"[eE][-+](?:0*\d|0*1[0-5])", exponent):  # as a spreadsheet writes it: 1.25E+03
                number = f"{Decimal(number).normalize():f}"
            found[mark] = before + number + after
    return found


def is_code(text: str) -> bool:
    """Digits with a leading zero, like 007: as a number it would equal 7."""
    return re.fullmatch(r"0[0-9]+(?:/[0-9]+)?", text) is not None
