"""A run's folder as `cyclecot train` leaves one: with its results and its card, ready for `push` and `compare`."""

import shutil
from pathlib import Path
from typing import Any

from ..data import Task
from ..evaluation.folder import EVALUATION_FILES
from ..evaluation.results import RESULTS_FILE, read_results
from ..publishing.card import write_card
from ..runs.folder import BASE_FOLDER
from ..runs.publishing import flags_for_card
from ..runs.settings import Flags
from ..system.storage import folder_aside, replacing


def _copy_evaluation(source: Path, folder: Path) -> None:
    for name in reversed(EVALUATION_FILES):
        with replacing(folder / name) as partial:
            shutil.copyfile(source / name, partial)


def complete_folder(folder: Path, scoring: str | None, task: Task | None, record: dict[str, Any], flags: Flags) -> None:
    if scoring and (folder / "scores" / scoring / RESULTS_FILE).is_file():
        _copy_evaluation(folder / "scores" / scoring, folder)
    if (folder / "config.json").is_file():
        results, baseline = (
            read_results(path) if path.is_file() else None
            for path in (folder / RESULTS_FILE, folder / BASE_FOLDER / RESULTS_FILE)
        )
        about = {"training": record.get("training"), "notes": record.get("notes", ())}
        about |= {"config_class": flags.model_class.config_class, "flags": flags_for_card(flags)}
        write_card(folder, task=task, repo_id=None, results=results, baseline=baseline, **about)


def copy_best(source: Path, base: Path | None, folder: Path, task: Task, record: dict[str, Any], flags: Flags) -> None:
    """With the base's own evaluation in `base/`, as after `--score_base`."""
    with folder_aside(folder) as aside:
        shutil.copytree(source, aside / "all", ignore=shutil.ignore_patterns("scores"))
        if base and (base / RESULTS_FILE).is_file():
            (aside / "all" / BASE_FOLDER).mkdir()
            _copy_evaluation(base, aside / "all" / BASE_FOLDER)
        complete_folder(aside / "all", None, task, record, flags)
        if folder.exists():
            folder.replace(aside / "earlier")
        (aside / "all").replace(folder)
