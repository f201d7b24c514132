"""One cell's value as text, as a passage, as answers or as a list of options."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from string import ascii_uppercase as LETTERS
from typing import Any

from ...model.errors import CycleCoTError
from .records import quoted

_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!|NAME\?)")
_UNPARSED = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_STRING = r"""u?'(?:[^'\\]|\\.)*+'?|u?"(?:[^"\\]|\\.)*+"?"""
_PRINTED = re.compile(rf"{_STRING}|,\s*dtype=(?:\w+|'[^']*')|array\(|[-+.\w]+|\S")


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value == {} or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, what: str) -> str:
    """The value as it was typed, without the spaces around it. A missing value is the empty string."""
    if isinstance(value, str):
        text = value.strip()
        if bad := _NOT_TEXT.search(text):
            raise CycleCoTError(f"the {what} contains U+{ord(bad[0]):04X}, which is not text. Remove it.")
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise CycleCoTError(f"the {what} is the spreadsheet error {text}. Correct the cell.")
        return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\r\n", "\n")
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isinf(value):
        raise CycleCoTError(f"the {what} is infinite. Correct it, or write it in quotes.")
    if isinstance(value, (float, Decimal)) and re.search(r"[eE][-+]?\d\d?$", str(value)):
        return f"{Decimal(str(value)).normalize():f}"
    if isinstance(value, list) and len(value) <= 1 and not any(isinstance(item, list) for item in value):
        return as_text(value[0], what) if value else ""
    if isinstance(value, (Mapping, list, tuple, bytes)):
        raise CycleCoTError(f"the {what} must be one text or number, not {quoted(value)}. Choose another column.")
    return str(value)


def _python_literal(text: str) -> Any:
    """NumPy, and so `Dataset.to_csv`, prints a list without commas, and as `array(...)` inside a mapping."""
    source = ["("]
    for token in _PRINTED.findall(text):
        if source[-1] not in ("(", "[", "{", ",", ":") and token[0] not in ")]},:":
            source.append(",")
        if not token.startswith(",") or token == ",":  # else it is the array's dtype
            source.append("(" if token == "array(" else token)
    return ast.literal_eval(" ".join(source[1:]))


def parsed(value: Any) -> Any:
    """A list or mapping that a table's cell holds as JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, _python_literal):
            with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
                return parse(value.strip())
    return value


def is_json(text: str) -> bool:
    """Whether the text is a JSON object or array."""
    with suppress(*_UNPARSED):
        return text.startswith(("[", "{")) and json.loads(text) is not None
    return False


def as_json(value: Any, what: str = "answer") -> str:
    text = json.dumps(value, ensure_ascii=False, default=lambda other: as_text(other, what))  # such as dates
    return as_text(text, what)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_flat(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, (list, Mapping)) for item in value)


def as_passage(value: Any) -> str:
    """A text, a list of sentences, a table as a list of rows, or else the value's JSON."""
    if not isinstance(value, (list, Mapping)):
        return as_text(value, "context")
    if is_flat(value):
        return "\n".join(filter(None, (as_text(sentence, "context") for sentence in value)))
    if all(map(is_flat, value)):
        return "\n".join(" | ".join(as_text(cell, "context") for cell in row) for row in value)
    return as_json(value, "context")


def as_answers(value: Any, is_plural: bool) -> list[str] | None:
    """The right answers that a cell lists. None where it is one value.

    A list of numbers is one value, and so is a list written as text, unless the column's name is a plural.
    """
    if isinstance(value, str) and (is_plural or "'aliases':" in value):
        value = parsed(value)
    spans = as_list(value)
    if isinstance(value, Mapping) and "value" in value and isinstance(value.get("aliases"), list):  # TriviaQA
        answers = [value["value"], *value["aliases"]]
    elif spans and all(isinstance(span, Mapping) and "text" in span for span in spans):  # SQuAD
        if not is_plural and not any("answer_start" in span for span in spans):
            return None
        answers = [text for span in spans for text in as_list(span["text"])]
    elif is_flat(value) and (is_plural or len(value) < 2 or all(isinstance(item, str) for item in value)):
        answers = value
    else:
        return None
    return list(filter(None, (as_text(one, "answer") for one in answers)))


def other_fields(value: Any, *read: str) -> list[str]:
    """What a cell's objects hold beside the fields that are `read`. One without any of those is read as a whole."""
    objects = [item for item in as_list(parsed(value)) if isinstance(item, Mapping) and item.keys() & read]
    return [name for item in objects for name in item if name not in read]


def as_options(value: Any) -> tuple[list[str], list[str]]:
    """The options' texts without their letters, and the labels that the data gave them, if any."""
    if value is None:
        return [], []
    value = parsed(value)
    labels: Any = []
    if isinstance(value, str):
        separator = next((mark for mark in "\n|;" if mark in value.strip()), "\n")
        value = [part for part in value.split(separator) if part.strip()]
    elif isinstance(value, Mapping) and isinstance(value.get("text"), list):
        labels, value = value.get("label") or [], value["text"]
    elif isinstance(value, Mapping):
        labels = sorted(key for key, text in value.items() if isinstance(key, str) and text is not None)
        value = [value[label] for label in labels]
    elif isinstance(value, list) and all(isinstance(option, Mapping) for option in value):
        labels, value = [option.get("label") for option in value], [option.get("text") for option in value]
    if not isinstance(value, (list, tuple)):
        value = [value] if as_text(value, "list of options") else []
    texts = [as_text(option, "option") for option in value]
    if texts and not 2 <= len(texts) <= len(LETTERS):
        raise CycleCoTError(
            f"a question needs 2 to {len(LETTERS)} options, but {quoted(texts)} has {len(texts)}. "
            "Write them as a JSON list, or with | between them."
        )
    for _ in range(2):  # AQuA has options like "A)A)59"
        marks = [re.match(r"\(?([A-Za-z])(?: ?\)|[.:]\s)\s*(?=\S)", text) for text in texts]
        if all(mark and mark[1].upper() == letter for mark, letter in zip(marks, LETTERS, strict=False)):
            texts = [mark.string[mark.end() :] for mark in marks if mark]
    if "" in texts:
        raise CycleCoTError(f"option {LETTERS[texts.index('')]} is empty. Fill it in or remove it.")
    return texts, [as_text(label, "label") for label in labels] if isinstance(labels, list) else []
