"""A study's plots."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..publishing.markdown import one_line
from ..system.storage import replacing
from .cells import Cell, Cells, title_of

STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
ACCURACY = "Accuracy in %, with its 95 % interval"
COST = "Seconds for an answer"


def write_plots(cells: Cells, folder: Path) -> dict[str, str]:
    """Returns each image's description, by its file's name."""
    written = {}
    with matplotlib.rc_context(STYLE):
        for name, description, figure in _plots(cells):
            with replacing(folder / f"{name}.png") as partial:
                figure.savefig(partial, format="png", dpi=110, metadata={"Software": None})
            written[f"{name}.png"] = description
    return written


def _plots(cells: Cells) -> Iterator[tuple[str, str, Figure]]:
    tests = {test: done for test, rows in cells.by_test().items() if (done := [cell for cell in rows if cell.scores])}
    if tests:
        yield "accuracy", "Each method's accuracy", _accuracies(cells, tests)
    sweeps: dict[tuple, list[Cell]] = {}
    for cell in (one for rows in tests.values() for one in rows if one.thoughts == "own"):
        if cell.arm.sweep and type(cell.arm.settings[cell.arm.sweep[1]]) in (int, float):
            sweeps.setdefault((*cell.arm.sweep, cell.dataset, cell.test), []).append(cell)
    for number, ((name, setting, _, test), rows) in enumerate(sweeps.items(), 1):
        title = one_line(f"{name} on {title_of(test)}")
        yield f"sweep-{number}", f"{title}: accuracy and cost by {setting}", _sweep(title, setting, rows)
    aligned = (rows for every in tests.values() if (rows := [cell for cell in every if cell.alignments]))
    for number, rows in enumerate(aligned, 1):
        yield f"spaces-{number}", f"The two models' spaces on {title_of(rows[0].test)}", _spaces(cells, rows)


def _with_interval(rows: list[Cell]) -> tuple[list[float], list[list[float]]]:
    means = [100 * cell.mean("accuracy") for cell in rows]
    ends = [[abs(100 * cell.interval[end] - mean) for cell, mean in zip(rows, means, strict=True)] for end in (0, 1)]
    return means, ends


def _accuracies(cells: Cells, tests: dict[str, list[Cell]]) -> Figure:
    heights = [len(rows) + 2 for rows in tests.values()]
    figure = Figure((8, 0.8 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(tests), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    marks = {}
    for panel, (test, rows) in zip(panels, tests.items(), strict=True):
        means, ends = _with_interval(rows)
        marks["mean"] = panel.errorbar(means, range(len(rows)), xerr=ends, fmt="o", capsize=2)
        for place, cell in enumerate(rows):
            if len(seeds := [100 * score["accuracy"] for score in cell.scores]) > 1:
                marks["one seed"] = panel.scatter(seeds, [place] * len(seeds), marker="|", color="black", zorder=3)
            if cell.paper is not None:
                marks["the paper's figure"] = panel.scatter([cell.paper], [place], marker="x", color="tab:red")
        panel.set_yticks(range(len(rows)), [one_line(cells.label(cell)) for cell in rows])
        panel.set(title=one_line(title_of(test)), ylim=(len(rows) - 0.4, -0.6))
        panel.grid(axis="x", alpha=0.3)
    panels[-1].set(xlabel=ACCURACY, xlim=(0, None))
    if len(marks) > 1:
        figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _sweep(title: str, setting: str, rows: list[Cell]) -> Figure:
    rows = sorted(rows, key=lambda cell: cell.arm.settings[setting])
    places, values = range(len(rows)), [f"{cell.arm.settings[setting]:g}" for cell in rows]
    (means, ends), costs = _with_interval(rows), [cell.mean("seconds_per_answer") for cell in rows]
    figure = Figure((11, 3.4), layout="constrained")
    figure.suptitle(title)
    by_value, both, by_cost = figure.subplots(1, 3)
    by_value.errorbar(places, means, yerr=ends, fmt="o-", capsize=2)
    both.bar(places, costs, color="lightgrey")
    both.set_ylabel(f"{COST} (bars)")
    right = both.twinx()
    right.plot(places, means, "o-")
    right.set(ylabel="Accuracy in % (line)", ylim=(0, 1.15 * max(means) or 1))
    for panel in (by_value, both):
        panel.set_xticks(places, values)
        panel.set_xlabel(setting)
    by_cost.errorbar(costs, means, yerr=ends, fmt="o", capsize=2, elinewidth=0.6)
    for value, point in zip(values, zip(costs, means, strict=True), strict=True):
        by_cost.annotate(value, point, xytext=(4, 3), textcoords="offset points")
    by_cost.set_xlabel(f"{COST},\nlabelled by {setting}")
    for panel in (by_value, by_cost):
        panel.set(ylabel=ACCURACY, ylim=(0, None))
    return figure


def _spaces(cells: Cells, rows: list[Cell]) -> Figure:
    figure = Figure((9, 0.4 + 3.2 * len(rows)), layout="constrained")
    figure.suptitle("One point for each thought, on each panel's own two principal components")
    for panels, cell in zip(figure.subplots(len(rows), 2, squeeze=False), rows, strict=True):
        for panel, (space, kinds) in zip(panels, cell.alignments[0]["points"].items(), strict=True):
            for marker, (name, (x, y)) in zip("ox+", kinds.items(), strict=False):
                panel.scatter(x, y, s=22, marker=marker, alpha=0.55, label=name)
            panel.set_title(one_line(f"{cells.label(cell)}: the {space}'s space"))
            panel.legend()
    return figure
