"""The project's own stored results open, and give the tables that it publishes."""

import shutil
from pathlib import Path

import pytest

from cyclecot.trainer.cli import main

TABLES = sorted((Path(__file__).parents[2] / "docs" / "studies").glob("**/smollm2-*/tables.md"))


@pytest.mark.parametrize("tables", TABLES, ids=lambda path: path.parent.name)
def test_the_published_tables_come_from_the_stored_results(tmp_path, tables):
    name = tables.parent.name
    shutil.copytree(tables.parents[1] / "results", tmp_path / "results")
    assert main(["study", name, "--report_only", "--output_dir", str(tmp_path)]) == 0
    assert (tmp_path / name / "tables.md").read_text("utf-8") == tables.read_text("utf-8")
