"""A run's results for a card's text and its `model-index`. A sample never passes for the whole set."""

from huggingface_hub import EvalResult

from ..data import BENCHMARKS, Task
from ..evaluation.intervals import shown_difference
from ..evaluation.results import CONTROLS, SHARES
from . import markdown
from .allowed import OWN_TITLE, SHIPPED, Fields

KEPT_TO = {"choice": "the options", "yes_no": "yes or no", "json": "a JSON schema"}


def _scored_rows(results: Fields) -> tuple[Task | None, str, str]:
    """By the results' own account, since with --eval_dataset that is not the task that was trained.

    Returns the task, words such as "a sample of 64 of the 1,319 test rows", and a name for those rows. That is a
    split's name on the Hub only where exactly its rows were scored.
    """
    n, data = results["n"], results["data"]
    benchmark, split = BENCHMARKS.get(data["task"]), data.get("split", "test")
    task = benchmark.task if benchmark else SHIPPED.get(data["task"])
    published = benchmark.sizes.get(split) if benchmark else None
    if benchmark and n == published:
        return task, f"all {n:,} {split} rows", "+".join(benchmark.hub_splits.get(split, [f"held_out_{n}"]))
    if published and n < published:
        return task, f"a sample of {n:,} of the {published:,} {split} rows", f"sample_{n}"
    if n == data.get("max_samples"):
        return task, f"a sample of {n:,} {split} rows", f"sample_{n}"
    return task, f"{n:,} {split} rows", f"held_out_{n}"


def describe(results: Fields, baseline: Fields | None, controls: dict[str, Fields]) -> Fields:
    """The values of the template's Results section."""
    task, amount, rows = _scored_rows(results)
    models, decoding = {"This model": results}, _decoding(results)
    if baseline:
        own = _decoding(baseline)
        models["The base alone" + ("" if own in ("", decoding) else f", with {own}")] = baseline
    titles = {name: title[0].upper() + title[1:] for name, title in SHARES.items()} | {
        "score": results.get("metric", "")
    }
    return {
        "rows": markdown.inline(f"{amount} of {task.title if task else OWN_TITLE}"),
        "is_sample": rows.startswith("sample"),
        "decoding": decoding,
        "left_out": results.get("trained_rows_left_out"),
        "table": [_cells(name, scores) for name, scores in models.items()],
        "controls": [
            [*_cells(CONTROLS[name].capitalize(), one)[:2], shown_difference(*one["change"]), one["cut_off"]]
            for name, one in controls.items()
        ],
        "others": [
            [markdown.inline(title), *(_shown(scores, name) for scores in models.values())]
            for name, title in titles.items()
            if name in results
        ],
        "by_label": [
            [markdown.inline(label), *(f"{100 * row[name]:.1f}" for name in ("precision", "recall", "f1")), row["n"]]
            for label, row in results.get("by_label", {}).items()
        ],
        "has_baseline": bool(baseline),
        "below_baseline": bool(baseline and results["accuracy"] < baseline["accuracy"]),
    }


def for_model_index(results: Fields) -> list[EvalResult]:
    """The Hub shows a metric's name and a dataset's name, so both carry the number of rows."""
    task, amount, rows = _scored_rows(results)
    accuracy = EvalResult(
        task_type="text-generation",
        dataset_type=(task and task.hub_id) or "custom",
        dataset_name=f"{markdown.one_line(task.title) if task else OWN_TITLE} ({amount})",
        dataset_config=task.hub_config if task else None,
        dataset_split=rows,
        metric_type="accuracy",
        metric_name=f"Accuracy in % on {results['n']:,} rows",
        metric_value=round(100 * results["accuracy"], 2),
        metric_args={"rows": results["n"]} | {end: round(100 * results[end], 2) for end in ("ci_low", "ci_high")},
    )
    return [accuracy]


def _shown(results: Fields, name: str) -> str:
    if name not in results:
        return "not measured"
    return f"{results[name]:.4g}" if name == "score" else f"{100 * results[name]:.1f} %"


def _cells(model: str, results: Fields) -> list[str]:
    accuracy, low, high = (f"{100 * results[name]:.1f}" for name in ("accuracy", "ci_low", "ci_high"))
    counts = (
        "not counted" if results.get(name) is None else f"{results[name]:,}" for name in ("n", "no_answer", "cut_off")
    )
    return [model, f"{accuracy} %", f"{low} to {high} %", *counts]


def _decoding(results: Fields) -> str:
    parts, generation = [], results["generation"]
    if (temperature := generation.get("temperature")) is not None:
        parts.append(f"sampling at temperature {temperature:g}" if temperature else "greedy decoding")
    if constraint := results.get("constraint"):
        parts.append(f"answers kept to {KEPT_TO.get(constraint['kind'], 'the labels')}")
    if noise := generation.get("thought_noise"):
        parts.append(f"noise of {noise:g} times their length on the thoughts")
    if generation.get("num_samples", 1) > 1:
        parts.append(f"a vote of {generation['num_samples']} samples")
    if len(seeds := generation.get("sampling_seeds") or []) > 1:
        parts.append(f"the mean of {len(seeds)} seeds (the counts add up over them)")
    if limit := generation.get("max_new_tokens"):
        parts.append(f"at most {limit:,} new tokens")
    return ", ".join(parts)
