"""Checking a model's folder before it leaves the machine."""

import ast
import json
from pathlib import Path

from safetensors import SafetensorError

from ...model.errors import CycleCoTError

# Not at the root, where the Auto classes would load the adapter in place of the model.
PEFT_FILES = ("peft/adapter_config.json", "peft/adapter_model.safetensors")


def check_model_files(folder: Path, files: dict[str, Path]) -> None:
    """Refuse files that are missing, damaged, or of another model."""
    from safetensors.torch import load_file  # here, so that a wrong flag is named without waiting for torch

    from ...model.checkpoint import WEIGHTS, digest

    read: dict[str, object] = {}
    matrices: dict[str, list[str]] = {}  # whatever their names are
    for name, path in files.items():
        try:
            if path.suffix == ".safetensors":
                weights = load_file(path)
                read[name] = digest(weights)
                matrices[name] = sorted(digest({"": weight}) for weight in weights.values())
            elif path.suffix in (".json", ".py"):
                read[name] = (json.loads if path.suffix == ".json" else ast.parse)(path.read_bytes())
            if not path.stat().st_size:
                raise ValueError("it is empty")
        except (ValueError, SyntaxError, SafetensorError) as error:
            raise CycleCoTError(f"{path} is damaged ({error}). Copy it again, or save the model again.") from None

    def entry(name: str, key: str) -> dict:
        return found.get(key) or {} if isinstance(found := read.get(name), dict) else {}

    modules = [name.partition(".")[0] for name in entry("config.json", "auto_map").values()]
    trees = (tree for tree in read.values() if isinstance(tree, ast.Module))
    modules += [node.module for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom) and node.level]
    needed = [f"{module}.py" for module in modules] + ["chat_template.jinja", "generation_config.json"]
    needed += [] if any(name.endswith(".model") or "vocab" in name for name in files) else ["tokenizer.json"]
    needed += PEFT_FILES if files.keys() & {*PEFT_FILES} else []
    if missing := [name for name in needed if name not in files]:
        raise CycleCoTError(f"{folder} has no {missing[0]}. Copy it again, or save the model again.")
    if matrices.get(PEFT_FILES[1], matrices[WEIGHTS]) != matrices[WEIGHTS]:
        raise CycleCoTError(f"{files[PEFT_FILES[1]].parent} holds the adapter of another model. Remove that folder.")
    if "results.json" in files and entry("results.json", "model").get("projectors_sha256") != read[WEIGHTS]:
        raise CycleCoTError(
            f"{files['results.json']} holds the results of another model. Remove it, and see that README.md is right."
        )
