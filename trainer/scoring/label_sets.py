"""The kind multi_label: an answer is a JSON list of labels in sorted order, and may be empty."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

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


def label_set_figures(pairs: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    """Of (gold answer, prediction) pairs, over each label that is in either. No prediction counts as the empty list."""
    golds, said, right = Counter[str](), Counter[str](), Counter[str]()
    for answer, prediction in pairs:
        gold, found = (set(json.loads(read_label_set(text or "") or "[]")) for text in (answer, prediction))
        golds.update(gold)
        said.update(found)
        right.update(gold & found)
    table = {
        label: {
            "precision": right[label] / max(said[label], 1),
            "recall": right[label] / max(golds[label], 1),
            "f1": 2 * right[label] / (said[label] + golds[label]),
            "n": golds[label],
        }
        for label in sorted(golds | said)
    }
    if not table:  # no label was due, and none was given
        return {"by_label": table, "micro_f1": 1.0, "macro_f1": 1.0}
    micro = 2 * right.total() / (said.total() + golds.total())
    return {"by_label": table, "micro_f1": micro, "macro_f1": fmean(row["f1"] for row in table.values())}
