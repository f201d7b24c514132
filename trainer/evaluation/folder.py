"""An evaluation's files in its output folder, kept so that a killed run resumes and two runs never mix."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ..system.storage import lock_folder, write_json
from .predictions import PREDICTIONS_FILE, Line
from .results import FORMAT_VERSION, RESULTS_FILE, read_results

SETTINGS_FILE = "eval_settings.json"
EVALUATION_FILES = (RESULTS_FILE, PREDICTIONS_FILE, SETTINGS_FILE)

Settings = dict[str, dict[str, Any]]  # all that decides the answers, in parts: model, data, generation, constraint


def check_folder(folder: Path, settings: Settings, flag: str = "--output_dir") -> None:
    """Refuse a folder that holds answers from another evaluation. Only the parts in `settings` are compared."""
    way_out = f"Choose another {flag}, or pass --overwrite."
    taken = [folder / name for name in (RESULTS_FILE, PREDICTIONS_FILE) if _has_content(folder / name)]
    if not taken:
        return
    if not (folder / SETTINGS_FILE).exists():
        raise CycleCoTError(f"{taken[0]} exists, and nothing says which settings made it. {way_out}")
    if folder / RESULTS_FILE in taken:
        read_results(folder / RESULTS_FILE)
    stored = read_results(folder / SETTINGS_FILE)
    for part, wanted in json.loads(json.dumps(settings)).items():
        for name in [*wanted, *stored.get(part, {})]:
            before, now = stored.get(part, {}).get(name), wanted.get(name)
            if before != now:
                if part == "constraint" and not stored.get(part):
                    way_out += " --constrain false goes on without one."
                raise CycleCoTError(
                    f"{folder} holds an evaluation with other settings: "
                    f"the {part}'s {name} was {before!r:.100}, and is now {now!r:.100}. {way_out}"
                )


@contextmanager
def claim_folder(folder: Path, settings: Settings, overwrite: bool, flag: str = "--output_dir") -> Iterator[list[Line]]:
    """Hold the folder against other evaluations, and give the lines that an earlier try has finished."""
    folder.mkdir(parents=True, exist_ok=True)
    with lock_folder(folder, "evaluation"):
        if overwrite:
            for file in EVALUATION_FILES:
                (folder / file).unlink(missing_ok=True)
        check_folder(folder, settings, flag)
        write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **settings})
        yield finished_lines(folder / PREDICTIONS_FILE)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def finished_lines(path: Path) -> list[Line]:
    *whole, torn = path.read_bytes().split(b"\n") if path.exists() else [b""]
    lines = []
    for number, text in enumerate(whole, 1):
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if not isinstance(line, dict) or not {"id", "answer", "kind", "completion"} <= line.keys():
            raise CycleCoTError(f"{path}, line {number} is damaged. Delete that line, and it is generated again.")
        lines.append(line)
    if torn:  # the kill came in the middle of a write
        os.truncate(path, path.stat().st_size - len(torn))
    return lines
