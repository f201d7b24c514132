"""An export's folder: the model, its backbones, and a page on their licences."""

import json
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers import PreTrainedModel

from ...model.backbones import explained
from ...model.licences import LICENCES, is_licence, without_folder
from ...model.published import is_hub_id, public_backbone, without_origins
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..publishing.allowed import ROLES, public_config
from ..publishing.markdown import inline
from ..system.names import matching
from ..system.storage import write_json, write_text

logger = logging.getLogger(__name__)

WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")
# Nothing else is copied: a repository also holds other formats of its weights, and a folder may hold pickles.
COPIED = (
    *("README.md", "config.json", "generation_config.json", "*.py", "*.jinja", "*.model", "*.tiktoken"),
    *("tokenizer*.json", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json", *WEIGHTS, *LICENCES),
    *map(str.lower, LICENCES),
)
README = """\
# An exported CycleCoT model

This folder holds the trained weights, the code and the frozen models. It needs `transformers` and `torch`,
and no network.

```python
from transformers import AutoModel, AutoTokenizer

model = AutoModel.from_pretrained("path/to/this/folder", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder", trust_remote_code=True)
```

{cost}## Licences

Each frozen model's licence applies to any use of this folder. The files `*_cyclecot.py` are under Apache-2.0.
Where the checkpoint had a card, it is `MODEL_CARD.md`, with the training data's credit and terms.

| Folder | Model | Revision | Declared licence | Its terms |
|---|---|---|---|---|
{licences}
"""


def write_export(model: CycleCoTForCausalLM, stored: dict[str, Any], folder: Path, cost: str) -> None:
    """`stored` is the checkpoint's own config, whose precision and provenance are kept."""
    model.save_pretrained(folder)
    config: dict[str, Any] = public_config(json.loads((folder / "config.json").read_bytes())) | {"bundled": {}}
    config["format_version"] = max(config["format_version"], 2)
    config["dtype"], lines = stored.get("dtype"), []
    for role in ROLES if model.assistant is not None else ["base"]:
        is_shared = role == "assistant" and model.assistant is model.base
        name, revision = getattr(model.config, f"{role}_model"), config[f"{role}_revision"]
        if not is_shared:
            terms = [f"{role}/{file}" for file in _copy_backbone(name, revision, getattr(model, role), folder / role)]
        if stored.get("bundled") and Path(name).name in ROLES:  # an export of an export
            name, revision = stored[f"{role}_model"], stored[f"{role}_revision"]
        config |= {f"{role}_model": public_backbone(name, role), f"{role}_revision": revision}
        config["bundled"][role] = "base" if is_shared else role
        licence = config[f"{role}_license"] or "not stated"
        if not terms:
            logger.warning(
                "%s comes with no licence text (declared: %s). Check its terms before you pass it on.", name, licence
            )
        cells = [
            config["bundled"][role],
            name if is_hub_id(name) else "a local folder",
            revision or "not pinned",
            licence,
        ]
        lines.append(f"| {' | '.join(map(inline, [*cells, ', '.join(terms) or 'It came with no licence file']))} |")
    write_json(folder / "config.json", config)
    write_text(folder / "README.md", README.format(cost=cost and f"{inline(cost)}\n\n", licences="\n".join(lines)))


def _copy_backbone(name: str, revision: str | None, loaded: PreTrainedModel, folder: Path) -> list[str]:
    """Copy its own files, in their own precision. Returns the names of those that hold licence terms."""
    if not os.path.isdir(name):
        with explained(name):
            name = str(snapshot_download(name, revision=revision, allow_patterns=list(COPIED), ignore_patterns="*/*"))
    folder.mkdir()
    names = matching((path.name for path in Path(name).iterdir() if path.is_file()), COPIED)
    index = Path(name, WEIGHTS[1])
    needed = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {"model.safetensors"}
    if not needed <= set(names):  # they are in a pickle, or in files of other names
        loaded.save_pretrained(folder)
        names = [file for file in names if not matching([file], WEIGHTS)]
    for file in names:
        shutil.copyfile(Path(name, file), folder / file)
    return list(filter(is_licence, sorted(os.listdir(folder))))


def remove_origins(folder: Path) -> None:
    """transformers notes in a config where it was read from, and an export is made to be passed on."""
    for path in (*folder.rglob("config.json"), *folder.rglob("tokenizer_config.json")):
        if path != folder / "config.json":
            write_json(path, without_origins(json.loads(path.read_bytes())))
    for path in folder.rglob("NOTICE-base"):
        path.write_bytes(without_folder(path.read_bytes()))
