"""Writing files so that a kill never leaves half of one, and two runs never write to one folder."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...errors_cyclecot import CycleCoTError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which then replaces `path` in one step."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def lock_folder(folder: Path, job: str) -> AbstractContextManager:
    """Hold the folder against another such job on this machine. The lock lies elsewhere: folders get uploaded."""
    name = hashlib.sha256(os.fsencode(folder.resolve()) + job.encode()).hexdigest()[:16]
    try:
        return FileLock(Path(tempfile.gettempdir(), f"cyclecot-{name}.lock")).acquire(timeout=0)
    except Timeout:
        raise CycleCoTError(f"Another {job} is writing to {folder}. Wait, or choose another --output_dir.") from None


def check_can_be_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise CycleCoTError(f"{nearest} is a file. Give a folder as --output_dir.")
