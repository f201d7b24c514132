"""Telling a Hub id from a local path, which a card or a result must not give away, and choosing files."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath


def is_hub_id(name: str) -> bool:
    """A config holds a local backbone as an absolute path, so the name's shape decides."""
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) is not None


def short_name(name: str | Path | None) -> str:
    """The last part of an absolute path. Any other name stays whole."""
    path = PureWindowsPath(name or "")  # it reads both kinds of slash
    return path.name if path.root and path.name else str(name)


def matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    """A pattern reaches no hidden file, and no folder that it does not name."""
    visible = (name for name in names if not name.startswith("."))
    return [name for name in visible if any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns)]
