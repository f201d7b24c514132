"""The base's licence and notices. A checkpoint holds a copy of the base's tokenizer, so it must carry them."""

import functools
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers.utils import cached_file

LICENCES = ("LICEN[SC]E*", "COPYING*", "NOTICE*", "USE_POLICY*")
_LLAMA = (
    "Built with Llama. {0} is licensed under the {0} Community License, Copyright © Meta Platforms, Inc. "
    "All Rights Reserved."
)
# The sentences that these licences ask a distributor to pass on, by the names that model cards give them.
NOTICES = {
    "llama2": "Llama 2 is licensed under the LLAMA 2 Community License, Copyright (c) Meta Platforms, Inc. "
    "All Rights Reserved.",
    "llama3": _LLAMA.format("Meta Llama 3").replace("with Llama", "with Meta Llama 3"),
    **{f"llama{version}": _LLAMA.format(f"Llama {version}") for version in ("3.1", "3.2", "3.3", "4")},
    "gemma": "Gemma is provided under and subject to the Gemma Terms of Use found at ai.google.dev/gemma/terms",
    **{
        name: f"Built with Qwen. Qwen is licensed under the {title} LICENSE AGREEMENT, Copyright (c) Alibaba Cloud. "
        "All Rights Reserved."
        for name, title in (("qwen", "Qwen"), ("qwen-research", "Qwen RESEARCH"))
    },
}


def is_licence(name: str) -> bool:
    return "/" not in name and any(fnmatchcase(name.upper(), pattern) for pattern in LICENCES)


@functools.cache
def _on_hub(name: str, revision: str | None, **hub: Any) -> dict[str, bytes]:
    """Without the Hub, those that the cache holds."""
    files = []
    with suppress(Exception):  # the network's errors share no base class
        files = os.listdir(Path(str(cached_file(name, "config.json", revision=revision, **hub))).parent)
        if not hub.get("local_files_only"):
            files = HfApi(token=hub.get("token")).list_repo_files(name, revision=revision)
    found = {}
    for file in filter(is_licence, files):
        with suppress(Exception):
            found[file] = Path(str(cached_file(name, file, revision=revision, **hub))).read_bytes()
    return found


def licence_files(name: str, revision: str | None, declared: str | None, hub: dict[str, Any]) -> dict[str, bytes]:
    """The base's own such files and a notice of ours, by names that leave LICENSE to the checkpoint's author."""
    if is_local := os.path.isdir(name):
        own = {
            path.name: path.read_bytes() for path in Path(name).iterdir() if is_licence(path.name) and path.is_file()
        }
    else:
        own = _on_hub(name, revision, **{key: value for key, value in hub.items() if key != "proxies"})
    files = {}
    for file, content in own.items():
        stem, dot, suffix = file.partition(".")
        files[f"{stem.upper().removesuffix('-BASE')}-base{dot}{suffix}"] = content
    if declared == "apache-2.0" and not any(file.startswith("LICEN") for file in files):
        with suppress(ImportError):  # this package has the same licence
            if text := distribution("cyclecot").read_text("licenses/LICENSE"):
                files["LICENSE-base"] = text.encode()
    source = "a local folder" if is_local or os.path.isabs(name) else f"https://huggingface.co/{name}"
    notice = f"The tokenizer's files are a changed copy of those of {source}. Its licence: {declared or 'not stated'}."
    lines = [
        *filter(None, [NOTICES.get(declared or "")]),
        notice,
        files.get("NOTICE-base", b"").decode(errors="replace"),
    ]
    return files | {"NOTICE-base": without_folder(("\n\n".join(lines).strip() + "\n").encode())}


def without_folder(notice: bytes) -> bytes:
    """An earlier release's notice names the folder of a local base."""
    return re.sub(rb"(?<=a changed copy of those of )(?!https://).*(?=\. Its licence: )", b"a local folder", notice)
