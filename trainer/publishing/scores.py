"""A run's results for a card's text and its `model-index`. A sample never passes for the whole set."""

from dataclasses import dataclass
from typing import Any

from huggingface_hub import EvalResult

from ..data import BENCHMARKS, Task
from ..evaluation.intervals import shown_difference
from ..evaluation.results import CONTROLS
from ..system.names import short_name
from . import markdown

Results = dict[str, Any]


@dataclass(frozen=True)
class ScoredRows:
    title: str
    amount: str  # such as "a sample of 64 of the 1,319 test rows"
    is_sample: bool
    hub_id: str | None
    hub_config: str | None
    hub_split: str  # a split's name on the Hub only where exactly its rows were scored


def scored_rows(task: Task | None, results: Results) -> ScoredRows:
    """What was scored, by the results' own account: with --eval_dataset, that is not the task that was trained."""
    n, data = results["n"], results.get("data") or {}
    name, split = data.get("task", task.name if task else ""), data.get("split", "test")
    benchmark = BENCHMARKS.get(name)
    if benchmark and data.get("source", "data_dir") not in ("data_dir", benchmark.task.hub_id):
        benchmark = None  # a user's file that is named like a benchmark
    task = benchmark.task if benchmark else task if task and task.name == name else None

    published = benchmark.sizes.get(split) if benchmark else None
    is_sample = n < published if published else n == data.get("max_samples")
    if is_sample:
        amount = f"a sample of {n:,} of the {published:,}" if published else f"a sample of {n:,}"
    else:
        amount = f"all {n:,}" if n == published else f"{n:,}"
    hub_splits = benchmark.hub_splits.get(split) if benchmark and n == published else None
    return ScoredRows(
        title=markdown.one_line(short_name(task.title if task else name or "the author's data")),
        amount=f"{amount} {split} rows",
        is_sample=is_sample,
        hub_id=task.hub_id if task else None,
        hub_config=task.hub_config if task else None,
        hub_split="+".join(hub_splits) if hub_splits else f"{'sample' if is_sample else 'held_out'}_{n}",
    )


def describe(
    task: Task | None, results: Results, baseline: Results | None, controls: dict[str, Results]
) -> dict[str, Any]:
    """The values of the template's Results section."""
    rows = scored_rows(task, results)
    models, decoding = {"This model": results}, _decoding(results.get("generation") or {})
    if baseline:
        own = _decoding(baseline.get("generation") or {})
        models["The base alone" + ("" if own in ("", decoding) else f", with {own}")] = baseline
    return {
        "rows": markdown.inline(f"{rows.amount} of {rows.title}"),
        "is_sample": rows.is_sample,
        "decoding": decoding,
        "table": [_cells(name, scores) for name, scores in models.items()],
        "controls": [
            [
                *_cells(CONTROLS[name].capitalize(), scores)[:2],
                shown_difference(*scores["change"]),
                str(scores["cut_off"]),
            ]
            for name, scores in controls.items()
        ],
        "others": [
            [markdown.inline(title), *(_shown(scores, name) for scores in models.values())]
            for name, title in (("macro_f1", "Macro F1"), ("score", results.get("metric")))
            if name in results
        ],
        "by_label": [
            [markdown.inline(label), *(f"{100 * row[name]:.1f}" for name in ("precision", "recall", "f1")), row["n"]]
            for label, row in results.get("by_label", {}).items()
        ],
        "has_baseline": bool(baseline),
        "below_baseline": bool(baseline and results["accuracy"] < baseline["accuracy"]),
    }


def for_model_index(task: Task | None, results: Results) -> list[EvalResult]:
    """The Hub shows a metric's name and a dataset's name, so both carry the number of rows."""
    rows = scored_rows(task, results)
    accuracy = EvalResult(
        task_type="text-generation",
        dataset_type=rows.hub_id or "custom",
        dataset_name=f"{rows.title} ({rows.amount})",
        dataset_config=rows.hub_config,
        dataset_split=rows.hub_split,
        metric_type="accuracy",
        metric_name=f"Accuracy in % on {results['n']:,} rows",
        metric_value=round(100 * results["accuracy"], 2),
        metric_args={"rows": results["n"]} | {end: round(100 * results[end], 2) for end in ("ci_low", "ci_high")},
    )
    return [accuracy]


def _shown(results: Results, name: str) -> str:
    if name not in results:
        return "not measured"
    return f"{results[name]:.4g}" if name == "score" else f"{100 * results[name]:.1f} %"


def _cells(model: str, results: Results) -> list[str]:
    accuracy, low, high = (f"{100 * results[name]:.1f}" for name in ("accuracy", "ci_low", "ci_high"))
    counts = (
        "not counted" if results.get(name) is None else f"{results[name]:,}" for name in ("n", "no_answer", "cut_off")
    )
    return [model, f"{accuracy} %", f"{low} to {high} %", *counts]


def _decoding(generation: dict[str, Any]) -> str:
    parts = []
    if (temperature := generation.get("temperature")) is not None:
        parts.append(f"sampling at temperature {temperature:g}" if temperature else "greedy decoding")
    if noise := generation.get("thought_noise"):
        parts.append(f"noise of {noise:g} times their length on the thoughts")
    if generation.get("num_samples", 1) > 1:
        parts.append(f"a vote of {generation['num_samples']} samples")
    if len(seeds := generation.get("sampling_seeds") or []) > 1:
        parts.append(f"the mean of {len(seeds)} seeds (the counts add up over them)")
    if limit := generation.get("max_new_tokens"):
        parts.append(f"at most {limit:,} new tokens")
    return ", ".join(parts)
