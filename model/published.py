"""A config as strangers may see it: without the paths of the machine that it was made on."""

import re
from typing import Any

from .backbones import ROLES

OWN_DATA = "own_data"  # in place of a task's name, which is that of a user's file


def is_hub_id(name: str) -> bool:
    """A config holds a local backbone as an absolute path, so the name's shape decides."""
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) is not None


def public_backbone(name: str, role: str) -> str:
    """A folder's last name may also tell of its owner, and could pass for a stranger's id on the Hub."""
    return name if is_hub_id(name) else f"/path/to/the/{role}"


def without_origins(value: Any) -> Any:
    """A backbone's settings, without where it was read from, and without the task of an `export --merge`."""
    if not isinstance(value, dict):
        return value
    return {
        name: without_origins(item)
        for name, item in value.items()
        if name != "cyclecot" and not name.endswith(("name_or_path", "_file"))
    }


def without_paths(config: dict[str, Any], is_built_in: bool) -> dict[str, Any]:
    kept = dict(config)
    for role in ROLES:
        if kept.get(f"{role}_model"):
            kept[f"{role}_model"] = public_backbone(kept[f"{role}_model"], role)
        if kept.get(f"{role}_config"):
            kept[f"{role}_config"] = without_origins(kept[f"{role}_config"])
    if kept.get("task_name") and not is_built_in:
        kept["task_name"] = OWN_DATA
    return kept
