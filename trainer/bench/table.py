"""A benchmark's cases as a Markdown table of ours against the baselines."""

from collections.abc import Iterator
from typing import Any

Cases = dict[str, dict[str, Any]]  # a case that ran out of memory is empty
Line = tuple[str, str, float | None, float | None, str]  # what, against, their figure, ours, the unit
SIDES = (  # of serving: each one's name and title, the side of ours that it is a baseline for, and what is compared
    ("mixed", "Ours, 8 tasks mixed", None, ""),
    ("one", "Ours, one task", "mixed", "tokens"),
    ("lora", "8 LoRA adapters in peft", "mixed", "tokens"),
    ("transformers", "`transformers serve`, one checkpoint", "mixed", "tokens"),
    ("constrained", "Ours, kept to the labels", None, ""),
    ("free", "Free decoding of as many tokens", "constrained", "answers"),
)


def table(cases: Cases) -> str:
    lines = ["| What | Baseline | Theirs | Ours | Ratio |", "|---|---|---:|---:|---:|"]
    for what, against, theirs, ours, unit in _lines(cases):
        ratio = ""
        if theirs and ours:
            ratio = f"{100 * ours / theirs:.0f} %" if unit == "GB" else f"{theirs / ours:.2f} × as fast"
        figures = (
            f"{value:.3g} {unit}" if value < 1000 else f"{value:.0f} {unit}" for value in (theirs, ours) if value
        )
        cells = [next(figures) if value else "not measured" for value in (theirs, ours)]
        lines.append(f"| {' | '.join([what, against, *cells, ratio])} |")
    blocks = lines if len(lines) > 2 else [], _shares(cases), _serving(cases), _remarks(cases)
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _serving(cases: Cases) -> Iterator[str]:
    sides = {name: side for case in cases.values() for name, side in case.get("sides", {}).items()}
    if not sides:
        return
    yield "| Serving | Tokens a second | Answers a second | First token, median | Memory | Ours is |"
    yield "|---|---:|---:|---:|---:|---:|"
    for name, title, ours, unit in SIDES:
        if side := sides.get(name):
            tokens, answers = (side[what] / side["seconds"] for what in ("tokens", "answers"))
            ratio = ours in sides and (sides[ours][unit] / sides[ours]["seconds"]) / (side[unit] / side["seconds"])
            cells = f"{tokens:.1f} | {answers:.2f} | {side['first_token']:.3g} s | {side['resident_gb']:.2f} GB"
            yield f"| {title} | {cells} | {f'{ratio:.2f} × as fast' if ratio else ''} |"


def _shares(cases: Cases) -> Iterator[str]:
    """Of the time that the necessary matrix products alone would take."""
    rows = [
        f"| {name}{title} | {case[f'{part}seconds']:.3g} s | {case[f'{part}limit']:.3g} s | "
        f"{100 * case[f'{part}limit'] / case[f'{part}seconds']:.0f} % |"
        for name, case in cases.items()
        for part, title in (("", ""), ("later_", ", a later epoch"))
        if f"{part}limit" in case and not (part and case["later_seconds"] == case["seconds"])
    ]
    yield from (
        ["| Case | Time | The device's limit | Share of the limit |", "|---|---:|---:|---:|", *rows] if rows else []
    )


def _fastest(cases: Cases, engine: str) -> tuple[int | None, dict[str, Any]]:
    sizes = {int(name.split()[-1]): case for name, case in cases.items() if name.startswith(engine) and case}
    best = min(sizes, key=lambda size: sizes[size]["seconds"], default=None)
    return best, sizes[best] if best else {}


def _lines(cases: Cases) -> Iterator[Line]:
    if "plain training" in cases:
        plain, cached, uncached = (cases[f"{name} training"] for name in ("plain", "cached", "uncached"))
        step = plain.get("seconds")
        yield "Training, first epoch", "the plain step", step, cached.get("seconds"), "s"
        for against, theirs in (
            ("the plain step", step),
            ("PEFT prompt tuning", cases["prompt tuning"].get("seconds")),
        ):
            yield "Later epochs, all prefixes cached", against, theirs, cached.get("later_seconds"), "s"
            yield "Later epochs, none cached", against, theirs, uncached.get("later_seconds"), "s"
        yield "Peak memory, caches aside", "the plain step", plain.get("peak_gb"), uncached.get("peak_gb"), "GB"
    if "generate 1" in cases:
        (size, batched), (our_size, ours) = _fastest(cases, "generate"), _fastest(cases, "engine")
        what = f"Evaluation, at batch {our_size}"
        yield what, "one at a time", cases["generate 1"].get("seconds"), ours.get("seconds"), "s"
        yield what, f"`generate` at its best batch, {size}", batched.get("seconds"), ours.get("seconds"), "s"
    for name, what in (("answer", "One answer"), ("draft", "One token, with speculative decoding")):
        if name in cases:
            yield what, "the bare base", cases[name].get("bare_seconds"), cases[name].get("seconds"), "s"


def _remarks(cases: Cases) -> Iterator[str]:
    """Whether the fast paths gave the same results, and what the table cannot show."""
    if (plain := cases.get("plain training")) and (ours := cases["cached training"]):
        yield f"- The first step's loss: {plain['first_loss']:.6f} plain, {ours['first_loss']:.6f} ours."
    if (plain := cases.get("generate 1")) and (ours := _fastest(cases, "engine")[1]):
        same = sum(a == b for a, b in zip(plain["texts"], ours["texts"], strict=True))
        yield f"- {same} of {len(ours['texts'])} texts equal those made one at a time ({plain['tokens']:,} tokens)."
    if answer := cases.get("answer"):
        first, bare = answer["first_seconds"], answer["bare_first_seconds"]
        share = 100 * (first - bare) / answer["bare_seconds"]
        yield f"- The first token takes {first:.3g} s against {bare:.3g} s, which adds {share:.1f} % to the answer."
    if draft := cases.get("draft"):
        yield f"- {draft['same']} of {draft['answers']} answers are the same with and without speculative decoding."
    if tasks := cases.get("serving tasks"):
        further, size = 1000 * tasks["further_gb"], 1000 * tasks["checkpoint_gb"]
        yield f"- Each further task takes {further:.1f} MB, or {further / size:.2f} × its checkpoint of {size:.1f} MB."
    if labels := cases.get("serving labels"):
        side = labels["sides"]["constrained"]
        yield f"- One of the {labels['labels']} labels took {side['tokens'] / side['answers']:.1f} tokens on average."
    if failed := [name for name, case in cases.items() if not case]:
        yield f"- Memory ran out in: {', '.join(failed)}."
