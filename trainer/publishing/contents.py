"""What an upload holds: a model's files, checked, with only the fields that may be published."""

import ast
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from ...model.checkpoint import WEIGHTS, digest
from ...model.errors import CycleCoTError
from ...model.licences import licence_files, without_folder
from ...model.published import is_hub_id, without_origins
from ..system.names import matching
from .allowed import ROLES, public_config, public_results
from .card import PEFT_FILES, public_card

logger = logging.getLogger(__name__)

# Nothing else leaves the machine: an output folder also holds pickles, and predictions that quote the user's data.
PUBLISHED = (
    *("README.md", "config.json", "generation_config.json", WEIGHTS, "results.json", "*_cyclecot.py", *PEFT_FILES),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "added_tokens.json", "special_tokens_map.json"),
    *("merges.txt", "vocab.json", "vocab.txt", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model"),
    *(f"{stem}*-base*" for stem in ("LICEN[SC]E", "COPYING", "NOTICE", "USE_POLICY")),  # they cover the tokenizer
)
FINISHED_RUN = "Give the --output_dir of a finished run."


def files_to_publish(folder: Path, token: str | None = None) -> dict[str, bytes]:
    """A folder that holds no whole CycleCoT model is refused."""
    if not folder.is_dir():
        raise CycleCoTError(f"There is no folder {folder}. {FINISHED_RUN}")
    names = matching([*sorted(os.listdir(folder)), *PEFT_FILES], PUBLISHED)
    files = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    for name in ("config.json", WEIGHTS, "modeling_cyclecot.py", "tokenizer_config.json"):
        if name not in files:
            raise CycleCoTError(f"{folder} has no {name}. {FINISHED_RUN}")
    read = {name: _read(folder / name) for name in files}
    stored = read["config.json"]
    if not isinstance(stored.get("base_model"), str):
        raise CycleCoTError(f"{folder / 'config.json'} is not a CycleCoT config. {FINISHED_RUN}")
    if stored.get("bundled"):
        raise CycleCoTError(f"{folder} is an export, with whole models inside. Upload it with `hf upload`.")
    _check_whole(folder, read)

    config = public_config(stored)
    allowed = {"config.json": config, "tokenizer_config.json": without_origins(read["tokenizer_config.json"])}
    if "results.json" in read:
        allowed["results.json"] = public_results(read["results.json"], config)
    if PEFT_FILES[0] in read:
        allowed[PEFT_FILES[0]] = read[PEFT_FILES[0]] | {"base_model_name_or_path": config["base_model"]}
    files |= {name: f"{json.dumps(fields, indent=2)}\n".encode() for name, fields in allowed.items()}
    if "README.md" in files:
        files["README.md"] = public_card(folder / "README.md").encode()
    # A folder lacks the base's licence if it is of format 1 or 2, or was saved without the network.
    licence = stored.get("base_license")
    files = licence_files(stored["base_model"], stored.get("base_revision"), licence, {"token": token}) | files
    files["NOTICE-base"] = without_folder(files["NOTICE-base"])
    if not any(re.match("LICEN|COPYING", name) for name in files):
        logger.warning(
            "The upload holds the base's tokenizer, and the base comes with no licence text (declared: %s). "
            "If its terms ask for a copy, add that to the folder as LICENSE-base, and push again.",
            licence or "none",
        )
    for role in ROLES:
        if (name := stored.get(f"{role}_model")) and not is_hub_id(name):
            logger.warning("The upload does not name the local folder as the %s. Load it with %s_model=.", role, role)
    return files


def _read(path: Path) -> Any:
    try:
        if not path.stat().st_size:
            raise ValueError("it is empty")
        if path.suffix == ".safetensors":
            return load_file(path)
        if path.suffix == ".json":
            return {**json.loads(path.read_bytes())}
        return ast.parse(path.read_bytes()) if path.suffix == ".py" else None
    except (ValueError, TypeError, SyntaxError, SafetensorError) as error:
        raise CycleCoTError(f"{path} is damaged ({error}). Copy it again, or save the model again.") from None


def _check_whole(folder: Path, read: dict[str, Any]) -> None:
    """Refuse files that are missing, or of another model."""
    modules = [name.partition(".")[0] for name in read["config.json"].get("auto_map", {}).values()]
    trees = (tree for tree in read.values() if isinstance(tree, ast.Module))
    modules += [node.module for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom) and node.level]
    needed = [f"{module}.py" for module in modules] + ["chat_template.jinja", "generation_config.json"]
    needed += [] if any(name.endswith(".model") or "vocab" in name for name in read) else ["tokenizer.json"]
    needed += PEFT_FILES if read.keys() & {*PEFT_FILES} else []
    if missing := [name for name in needed if name not in read]:
        raise CycleCoTError(f"{folder} has no {missing[0]}. Copy it again, or save the model again.")
    if PEFT_FILES[1] in read:  # which has other names for the same matrices
        ours, theirs = (sorted(digest({"": one}) for one in read[name].values()) for name in (WEIGHTS, PEFT_FILES[1]))
        if ours != theirs:
            raise CycleCoTError(f"{folder / 'peft'} holds the adapter of another model. Remove that folder.")
    if "results.json" in read and read["results.json"].get("model", {}).get("projectors_sha256") != digest(
        read[WEIGHTS]
    ):
        raise CycleCoTError(
            f"{folder / 'results.json'} holds the results of another model. Remove it, and see that README.md is right."
        )
