"""The project's own stored results open, and give the tables that it publishes."""

import csv
import re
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
def test_a_benchmarks_card_shows_only_what_was_measured(name):
    card = (ROOT / "hub_cards" / f"{name}.md").read_text("utf-8")
    section = card.partition("## Measured on a small pair")[2].partition("\n## ")[0]
    if not section:
        assert "%" not in card
        return
    [table] = STUDIES.glob(f"**/{re.search('from the study `(.*?)`', section)[1]}/accuracy.csv")
    rows = csv.DictReader(table.read_text("utf-8").splitlines())
    title = BENCHMARKS[name].task.title
    measured = {row["method"]: row for row in rows if (row["scored_on"], row["thoughts"]) == (title, "own")}
    header, _, cells = ([cell.strip() for cell in line.split("|")[2:-1]] for line in re.findall(r"(?m)^\|.*", section))
    for method, cell in zip(header, cells, strict=True):
        row = measured.get(method) or measured[method.removesuffix(" with the paper's projector")]
        figures = (100 * float(row[key]) for key in ("accuracy", "ci_low", "ci_high"))
        assert cell == "{:.1f} ({:.1f} to {:.1f})".format(*figures)
