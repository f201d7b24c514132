"""Copying a frozen model into an export, with its licence."""

import json
import os
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import PreTrainedModel

from ...model.backbones import explained
from ...model.licences import LICENCES, is_licence

WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")
# Nothing else is copied: a repository also holds other formats of its weights, and a folder may hold pickles.
COPIED = (
    *("README.md", "config.json", "generation_config.json", "*.py", "*.jinja", "*.model", "*.tiktoken"),
    *("tokenizer*.json", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json", *WEIGHTS, *LICENCES),
    *map(str.lower, LICENCES),
)


def copy_backbone(name: str, revision: str | None, loaded: PreTrainedModel, folder: Path) -> list[str]:
    """Copy its own files, in their own precision. Returns the names of those that hold licence terms."""
    source = Path(name)
    if not source.is_dir():
        with explained(name):
            source = Path(
                snapshot_download(name, revision=revision, allow_patterns=list(COPIED), ignore_patterns="*/*")
            )
    folder.mkdir()
    names = _matching(source, COPIED)
    index = source / WEIGHTS[1]
    needed = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {"model.safetensors"}
    if not needed <= set(names):  # they are in a pickle, or in files of other names
        loaded.save_pretrained(folder)
        names = [name for name in names if name not in _matching(source, WEIGHTS)]
    for file in names:
        shutil.copyfile(source / file, folder / file)
    return list(filter(is_licence, sorted(os.listdir(folder))))


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[str]:
    files = (name for name in sorted(os.listdir(folder)) if (folder / name).is_file())
    return [name for name in files if any(fnmatchcase(name, pattern) for pattern in patterns)]
