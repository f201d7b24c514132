"""Writing files so that a kill never leaves half of one, and two runs never write to one folder."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from ...model.errors import CycleCoTError


def _code(name: str | Path) -> str:
    """For the names of our own temporary files, which no file of a user's has by chance."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which then replaces `path` in one step. What killed processes left there goes."""
    for left in path.parent.glob(".cyclecot-*.partial"):
        ours = re.fullmatch(r"\.cyclecot-[0-9a-f]{16}\.([0-9]{1,9})\.partial", left.name)
        if ours and not psutil.pid_exists(int(ours[1])):
            left.unlink(missing_ok=True)
    partial = path.with_name(f".cyclecot-{_code(path.name)}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_aside(path: Path) -> Iterator[Path]:
    """An empty folder beside `path`, for the holder of its lock. One that a killed process left is emptied."""
    aside = path.with_name(f".cyclecot-{_code(path.name)}.unfinished")
    shutil.rmtree(aside, ignore_errors=True)
    try:
        aside.mkdir()
        yield aside
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def lock_folder(folder: Path, job: str) -> AbstractContextManager:
    """Hold the folder against another such job on this machine. The lock lies elsewhere: folders get uploaded."""
    name = _code(f"{folder.resolve()}{job}")
    try:
        return FileLock(Path(tempfile.gettempdir(), f"cyclecot-{name}.lock")).acquire(timeout=0)
    except Timeout:
        raise CycleCoTError(f"Another {job} is writing to {folder}. Wait, or choose another --output_dir.") from None


def check_can_be_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise CycleCoTError(f"{nearest} is a file. Give a folder as --output_dir.")


def explain_full_disk(error: BaseException) -> str | None:
    """A message, if a write found no room. Libraries in Rust and C++ report that in their own words and classes."""
    said = f"{error} {error.__cause__} {error.__context__}"
    where = f" at {name}" if (name := getattr(error, "filename", None)) else ""
    kept, limit = "What was finished is kept", "the limit on a file's size (`ulimit -f`)"
    if "File too large" in said:
        return f"A write{where} went past {limit}. {kept}. Raise it, and then resume or try again."
    if re.search("No space left on device|Disk quota exceeded", said):
        return f"The disk is full{where}. {kept}. Free some space, and then resume or try again."
    if re.search("enforce fail at inline_container.*(unexpected pos|write failed)", said):  # torch does not say which
        return f"The disk is full, or a write went past {limit}. {kept}. Make room, and then resume or try again."
    return None
