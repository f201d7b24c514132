"""A study's tables: as text for a reader, and as numbers for a spreadsheet."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ..evaluation.intervals import shown_difference
from .cells import Cell, Cells, title_of
from .grid import Grid, validation_lm
from .runs import OF_MACHINE, publishable
from .study_file import MEASURES

MOST_CUT_OFF = 0.05
IN_DOMAIN = "the in-domain model"
SYMBOLS = "T is the assistant's states, H the base's at the slots, F the forward projector and G the reverse one."


@dataclass
class Table:
    title: str
    rows: list[dict[str, str]] = field(default_factory=list)  # a column that no row fills is left out
    notes: list[str] = field(default_factory=list)
    numbers: list[dict[str, Any]] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) for row in self.rows)]


def tables_of(grid: Grid, cells: Cells) -> dict[str, list[Table]]:
    """By their kind, which names a CSV file."""
    by_test = cells.by_test()
    return {
        "overview": [overview(cells)] if len(by_test) > 1 else [],
        "accuracy": [accuracy(cells, test, rows) for test, rows in by_test.items()],
        "alignment": [table for test, rows in by_test.items() if (table := alignment(cells, test, rows)).rows],
        "search": [table for table in [search(grid)] if table.rows],
    }


def provenance(cells: Cells) -> list[str]:
    """What the stored scores say they were made with, whatever the study's title claims."""
    models, notes = [score["model"] for cell in cells for score in cell.scores], []
    for role in ("base", "assistant"):
        kinds = {
            f"{model[name]} at {(model[f'{role}_revision'] or model[f'{role}_fingerprint'])[:8]}, "
            f"in {model.get(f'{role}_dtype', model['dtype'])}"
            for model in models
            if (name := f"{role}_model") in model
        }
        differ = " The runs differ in this." if len(kinds) > 1 else ""
        notes += [f"The {role}: {'; '.join(sorted(kinds))}.{differ}"] if kinds else []
    flags = {name: value for name, value in cells.study.overrides.items() if name not in OF_MACHINE}
    given = ", ".join(f"{name} {value}" for name, value in publishable(flags).items())
    return [" ".join([*notes, *([f"Flags that beat the file: {given}."] if given else [])])]


def shown_accuracy(cell: Cell) -> str:
    if not cell.scores:
        return "failed" if cell.error else "not run"
    spread = "" if cell.deviation is None else f" ± {100 * cell.deviation:.1f}"
    return f"{100 * cell.mean('accuracy'):.1f}{spread}"


def overview(cells: Cells) -> Table:
    table = Table("Accuracy in %")
    columns = [(training.dataset, test) for training in cells.study.trainings for test in training.tests]
    for arm in cells.study.arms:
        row, own = {"Method": arm}, [cell for column in columns if (cell := cells.get(arm, *column))]
        for cell in own:
            title = title_of(cell.test) + ("" if cell.dataset == cell.test else f" from {title_of(cell.dataset)}")
            row[title] = shown_accuracy(cell) + ("" if cell.paper is None else f" (paper: {cell.paper:.2f})")
            if 0 < len(cell.scores) < cell.seeds:
                row[title] += f" ({len(cell.scores)} of {cell.seeds} seeds)"
        if all(len(cell.scores) == cell.seeds for cell in own) and len({cell.test for cell in own}) == len(own):
            papers = [cell.paper for cell in own if cell.paper is not None]
            row["Mean"] = f"{100 * fmean(cell.mean('accuracy') for cell in own):.1f}"
            row["Mean"] += f" (paper: {fmean(papers):.2f})" if len(papers) == len(own) else ""
        table.rows.append(row)
    return table


def accuracy(cells: Cells, test: str, rows: list[Cell]) -> Table:
    sizes = {score["n"] for cell in rows for score in cell.scores}
    amount = f", {min(sizes):,} {cells.study.split} rows" if len(sizes) == 1 else ""
    table = Table(f"{title_of(test)}{amount}")
    if families := next(filter(None, (cell.families for cell in rows)), None):
        table.notes.append(f"These questions vary {len(set(families))} stories, so intervals resample whole stories.")
    for cell in rows:
        label = cells.label(cell)
        others = {name: cells.get(name, cell.dataset, test) for name in cells.study.baselines}
        at_home = (one for one in rows if one.in_domain and (one.arm, one.thoughts) == (cell.arm, cell.thoughts))
        changes = {name: cell.against(other) for name, other in (others | {IN_DOMAIN: next(at_home, None)}).items()}
        own = None if cell.arm.name in others else cells.get(cell.arm.name, cell.dataset, test)
        changes["its own thoughts"] = cell.against(own)
        finished, lm = len(cell.scores), cell.validation_lm
        seeds = str(finished) if finished == cell.seeds else f"{finished} of {cell.seeds}"
        metric = cell.scores[0].get("metric") if finished else None
        has_fields = finished and all("field_f1" in score for score in cell.scores)
        table.rows.append(
            {
                "Method": label,
                "Accuracy, %": shown_accuracy(cell),
                "The paper's, %": "" if cell.paper is None else f"{cell.paper:.2f}",
                "Seeds": seeds if cell.is_trained else "",
                **{f"Against {name}": shown_difference(*change) if change else "" for name, change in changes.items()},
                "F1 over fields, %": f"{100 * cell.mean('field_f1'):.1f}" if has_fields else "",
                **({metric: f"{cell.mean('score'):.4g}"} if metric else {}),
                "Validation lm": "" if lm is None else f"{lm:.4f}",
                "Tokens": f"{cell.mean('tokens_per_answer'):.0f}" if finished else "",
                "Cut off, %": f"{100 * cell.cut_off:.1f}" if finished else "",
            }
        )
        if cell.error and cell.thoughts == "own":
            table.notes.append(f"{label} failed: {cell.error}")
        if not finished:
            continue
        table.numbers.append(_numbers(cell, changes))
        if cell.cut_off >= MOST_CUT_OFF:
            limit = cell.scores[0]["generation"]["max_new_tokens"]
            table.notes.append(f"{label}: {100 * cell.cut_off:.0f} % of the answers were cut off at {limit:,} tokens.")
        if seen := max(score["also_in_training"] for score in cell.scores):
            table.notes.append(f"{label}: {seen:,} of these questions were among its training or validation rows.")
    return table


def _numbers(cell: Cell, changes: dict[str, tuple[float, float, float] | None]) -> dict[str, Any]:
    numbers = {
        "method": cell.arm.name,
        "thoughts": cell.thoughts,
        "trained_on": title_of(cell.dataset) if cell.is_trained else None,
        "scored_on": title_of(cell.test),
        "seeds": len(cell.scores),
        "n": cell.scores[0]["n"],
        "accuracy": cell.mean("accuracy"),
        "accuracy_std": cell.deviation,
        **dict(zip(("ci_low", "ci_high"), cell.interval, strict=True)),
        "accuracy_in_paper": cell.paper and cell.paper / 100,
        "validation_lm": cell.validation_lm,
        "cut_off_share": cell.cut_off,
        **{name: cell.mean(name) for name in ("tokens_per_answer", "seconds_per_answer")},
    }
    for name, change in changes.items():
        numbers |= {
            f"{part} against {name}": x
            for part, x in zip(("difference", "ci_low", "ci_high"), change or (), strict=False)
        }
    return numbers


def alignment(cells: Cells, test: str, rows: list[Cell]) -> Table:
    table = Table(f"Alignment on {title_of(test)}", notes=[SYMBOLS])
    titles = dict(zip(MEASURES, ("Distance", "Mean squared error", "Cosine"), strict=True))
    relative: list[str] = []
    for cell in (one for one in rows if one.alignments):
        baselines = (cells.get(name, cell.dataset, test) for name in cells.study.baselines)
        baseline = next((one for one in baselines if one and one.alignments), cell)
        for pair in cell.alignments[0]["pairs"]:
            row = {"Method": cells.label(cell), "Between": pair}
            numbers: dict[str, Any] = {"method": row["Method"], "scored_on": title_of(test), "between": pair}
            for measure, title in titles.items():
                ours, theirs = (fmean(one["pairs"][pair][measure] for one in c.alignments) for c in (cell, baseline))
                remarks = [f"{100 * (ours - theirs) / abs(theirs):+.1f} %"] if baseline is not cell and theirs else []
                remarks += [f"paper: {cell.arm.paper[measure]:+.1f} %"] if measure in cell.arm.paper else []
                row[title], numbers[measure] = f"{ours:.3g}" + (f" ({'; '.join(remarks)})" if remarks else ""), ours
            table.rows.append(row)
            table.numbers.append(numbers)
        if baseline is not cell:
            questions = cell.alignments[0]["questions"]
            relative.append(f"Changes are relative to {baseline.name}. Means over {questions} questions.")
    table.notes += dict.fromkeys(relative)
    return table


def search(grid: Grid) -> Table:
    table = Table("The search: lm on the validation rows", notes=["A star marks the values that were chosen."])
    for training in grid.study.trainings:
        for arm in grid.study.arms.values():
            trials, choice = grid.trials(arm, training) if arm.leader == arm.name else [], grid.choice(arm, training)
            row = {"Method": arm.name, "Trained on": title_of(training.dataset) if grid.study.trainings[1:] else ""}
            for trial in trials:
                record, values = grid.outcome(trial), trial.trial or {}
                lm, is_chosen = validation_lm(record), values == choice
                unfinished = "diverged" if "diverged" in record else "failed" if "error" in record else "not run"
                shown = unfinished if lm is None else f"{lm:.4f}{' *' if is_chosen else ''}"
                row[", ".join(f"{name} {value}" for name, value in values.items())] = shown
                named = {"method": arm.name, "trained_on": title_of(training.dataset)}
                table.numbers.append(named | values | {"validation_lm": lm, "chosen": is_chosen})
            table.rows += [row] if trials else []
    return table
