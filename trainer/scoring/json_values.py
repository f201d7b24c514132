"""Answers that are JSON: found among other text, and compared as parsed values."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .statements import ends_in_marker, statements

_OPENING = re.compile(r"""\{(?=\s*+["'}])|\[(?=\s*+(?:[-\d"'\[\]{]|true|false|null|\Z))""")
_PART = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{})]|```')
_FENCE = re.compile(r"```(?:json)?", re.I)
_SCALAR = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[-+.\w]*\w')


def canonical_json(text: str) -> str | None:
    """One spelling for each value, whatever the order of its keys. 1.0 is 1, and neither is true or "1"."""
    try:
        value = json.loads(text, parse_float=_number, object_pairs_hook=_object)
        spelled = json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return spelled.encode(errors="backslashreplace").decode()


def gold_json(answer: str) -> str | None:
    return canonical_json(answer) or canonical_json(_FENCE.sub("", answer))


def read_json(text: str, gold: str) -> str | None:
    """The last object or array, whichever the gold answer is, that is stated as the answer, or else the last of all."""
    if gold[0] not in "{[":
        text = _FENCE.sub("", text).strip()
        stated = next(statements(text, as_written=True), None)
        scalar = _SCALAR.match((stated.text if stated else text.rpartition("\n")[2]).lstrip(" \n:*`"))
        return canonical_json(scalar[0]) if scalar else None
    found = [
        (ends_in_marker(_FENCE.sub("", before)), place, value)
        for place, (before, value) in enumerate(_outermost(text))
        if value[0] == gold[0] and ('"' in value or canonical_json(value))  # "[1 of 2]" is prose
    ]
    return canonical_json(max(found)[2]) if found else None


def fields_of(text: str | None) -> Counter[tuple[str | None, ...]]:
    """Each value that holds no other, after the keys that lead to it. Items of a list count in any order."""
    fields: Counter[tuple[str | None, ...]] = Counter()
    waiting: list[tuple[tuple[str | None, ...], Any]] = (
        [((), json.loads(text))] if text and canonical_json(text) else []
    )
    while waiting:
        path, value = waiting.pop()
        if value and isinstance(value, dict):
            waiting += [((*path, key), item) for key, item in value.items()]
        elif value and isinstance(value, list):
            waiting += [((*path, None), item) for item in value]
        else:
            fields[*path, json.dumps(value)] += 1
    return fields


def _outermost(text: str) -> Iterator[tuple[str, str]]:
    """Each value that is inside no other, whole or broken, after the text that leads up to it."""
    position = 0
    while opening := _OPENING.search(text, position):
        depth, end = 0, len(text)
        for part in _PART.finditer(text, opening.start()):
            depth += (part[0] in ("{", "[")) - (part[0] in ("}", "]", ")"))
            if depth == 0 or part[0] == "```":
                end = part.end()
                break
        yield text[position : opening.start()], text[opening.start() : end]
        position = end


def _number(text: str) -> float | int:
    return int(value) if (value := float(text)).is_integer() else value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return fields
