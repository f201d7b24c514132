"""A checkpoint's files: the trained weights, the config, the tokenizer and this code. The backbones are only named."""

import copy
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig
from transformers.utils import cached_file

from .backbones_cyclecot import HUB_OPTIONS, explained, pin
from .configuration_cyclecot import CycleCoTConfig
from .errors_cyclecot import CycleCoTError

WEIGHTS = "model.safetensors"
TRAINED_PARTS = ("forward_projector", "reverse_projector", "static_thoughts", "base_adapter", "assistant_adapter")
AUTO_MAP = {
    "AutoConfig": "configuration_cyclecot.CycleCoTConfig",
    "AutoModel": "modeling_cyclecot.CycleCoTForCausalLM",
    "AutoModelForCausalLM": "modeling_cyclecot.CycleCoTForCausalLM",
}
# What the Auto classes and pipelines pass on after they have used it, and options that hold for every checkpoint.
SPENT = ("_from_auto", "_from_pipeline", "_commit_hash", "adapter_kwargs", "name_or_path", "code_revision")
ALWAYS_TRUE = ("use_safetensors", "weights_only")


def trained_weights(model: Any) -> dict[str, torch.Tensor]:
    parts = {name: part for name in TRAINED_PARTS if (part := getattr(model, name)) is not None}
    return {f"{name}.{key}": value for name, part in parts.items() for key, value in part.state_dict().items()}


def load(cls: Any, name: str, config: CycleCoTConfig | None, kwargs: dict[str, Any]) -> Any:
    """Build `cls` from a checkpoint. None of the checkpoint's code is run."""
    kwargs = {key: value for key, value in kwargs.items() if key not in SPENT}
    kwargs = {key: value for key, value in kwargs.items() if not (key in ALWAYS_TRUE and value)}
    kwargs.pop("trust_remote_code", None)  # consent to the checkpoint's code says nothing of the backbones'
    hub = {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}
    source, revision = pin(name, kwargs.pop("revision", None), hub)
    where = {"revision": revision, "subfolder": kwargs.pop("subfolder", None) or "", **hub}
    if revision is None and not Path(source, where["subfolder"], "config.json").is_file():
        raise CycleCoTError(f"The folder {name} holds no model: it has no config.json.")
    with explained(name):
        config = CycleCoTConfig.from_pretrained(source, **where) if config is None else copy.deepcopy(config)
        try:
            weights = load_file(str(cached_file(source, WEIGHTS, **where)))
        except SafetensorError as error:
            raise CycleCoTError(f"{WEIGHTS} of {name} is damaged ({error}). Copy or download it again.") from error
        generation_config = kwargs.pop("generation_config", None)
        if generation_config is None and cached_file(
            source, "generation_config.json", _raise_exceptions_for_missing_entries=False, **where
        ):
            generation_config = GenerationConfig.from_pretrained(source, **where)
        origin = config.base_model if config.bundled else None
        if config.bundled:
            _point_inside(config, source, where)
    config.override(CycleCoTConfig.take_settings(kwargs))
    config.name_or_path = name

    model = cls(config, **kwargs)
    expected = trained_weights(model)
    for key in sorted(expected.keys() | weights.keys()):
        found, needed = (tuple(part[key].shape) if key in part else "absent" for part in (weights, expected))
        if found != needed:
            raise CycleCoTError(
                f"The weight {key} is {found} in {name}, and its config needs it {needed}. "
                "Load an undamaged checkpoint, with the projector settings that it was trained with."
            )
    model.load_state_dict(weights, strict=False)  # the backbones' weights are not among them
    if generation_config is not None:
        model.generation_config = generation_config
    model.checkpoint_revision, model.base_origin = revision, origin
    return model


def _point_inside(config: CycleCoTConfig, source: str, where: dict[str, Any]) -> None:
    """Name an export's own subfolders as its backbones. One model in both roles is stored once."""
    options = {key: value for key, value in where.items() if key not in ("subfolder", "proxies")}
    inside = Path(where["subfolder"])
    if not os.path.isdir(source):
        source = snapshot_download(
            source, allow_patterns=[f"{inside / role}/*" for role in ("base", "assistant")], **options
        )
    for role, folder in (config.bundled or {}).items():
        config.override({f"{role}_model": str(Path(source, inside, folder))})
    config.bundled = None


def save(model: Any, folder: Path) -> None:
    """Write every file aside first, so that a failure leaves what the folder held."""
    if folder.is_file():
        raise CycleCoTError(f"{folder} is a file. Name a folder to save the model in.")
    model.config.check()
    folder.mkdir(parents=True, exist_ok=True)
    config = copy.deepcopy(model.config)
    config.update({"auto_map": AUTO_MAP, "architectures": ["CycleCoTForCausalLM"], "dtype": model.dtype})
    config.format_version = max(config.format_version, config.oldest_format)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as aside:
        weights = {key: value.detach().cpu().contiguous() for key, value in trained_weights(model).items()}
        save_file(weights, Path(aside, WEIGHTS), metadata={"format": "pt"})
        config.to_json_file(Path(aside, "config.json"))
        shutil.copymode(Path(aside, "config.json"), Path(aside, WEIGHTS))  # safetensors writes for the owner alone
        # Not `save_pretrained`: it refuses sampling settings beside greedy decoding, which many bases ship.
        model.generation_config.to_json_file(Path(aside, "generation_config.json"))
        model.tokenizer.save_pretrained(aside)
        for source in Path(__file__).parent.glob("*_cyclecot.py"):
            shutil.copyfile(source, Path(aside, source.name))
        # The config goes last: a folder that has one is complete.
        for path in sorted(Path(aside).iterdir(), key=lambda path: path.name == "config.json"):
            os.replace(path, folder / path.name)
