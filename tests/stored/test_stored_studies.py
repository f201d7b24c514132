"""The project's own stored results open, and give the tables that it publishes."""

import re
import shutil
from pathlib import Path

import pytest

from cyclecot.trainer.cli import main
from cyclecot.trainer.data.benchmarks import BENCHMARKS
from cyclecot.trainer.studies.study_file import read_study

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
def test_the_only_scores_on_a_benchmarks_card_are_the_papers(name):
    card = (ROOT / "hub_cards" / f"{name}.md").read_text("utf-8")
    own, _, papers = card.partition("## The paper's figures")
    studies = [read_study(f"paper-{pair}-main", []).arms for pair in ("llama", "qwen")]
    expected = [arms[method].paper.get(name) for arms in studies for method in ("Zero-shot", "SoftCoT", "CycleCoT")]
    assert list(map(float, re.findall(r"\| (\d+\.\d+)", papers))) == list(filter(None, expected))
    assert not re.search(r"(?m)^\|", own)
