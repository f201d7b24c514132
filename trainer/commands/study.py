"""Run a grid of methods, datasets and seeds from one YAML file, and write its tables and plots.

Every other flag, such as --dataset, is one of `cyclecot train`, and beats the file.
Started again, it resumes where it stopped.
"""

import argparse
import logging
import os
import re
from pathlib import Path

from ...model.errors import CycleCoTError
from ..studies.cells import Cells
from ..studies.grid import Grid
from ..studies.plan import Plan
from ..studies.records import Records
from ..studies.running import keep_best, run_steps, write_report
from ..studies.shards import steps_of_shard
from ..studies.study_file import read_study, shipped_studies
from ..system.flags import FlagParser
from ..system.shell import command_line
from ..system.storage import check_can_be_folder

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
    if plan.out_of_reach:
        raise CycleCoTError("\n".join(dict.fromkeys(plan.out_of_reach.values())))
    logger.info("%s", plan)
    grid.records.prepare()
    try:
        while not (failures := run_steps(plan)) and not all(map(grid.is_done, plan.steps)):
            logger.warning("A run that was trained again came out otherwise, which leaves more steps to do.")
            plan = Plan(grid, plan.steps)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("What has finished is kept. Run the same command to resume.") from None
    print(write_report(grid), end="")
    logger.info("The tables and plots are in %s.", args.output_dir / grid.study.name)
    if best := keep_best(grid):
        print(f"\nThe chosen model and its card are in {best}. Next:")
        print(
            " ", command_line("cyclecot", "predict", str(best), "--dataset", "NEW-ROWS.csv", "--output", "answers.csv")
        )
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures)
        raise CycleCoTError(
            f"{len(failures)} of {len(plan.steps)} steps failed. The same command tries them again.{listed}"
        )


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
