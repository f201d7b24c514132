"""The project's own stored results open, and give the tables that it publishes."""

import csv
import shutil
from pathlib import Path

import pytest

from cyclecot.trainer.cli import main
from cyclecot.trainer.data.benchmarks import BENCHMARKS

ROOT = Path(__file__).parents[2]
STUDIES = ROOT / "experiments"
TABLES = sorted(STUDIES.glob("**/smollm2-*/tables.md"))


@pytest.mark.parametrize("tables", TABLES, ids=lambda path: path.parent.name)
def test_the_published_tables_come_from_the_stored_results(tmp_path, tables):
    name = tables.parent.name
    beside = tables.parents[1] / f"{name}.yaml"  # a study that the package does not ship
    shutil.copytree(tables.parents[1] / "results", tmp_path / "results")
    study = str(beside) if beside.exists() else name
    assert main(["study", study, "--report_only", "--output_dir", str(tmp_path)]) == 0
    assert (tmp_path / name / "tables.md").read_text("utf-8") == tables.read_text("utf-8")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmarks_card_shows_what_was_measured(name):
    study = STUDIES / ("smollm2-svamp" if name == "svamp" else "benchmarks/smollm2-benchmarks")
    rows = csv.DictReader((study / "accuracy.csv").read_text("utf-8").splitlines())
    own = {
        row["method"]: row
        for row in rows
        if (row["scored_on"], row["thoughts"]) == (BENCHMARKS[name].task.title, "own")
    }
    cells = [
        "{:.1f} ({:.1f} to {:.1f})".format(
            *(100 * float(own[method][key]) for key in ("accuracy", "ci_low", "ci_high"))
        )
        for method in ("Zero-shot", "SoftCoT", "CycleCoT")
    ]
    assert " | ".join(cells) in (ROOT / "hub_cards" / f"{name}.md").read_text("utf-8")
