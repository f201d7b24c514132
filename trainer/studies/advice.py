"""Which method to use: chosen on the validation rows, and reported on the test rows."""

from statistics import fmean
from typing import Any

from ..evaluation.intervals import shown_difference
from .cells import Cell, Cells, title_of
from .estimate import duration
from .tables import MOST_CUT_OFF, Table, shown_accuracy


def _on_validation(cell: Cell) -> float:
    return fmean(score["accuracy"] for score in cell.validations)


def ranked(cells: Cells) -> list[Cell]:
    """The best first, or nothing until all have finished. A tie goes to the earlier in the file."""
    own = [cell for cell in cells if cell.thoughts == "own"]
    is_finished = all(len(cell.scores) == len(cell.validations) == cell.seeds for cell in own)
    return sorted(own, key=lambda cell: -_on_validation(cell)) if is_finished else []


def _mean(records: list[dict[str, Any]], name: str) -> float | None:
    values = [record[name] for record in records if record.get(name) is not None]
    return fmean(values) if values else None


def advice(cells: Cells) -> Table:
    order, rows = ranked(cells), list(cells)
    done = next((cell for cell in rows if cell.scores and cell.validations), None)
    sizes = f", {done.validations[0]['n']:,} validation and {done.scores[0]['n']:,} test rows" if done else ""
    table = Table(title_of(rows[0].test) + sizes)
    for cell in rows:
        row = {"Method": cell.name, "Validation, %": f"{100 * _on_validation(cell):.1f}" if cell.validations else ""}
        row["Test, %"] = shown_accuracy(cell)
        if cell.scores:
            change = cell.against(order[0]) if order else None
            f1, seconds = _mean(cell.scores, "macro_f1"), _mean(cell.records, "training_seconds")
            size = _mean(cell.records, "checkpoint_bytes")
            row |= {
                "Its interval": "{:.1f} to {:.1f}".format(*(100 * end for end in cell.interval)),
                "Against the chosen": shown_difference(*change) if change else "",
                "Macro F1, %": "" if f1 is None else f"{100 * f1:.1f}",
                "Training": "" if seconds is None else duration(seconds),
                "One answer, s": f"{cell.mean('seconds_per_answer'):.2g}",
                "Weights, MB": "" if size is None else f"{size / 1e6:.2f}",
            }
            if cell.cut_off >= MOST_CUT_OFF:
                table.notes.append(f"{cell.name}: {100 * cell.cut_off:.0f} % of the answers were cut off.")
        table.rows.append(row)
        table.notes += [f"{cell.name} failed: {cell.error}"] if cell.error else []
    table.notes.append(_sentence(order) if order else "No method is chosen until all have finished.")
    return table


def _sentence(order: list[Cell]) -> str:
    best, *others = order
    text = (
        f"Use {best.name if best.is_trained else f'the base as it is ({best.name})'}: it did best on the validation "
        f"rows, and scores {100 * best.mean('accuracy'):.1f} % on the test rows."
    )
    changes = {other.name: change for other in others if (change := best.against(other))}
    if level := [name for name, (_, low, high) in changes.items() if low <= 0 <= high]:
        text += f" The test rows cannot tell it from {' or '.join(level)}, so the costs may decide."
    if better := [name for name, (_, _, high) in changes.items() if high < 0]:
        text += f" There it is behind {' and '.join(better)}, so validate on more rows before you decide."
    return text
