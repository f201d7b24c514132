"""Telling a Hub id from a local path, which a card or a result must not give away, and choosing files."""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath


def short_name(name: str | Path | None) -> str:
    """The last part of an absolute path. Any other name stays whole."""
    path = PureWindowsPath(name or "")  # it reads both kinds of slash
    return path.name if path.root and path.name else str(name)


def matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    """A pattern reaches no hidden file, and no folder that it does not name."""
    visible = (name for name in names if not name.startswith("."))
    return [name for name in visible if any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns)]
