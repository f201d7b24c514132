"""Two runs on the same questions: how far apart they are, and whether chance explains it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from ...model.errors import CycleCoTError
from ..data.example import transcript
from .intervals import difference_interval, paired_p_value
from .predictions import Line, read_predictions
from .results import CONTROLS, CONTROLS_FOLDER, RESULTS_FILE, by_question, read_results, share_correct


def compare_predictions(a: Sequence[Line], b: Sequence[Line]) -> dict[str, Any]:
    """B minus A, over the questions that both have. With several seeds, a question's score is its mean."""
    in_a, in_b = _index(a), _index(b)
    pairs = [(lines, in_b[key]) for key, lines in in_a.items() if key in in_b]
    if not pairs:
        raise CycleCoTError("The two runs have no question in common. Evaluate both on the same dataset.")
    differences = [share_correct(second) - share_correct(first) for first, second in pairs]
    low, high = difference_interval(differences)
    changed = [
        {name: first[0].get(name) for name in ("id", "question", "answer")} | {"a": _side(first), "b": _side(second)}
        for (first, second), difference in zip(pairs, differences, strict=True)
        if difference
    ]
    return {
        "n": len(pairs),
        "only_in_a": len(in_a) - len(pairs),
        "only_in_b": len(in_b) - len(pairs),
        "accuracy_a": float(mean(share_correct(first) for first, _ in pairs)),
        "accuracy_b": float(mean(share_correct(second) for _, second in pairs)),
        "difference": float(mean(differences)),
        "ci_low": low,
        "ci_high": high,
        "p_value": paired_p_value(differences),
        "gained": sum(difference > 0 for difference in differences),
        "lost": sum(difference < 0 for difference in differences),
        "changed": changed,
    }


def compare_controls(folder: Path) -> dict[str, dict[str, Any]]:
    """Each control that was run on this model's rows: its results, and its paired `change` from the own thoughts."""

    def identity(results: dict[str, Any]) -> tuple:
        generation = {name: value for name, value in results["generation"].items() if name != "batch_size"}
        names = ("projectors_sha256", "base_instruction", "dtype", "assistant_dtype")
        model = [results["model"].get(name) for name in names]
        return model, results["data"]["examples_sha256"], generation, (results.get("constraint") or {}).get("sha256")

    own, found = read_results(folder / RESULTS_FILE), {}
    for name in CONTROLS:
        if name != "own" and (path := folder / CONTROLS_FOLDER / name / RESULTS_FILE).is_file():
            results = read_results(path)
            if results.get("thoughts") == name and identity(results) == identity(own):
                change = compare_predictions(read_predictions(folder), read_predictions(path.parent))
                found[name] = results | {"change": [change[part] for part in ("difference", "ci_low", "ci_high")]}
    return found


def _index(lines: Sequence[Line]) -> dict[tuple[Any, ...], list[Line]]:
    """Questions by their content, since ids such as row numbers recur in other datasets. Repeats pair up in order."""
    index: dict[tuple[Any, ...], list[Line]] = {}
    repeats: Counter[tuple[str, ...]] = Counter()
    for group in by_question(lines):
        line = group[0]
        asked = transcript(line.get("question") or line["id"], line.get("history"))
        key = (asked, line["answer"], *(line.get("choices") or ()))
        repeats[key] += 1
        index[repeats[key], *key] = group
    return index


def _side(lines: list[Line]) -> dict[str, Any]:
    return {"correct": float(share_correct(lines)), "predictions": [line["prediction"] for line in lines]}
