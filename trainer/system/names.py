"""Telling a Hub id from a local path, which a card or a result must not give away."""

import re
from pathlib import Path, PureWindowsPath


def is_hub_id(name: str) -> bool:
    """A config holds a local backbone as an absolute path, so the name's shape decides."""
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) is not None


def short_name(name: str | Path | None) -> str:
    """The last part of an absolute path. Any other name stays whole."""
    path = PureWindowsPath(name or "")  # it reads both kinds of slash
    return path.name if path.root and path.name else str(name)
