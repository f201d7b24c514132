"""Which method to use: chosen on the validation rows, and reported on the test rows."""

from statistics import fmean
from typing import Any

from ..evaluation.intervals import mean_interval
from .cells import Cell, Cells, title_of
from .estimate import duration
from .tables import MOST_CUT_OFF, Table, shown_accuracy


def _metric(cell: Cell) -> str | None:
    """The name of the user's measure, which then takes the accuracy's place."""
    return next((score["metric"] for score in (*cell.scores, *cell.validations) if "metric" in score), None)


def _on_validation(cell: Cell) -> float:
    return fmean(score.get("score", score["accuracy"]) for score in cell.validations)


def _values(cell: Cell) -> list[float]:
    """The metric for each test answer, as its mean over the seeds."""
    return [fmean(map(float, same)) for same in zip(*(score["scores"].split() for score in cell.scores), strict=True)]


def _is_corpus(cell: Cell) -> bool:
    """A corpus measure has no value for each row, and so no interval."""
    return any(score.get("score_is_corpus") for score in cell.scores)


def _on_test(cell: Cell) -> tuple[float, ...]:
    if _is_corpus(cell):
        return (cell.mean("score"),)
    return mean_interval(_values(cell)) if _metric(cell) else (cell.mean("accuracy"), *cell.interval)


def _against(cell: Cell, other: Cell) -> tuple[float, float, float] | None:
    if _is_corpus(cell):
        return None
    if not (change := cell.against(other)) or not _metric(cell):
        return change
    return mean_interval([ours - theirs for ours, theirs in zip(_values(cell), _values(other), strict=True)])


def _shown(cell: Cell, value: float, sign: str = "") -> str:
    return f"{value:{sign}.3g}" if _metric(cell) else f"{100 * value:{sign}.1f}"


def _is_finished(cells: Cells) -> bool:
    return all(len(cell.scores) == len(cell.validations) == cell.seeds for cell in cells if cell.thoughts == "own")


def ranked(cells: Cells) -> list[Cell]:
    """The best first. Nothing until all have finished, or if all score zero. A tie goes to the earlier in the file."""
    own = [cell for cell in cells if cell.thoughts == "own"]
    if not _is_finished(cells) or not any(map(_on_validation, own)):
        return []
    return sorted(own, key=lambda cell: -_on_validation(cell))


def _mean(records: list[dict[str, Any]], name: str) -> float | None:
    values = [record[name] for record in records if record.get(name) is not None]
    return fmean(values) if values else None


def advice(cells: Cells) -> Table:
    order, rows = ranked(cells), list(cells)
    done = next((cell for cell in rows if cell.scores and cell.validations), None)
    sizes = f", {done.validations[0]['n']:,} validation and {done.scores[0]['n']:,} test rows" if done else ""
    table, unit = Table(title_of(rows[0].test) + sizes), (done and _metric(done)) or "%"
    for cell in rows:
        row = {
            "Method": cell.name,
            f"Validation, {unit}": _shown(cell, _on_validation(cell)) if cell.validations else "",
        }
        row[f"Test, {unit}"] = (
            _shown(cell, _on_test(cell)[0]) if cell.scores and _metric(cell) else shown_accuracy(cell)
        )
        if cell.scores:
            change = _against(cell, order[0]) if order else None
            f1, seconds = _mean(cell.scores, "macro_f1"), _mean(cell.records, "training_seconds")
            size = _mean(cell.records, "checkpoint_bytes")
            row |= {
                "Its interval": " to ".join(_shown(cell, end) for end in _on_test(cell)[1:]),
                "Against the chosen": "{} ({} to {})".format(*(_shown(cell, x, "+") for x in change)) if change else "",
                "Macro F1, %": "" if f1 is None else f"{100 * f1:.1f}",
                "Training": "" if seconds is None else duration(seconds),
                "One answer, s": f"{cell.mean('seconds_per_answer'):.2g}",
                "Weights, MB": "" if size is None else f"{size / 1e6:.2f}",
            }
            if cell.cut_off >= MOST_CUT_OFF:
                table.notes.append(f"{cell.name}: {100 * cell.cut_off:.0f} % of the answers were cut off.")
        table.rows.append(row)
        table.notes += [f"{cell.name} failed: {cell.error}"] if cell.error else []
    if order:
        table.notes.append(_sentence(order))
    elif _is_finished(cells):
        table.notes.append("No method is chosen: all score zero on the validation rows. Train longer, or see --metric.")
    else:
        table.notes.append("No method is chosen until all have finished.")
    return table


def _sentence(order: list[Cell]) -> str:
    best, *others = order
    tied = [other.name for other in others if _on_validation(other) == _on_validation(best)]
    text = (
        f"Use {best.name if best.is_trained else f'the base as it is ({best.name})'}: it did best on the validation "
        f"rows{', level with ' + ' and '.join(tied) if tied else ''}, and scores {_shown(best, _on_test(best)[0])}"
        f"{'' if _metric(best) else ' %'} on the test rows."
    )
    changes = {other.name: change for other in others if (change := _against(best, other))}
    if level := [name for name, (_, low, high) in changes.items() if low <= 0 <= high]:
        text += f" The test rows cannot tell it from {' or '.join(level)}, so the costs may decide."
    if better := [name for name, (_, _, high) in changes.items() if high < 0]:
        text += f" There it is behind {' and '.join(better)}, so validate on more rows before you decide."
    return text
