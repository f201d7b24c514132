"""The kind multi_label: an answer is a JSON list of labels in sorted order, and may be empty."""

import json
from collections.abc import Iterable, Sequence

from .json_values import read_json
from .labels import label_key


def as_label_set(labels: Iterable[str]) -> str:
    return json.dumps(sorted(set(labels)), ensure_ascii=False)


def read_label_set(text: str, labels: Sequence[str] = ()) -> str | None:
    """The list that a text states, in the spelling of `labels`. An item that is none of them stays, and is wrong."""
    items = json.loads(read_json(text, "[]") or "null")
    if items is None or any(isinstance(item, list | dict) for item in items):
        return None
    spelled = {label_key(label): label for label in labels} | {label: label for label in labels}
    return as_label_set(spelled.get(item) or spelled.get(label_key(item), item) for item in map(str, items))
