"""The figures of results.json: computing them from scored lines, reading them, and saying them in one line."""

import json
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from statistics import fmean, mean, stdev
from typing import Any

from ...model.errors import CycleCoTError
from ..scoring.scorer import WITH_LABELS
from .figures import of_confidences, of_fields, of_labels
from .intervals import accuracy_interval
from .predictions import Line

RESULTS_FILE = "results.json"
FORMAT_VERSION = 1

# What the slots can hold in an evaluation.
CONTROLS = {
    "own": "its own thoughts",
    "none": "no slots",
    "zeros": "zeros",
    "noise": "noise of the same size",
    "mean": "the mean thoughts",
    "swapped": "another question's thoughts",
}
# The figures from 0 to 1 that only some results have.
SHARES = {
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "field_f1": "F1 over fields",
    "accuracy_surest_half": "accuracy on the surest half",
    "calibration_error": "calibration error",
}
CONTROLS_FOLDER = "controls"  # in a model's folder, with one evaluation for each


class DamagedFileError(CycleCoTError):
    """It is not of a newer release, so it may be made again."""


def by_question(lines: Sequence[Line]) -> list[list[Line]]:
    """The lines of each question: one for each seed. A line without a seed is a question of its own."""
    groups = defaultdict(list)
    for row, line in enumerate(lines):
        groups[row if line.get("seed") is None else line["id"]].append(line)
    return list(groups.values())


def by_seed(lines: Sequence[Line]) -> dict[Any, list[Line]]:
    groups = defaultdict(list)
    for line in lines:
        groups[line.get("seed")].append(line)
    return groups


def share_correct(lines: Sequence[Line]) -> Fraction:
    return Fraction(sum(line["correct"] for line in lines), len(lines))


def tally(lines: Sequence[Line]) -> dict[str, Any]:
    """The figures of scored lines. One that the lines do not record is None."""
    questions = by_question(lines)
    accuracy = float(mean(map(share_correct, questions)))
    low, high = accuracy_interval(accuracy, len(questions))
    cut_off, tokens, seconds = ([line.get(name) for line in lines] for name in ("cut_off", "tokens", "seconds"))
    figures: dict[str, Any] = {
        "accuracy": accuracy,
        "n": len(questions),
        "ci_low": low,
        "ci_high": high,
        "answers": len(lines),
        "no_answer": sum(line["prediction"] is None for line in lines),
        "cut_off": None if set(cut_off) == {None} else cut_off.count(True),
        "tokens_per_answer": _mean(tokens),
        "seconds_per_answer": _mean(seconds),
        "kind": ", ".join(sorted({line["kind"] for line in lines})),
    }
    if figures["kind"] in WITH_LABELS:
        figures |= of_labels(lines)
    if figures["kind"] == "json":
        figures |= of_fields(lines)
    figures |= of_confidences(lines)
    seeds = {seed: its for seed, its in by_seed(lines).items() if seed is not None}
    if len(seeds) > 1:
        accuracies = {str(seed): float(share_correct(seeds[seed])) for seed in sorted(seeds)}
        figures |= {"accuracy_std": stdev(accuracies.values()), "accuracy_by_seed": accuracies}
    return figures


def read_results(path: Path) -> dict[str, Any]:
    """Read results.json, or another file that carries our `format_version`."""
    try:
        results = json.loads(path.read_bytes())
        newer = results["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(f"{path} is damaged, or CycleCoT did not write it. Use another folder.") from None
    if newer:
        raise CycleCoTError(
            f"{path} has format_version {results['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade cyclecot."
        )
    return results


def summary(results: dict[str, Any]) -> str:
    """The main figures in one line."""
    accuracy, low, high = (100 * results[name] for name in ("accuracy", "ci_low", "ci_high"))
    text = f"accuracy {accuracy:.1f} % (95 % interval {low:.1f} to {high:.1f}, n = {results['n']:,})"
    if left_out := results.get("trained_rows_left_out"):
        text += f" without {left_out:,} rows seen in training"
    text += "".join(f", {title} {100 * results[name]:.1f} %" for name, title in SHARES.items() if name in results)
    if "metric" in results:
        text += f", {results['metric']} {results['score']:.4g}"
    if seeds := results.get("accuracy_by_seed"):
        text += f", standard deviation {100 * results['accuracy_std']:.1f} over {len(seeds)} seeds"
    text += f"; of {results.get('answers', results['n']):,} answers, {results['no_answer']:,} not found"
    return text if results.get("cut_off") is None else f"{text} and {results['cut_off']:,} cut off"


def _mean(values: list[Any]) -> float | None:
    return None if None in values else fmean(values)
