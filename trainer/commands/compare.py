"""Compare two result folders: B minus A with a paired interval and test, and the questions that changed."""

import json
import logging
import textwrap
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ..evaluation.comparison import compare_predictions
from ..evaluation.predictions import read_predictions
from ..evaluation.results import RESULTS_FILE, SHARES, read_results
from ..system.flags import FlagParser

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    parser = FlagParser("compare", __doc__)
    parser.add_argument("a", type=Path, help="The baseline: a folder that `eval` or `train` wrote.")
    parser.add_argument("b", type=Path, help="The folder to compare with it.")
    parser.add_argument("--json", action="store_true", help="Print JSON instead of text.")
    flags = parser.parse(argv)

    a, b = _results(flags.a), _results(flags.b)
    comparison = compare_predictions(read_predictions(flags.a), read_predictions(flags.b))
    for name, value in _settings(a).items():
        if name != "batch_size" and (other := _settings(b).get(name, value)) != value:
            logger.warning("The runs differ in %s: %s in A, %s in B.", name, value, other)
    # Earlier releases stored a corpus measure's mean over rows, which is another figure.
    if "metric" in a and all(a.get(name, False) == b.get(name, False) for name in ("metric", "score_is_corpus")):
        comparison |= {"metric": a["metric"], "score_a": a["score"], "score_b": b["score"]}
    comparison |= {name: {"a": a[name], "b": b[name]} for name in SHARES if name in a and name in b}
    print(json.dumps(comparison, indent=2) if flags.json else _report(comparison, flags.a, flags.b))


def _results(path: Path) -> dict[str, Any]:
    if path.is_dir() and not (path / RESULTS_FILE).is_file():
        raise CycleCoTError(f"{path} has no {RESULTS_FILE}. Run or finish `cyclecot eval` there first.")
    return read_results(path / RESULTS_FILE) if path.is_dir() else {}  # a predictions file stands alone


def _settings(results: dict[str, Any]) -> dict[str, Any]:
    template = {"chat_template_kwargs": results.get("model", {}).get("chat_template_kwargs")}
    constraint = {"constraint": (results.get("constraint") or {}).get("kind")}
    return results.get("generation", {}) | template | constraint if results else {}


def _report(comparison: dict[str, Any], a: Path, b: Path) -> str:
    difference, low, high = (100 * comparison[name] for name in ("difference", "ci_low", "ci_high"))
    lines = [
        f"A  {100 * comparison['accuracy_a']:5.1f} %  {a}",
        f"B  {100 * comparison['accuracy_b']:5.1f} %  {b}",
        f"B - A: {difference:+.1f} points (95 % interval {low:+.1f} to {high:+.1f}), p = {comparison['p_value']:.3g}",
        f"Of {comparison['n']:,} questions, B gained {comparison['gained']:,} and lost {comparison['lost']:,}.",
    ]
    if "metric" in comparison:
        lines.append("{metric}, over each run's own rows: {score_a:.4g} in A, {score_b:.4g} in B.".format(**comparison))
    shares = {title: comparison[name] for name, title in SHARES.items() if name in comparison}
    lines += [f"{title}: {100 * both['a']:.1f} % in A, {100 * both['b']:.1f} % in B." for title, both in shares.items()]
    if comparison["only_in_a"] or comparison["only_in_b"]:
        lines.append(f"Left out: {comparison['only_in_a']:,} only in A, {comparison['only_in_b']:,} only in B.")
    for change in comparison["changed"]:
        word = "gained" if change["b"]["correct"] > change["a"]["correct"] else "lost"
        said_a, said_b = (" | ".join(text or "no answer" for text in change[side]["predictions"]) for side in "ab")
        lines += [
            f"\n{word} {change['id']}: {textwrap.shorten(change['question'] or '', 200)}".rstrip(),
            f"  gold: {change['answer']}   A: {said_a}   B: {said_b}",
        ]
    return "\n".join(lines)
