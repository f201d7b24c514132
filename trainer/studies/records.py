"""A study's folder: one small result file for each run, and the models and predictions apart from them."""

import logging
from pathlib import Path
from typing import Any

from ..evaluation.results import DamagedFileError, read_results
from ..system.storage import write_json, write_text
from .runs import Run, publishable

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._damaged: set[Path] = set()

    def path(self, run: Run) -> Path:
        return self.folder / "results" / f"{self._name(run)}.json"

    def workplace(self, run: Run) -> Path:
        return self.folder / "runs" / self._name(run)

    def _name(self, run: Run) -> str:
        def is_begun(name: str) -> bool:
            return (self.folder / "results" / f"{name}.json").exists() or (self.folder / "runs" / name).exists()

        return next(filter(is_begun, (run.id, *run.former_ids)), run.id)

    def prepare(self) -> None:
        for name in ("results", "runs"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        write_text(self.folder / "runs" / ".gitignore", "*\n")

    def read(self, run: Run) -> dict[str, Any]:
        """Nothing where the result is absent or damaged, so that the run is done again."""
        try:
            return read_results(path) if (path := self.path(run)).exists() else {}
        except DamagedFileError:
            if path not in self._damaged:
                logger.warning("%s is damaged, so its run counts as not done.", path)
            self._damaged.add(path)
            return {}

    def update(self, run: Run, **parts: Any) -> None:
        """Replace parts of the record. None removes one."""
        record = {"format_version": FORMAT_VERSION, "settings": publishable(run.settings)} | self.read(run) | parts
        write_json(self.path(run), {name: part for name, part in record.items() if part is not None})

    def add(self, run: Run, part: str, key: str, value: Any) -> None:
        self.update(run, **{part: self.read(run).get(part, {}) | {key: value}})
