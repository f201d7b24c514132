"""What results say beside the accuracy: by label, field by field, and of the confidences."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ..scoring.json_values import fields_of, gold_json
from ..scoring.label_sets import read_label_set
from .predictions import Line, right_answers

CONFUSIONS = 10
BINS = 10


def of_labels(lines: Sequence[Line]) -> dict[str, Any]:
    """For each label that is in an answer or a prediction. Where several are right, the predicted one is the answer."""
    golds, said, right = Counter[str](), Counter[str](), Counter[str]()
    for line in lines:
        found = _labels(line["prediction"], line)
        gold = found if line["correct"] else _labels(line["answer"].strip(), line)
        golds.update(gold)
        said.update(found)
        right.update(gold & found)
    table = {one: _scores(right[one], said[one], golds[one]) | {"n": golds[one]} for one in sorted(golds | said)}
    figures = {"by_label": table, "macro_f1": fmean([row["f1"] for row in table.values()] or [1])}
    if lines[0]["kind"] == "multi_label":
        return figures | {"micro_f1": _scores(right.total(), said.total(), golds.total())["f1"] if table else 1.0}
    wrong = (line for line in lines if not line["correct"] and line["prediction"] is not None)
    pairs = Counter(sorted((line["answer"].strip(), line["prediction"]) for line in wrong)).most_common(CONFUSIONS)
    return figures | {"confusions": [{"answer": gold, "prediction": found, "n": n} for (gold, found), n in pairs]}


def _labels(text: str | None, line: Line) -> set[str]:
    if line["kind"] == "multi_label":
        return set(json.loads(read_label_set(text or "", line.get("labels") or ()) or "[]"))
    return set() if text is None else {text}


def of_fields(lines: Sequence[Line]) -> dict[str, float]:
    """Over the fields of all answers. Of several right answers, the one counts that shares most with the prediction."""
    right = said = wanted = 0
    for line in lines:
        found = fields_of(line["prediction"])
        golds = [fields_of(gold_json(answer)) for answer in right_answers(line)]
        shared, fewest = max(((found & gold).total(), -gold.total()) for gold in golds)
        right, said, wanted = right + shared, said + found.total(), wanted - fewest
    return {f"field_{name}": value for name, value in _scores(right, said, wanted).items()}


def of_confidences(lines: Sequence[Line]) -> dict[str, float]:
    """Of the lines that have one. The calibration error is Σ |Σ (confidence - correct)| / n, over equal bins."""
    surest = sorted((line for line in lines if line.get("confidence") is not None), key=lambda one: -one["confidence"])
    if not surest:
        return {}
    gaps: dict[int, float] = defaultdict(float)
    for line in surest:
        gaps[min(int(line["confidence"] * BINS), BINS - 1)] += line["confidence"] - line["correct"]
    return {
        "mean_confidence": fmean(line["confidence"] for line in surest),
        "calibration_error": sum(map(abs, gaps.values())) / len(surest),
        "accuracy_surest_half": fmean(line["correct"] for line in surest[: (len(surest) + 1) // 2]),
    }


def _scores(right: int, said: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(said, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(said + wanted, 1),
    }
