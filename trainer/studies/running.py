"""Doing a study's steps, and writing its report."""

import logging
import os
import shutil
import time
from pathlib import Path

from ..evaluation.results import RESULTS_FILE
from ..runs.stages import data_of_run
from ..system.storage import write_text
from ..training.guards import DivergedError
from .advice import advice, ranked
from .cells import Cells
from .estimate import duration
from .folders import copy_best
from .formats import to_csv, to_latex, to_markdown
from .grid import Grid, Step
from .isolation import in_own_process
from .plan import Plan
from .plots import write_plots
from .tables import provenance, tables_of

logger = logging.getLogger(__name__)


def run_steps(plan: Plan) -> list[str]:
    """Do each step that is not done, and continue past those that fail. Returns what went wrong."""
    grid, failures, expected = plan.grid, [], [seconds or 0 for seconds in plan.seconds]
    started, estimated = time.perf_counter(), 0.0
    for index, step in enumerate(plan.steps):
        choice = {} if step.trial else grid.choice(step.arm, step.training)
        if choice is None:
            failures.append(f"{step}: its search has a trial that failed, or none that could be trained.")
            continue
        if grid.is_done(step):
            continue
        task = grid.task(step, choice)
        pace = (time.perf_counter() - started) / estimated if estimated else 1
        left = duration(pace * sum(expected[index:]))
        logger.info("\nStep %d of %d, with about %s left: %s", index + 1, len(plan.steps), left, step)
        if error := in_own_process(task, grid.records):
            logger.error("It failed. %s", error)
            has_lost = bool(step.trial) and isinstance(error, DivergedError)
            failures += [] if has_lost else [f"{step}: {error}"]
            published = str(error).replace(f"{grid.records.folder}{os.sep}", "")
            grid.records.update(task.run, error=published, diverged=has_lost or None)
        estimated += expected[index]
    return failures


def write_report(grid: Grid) -> str:
    """Write the tables and plots from the stored results, and return the Markdown."""
    study, cells, folder = grid.study, Cells(grid), grid.records.folder / grid.study.name
    folder.mkdir(exist_ok=True)
    by_kind, notes = tables_of(grid, cells), [study.notes, *provenance(cells)]
    for earlier in (*(f"{kind}.csv" for kind in by_kind), "accuracy.png", "sweep-[0-9]*.png", "spaces-[0-9]*.png"):
        for path in folder.glob(earlier):
            path.unlink()
    for kind, tables in by_kind.items():
        if numbers := [row for table in tables for row in table.numbers]:
            write_text(folder / f"{kind}.csv", to_csv(numbers))
    tables = [advice(cells)] if study.recommend else [table for tables in by_kind.values() for table in tables]
    write_text(folder / "tables.tex", to_latex(tables))
    write_text(folder / "tables.md", to_markdown(study.title, notes, tables, write_plots(cells, folder)))
    return to_markdown(study.title, notes, tables, {})


def keep_best(grid: Grid) -> Path | None:
    """Copy the chosen method's run, of the seed that did best on the validation rows, beside the tables."""
    order, records = ranked(Cells(grid)) if grid.study.recommend else [], grid.records
    folder = records.folder / grid.study.name / "best"
    if not order or not order[0].is_trained:
        shutil.rmtree(folder, ignore_errors=True)  # an earlier winner, whose run is kept
        return None
    best = order[0]
    run = max(
        zip(best.runs, best.validations, strict=True), key=lambda pair: pair[1].get("score", pair[1]["accuracy"])
    )[0]
    if not (records.workplace(run) / RESULTS_FILE).is_file():  # it was trained on another machine
        return None
    base = next((records.workplace(cell.runs[0]) for cell in order if not cell.is_trained), None)
    scoring = grid.likely_task(Step(best.arm, grid.study.trainings[0], grid.study.seeds[0])).scorings[0]
    flags = run.flags(records.workplace(run))
    task = data_of_run(flags, scoring.data_arguments(run, flags), quiet=True).task
    copy_best(records.workplace(run), base, folder, task, records.read(run), flags)
    return folder
