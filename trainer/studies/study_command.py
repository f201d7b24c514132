"""Run a grid of methods, datasets and seeds from one YAML file, and write its tables and plots.

Every other flag is one of `cyclecot train`, and beats the file. Started again, it goes on where it stopped.
"""

import argparse
import logging
import os
import re
import time
from pathlib import Path

from ...errors_cyclecot import CycleCoTError
from ..checks import DivergedError
from ..flags import FlagParser
from ..storage import check_can_be_folder, write_text
from .cells import Cells
from .estimate import duration
from .formats import to_csv, to_latex, to_markdown
from .grid import Grid
from .isolation import in_own_process
from .plan import Plan
from .plots import write_plots
from .records import Records
from .shards import steps_of_shard
from .study_file import read_study, shipped_studies
from .tables import provenance, tables_of

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    args, flags = _parse(argv)
    grid = Grid(read_study(args.file, flags, args.seeds), Records(args.output_dir))
    check_can_be_folder(args.output_dir)
    if args.report_only:
        if not any(cell.scores for cell in Cells(grid)):
            raise CycleCoTError(
                f"{args.output_dir} holds no results of this study. Give the folder and flags that it was run with."
            )
        print(write_report(grid), end="")
        return
    plan = Plan(grid, steps_of_shard(grid, *args.shard))
    if args.dry_run:
        print(plan)
        return
    logger.info("%s", plan)
    grid.records.prepare()
    try:
        while not (failures := run_steps(plan)) and not all(map(grid.is_done, plan.steps)):
            logger.warning("A run that was trained again came out otherwise, which leaves more steps to do.")
            plan = Plan(grid, plan.steps)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("What has finished is kept. Run the same command to go on.") from None
    print(write_report(grid), end="")
    logger.info("The tables and plots are in %s.", args.output_dir / grid.study.name)
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures)
        raise CycleCoTError(
            f"{len(failures)} of {len(plan.steps)} steps failed. The same command tries them again.{listed}"
        )


def run_steps(plan: Plan) -> list[str]:
    """Do each step that is not done, and go on past those that fail. Returns what went wrong."""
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
    tables = [table for tables in by_kind.values() for table in tables]
    write_text(folder / "tables.tex", to_latex(tables))
    write_text(folder / "tables.md", to_markdown(study.title, notes, tables, write_plots(cells, folder)))
    return to_markdown(study.title, notes, tables, {})


def _parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = FlagParser("study", __doc__)
    add = parser.add_argument
    add("file", metavar="FILE", help=f"A YAML file, or one of: {', '.join(shipped_studies())}.")
    add("--output_dir", type=Path, default=Path("studies"), help="Studies in one folder share runs. Default: studies.")
    add("--seeds", type=int, nargs="+", help="In place of the file's.")
    add("--shard", type=_shard, default=(1, 1), metavar="K/N", help="Do the Kth of N parts, such as 1/3.")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--dry_run", action="store_true", help="Show the plan and its time, and write nothing.")
    modes.add_argument("--report_only", action="store_true", help="Write the tables and plots, and run nothing.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise CycleCoTError("A study runs in one process. To use several devices, start one --shard on each.")
    return parser.parse_known_args(argv)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError("write K/N, with K from 1 to N")
    return int(match[1]), int(match[2])
