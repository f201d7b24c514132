"""What a recipe or a study may not decide alone, since anyone may have written it."""

import re
from collections.abc import Mapping
from typing import Any

from ...model.errors import CycleCoTError

RISKS = {
    "env": "sets environment variables, which can run code or send your token elsewhere",
    **dict.fromkeys(("trust_remote_code", "metric", "model_class"), "runs code"),
    **dict.fromkeys(("use_kernels", "attn_implementation"), "runs a kernel from the Hub"),
    "resume_from_checkpoint": "opens pickles",
    "overwrite": "replaces files",
    **dict.fromkeys(("push_to_hub", "hub_model_id", "hub_token", "hub_private_repo"), "decides on an upload"),
    **dict.fromkeys(("report_to", "trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"), "sends logs"),
}


def _is_harmless(name: str, value: Any) -> bool:
    if name == "hub_private_repo":
        return value is not False
    if name == "attn_implementation":  # a kernel is named owner/name
        return re.fullmatch(r"\w+", str(value)) is not None
    if name in ("report_to", "resume_from_checkpoint"):
        return value in (None, [], "none", ["none"], "False")
    return name not in RISKS or not value


def check_trusted(settings: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    """Refuse a file's risky settings, unless the user's own, which are `given`, replace or allow them."""
    if given.get("trust_remote_code"):
        return
    for name, value in settings.items():
        if name not in given and not _is_harmless(name, value):
            itself = "set those variables yourself and remove env" if name == "env" else f"give --{name} yourself"
            raise CycleCoTError(
                f"In {where}, {name} {RISKS[name]}. If you trust the file, pass --trust_remote_code. Or {itself}."
            )
