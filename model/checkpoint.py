"""A checkpoint's files: the trained weights, the config, the tokenizer and this code. The backbones are only named."""

import copy
import hashlib
import inspect
import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig
from transformers.utils import cached_file

from ..configuration_cyclecot import CUSTOM_TYPE, FORMAT_VERSION, CycleCoTConfig
from .backbones import HUB_OPTIONS, ROLES, explained, name_of, pin
from .errors import CycleCoTError
from .licences import licence_files
from .private import is_hooked, optional_file
from .published import without_paths
from .sources import CUSTOM_MODULE, flat_code, flat_name, module_for

WEIGHTS = "model.safetensors"
OUR_CLASS = "CycleCoTForCausalLM"
OUR_CLASSES = ["configuration_cyclecot.CycleCoTConfig", f"modeling_cyclecot.{OUR_CLASS}"]
LOSS_HOOKS = {"__init__", "loss_terms"}
TRAINED_PARTS = (
    *("forward_projector", "reverse_projector", "static_thoughts", "layer_thoughts"),
    *("assistant_module", "base_adapter", "assistant_adapter"),
)
# What the Auto classes and pipelines pass on after they have used it, and options that hold for every checkpoint.
SPENT = ("adapter_kwargs", "name_or_path", "code_revision")
ALWAYS_TRUE = ("use_safetensors", "weights_only")


def trained_weights(model: Any) -> dict[str, torch.Tensor]:
    """All but the backbones', and so also what a subclass adds."""
    backbones = [one for one in (model.base, model.assistant) if one is not None]
    weights = dict(model.named_parameters(recurse=False)) | dict(model.named_buffers(recurse=False))
    for name, part in model.named_children():
        if part not in backbones:
            weights |= part.state_dict(prefix=f"{name}.", keep_vars=True)
    frozen = {id(weight) for one in backbones for weight in one.parameters()}
    return {name: weight.detach() for name, weight in weights.items() if id(weight) not in frozen}


def digest(weights: dict[str, torch.Tensor]) -> str:
    """What results record of the weights that gave them."""
    found = hashlib.sha256()
    for _, weight in sorted(weights.items()):
        found.update(weight.cpu().float().numpy().tobytes())
    return found.hexdigest()


def stored_config(kind: type[CycleCoTConfig], source: str, **where: Any) -> CycleCoTConfig:
    """Not `from_pretrained`, which warns of the model_type that a subclass's checkpoint has."""
    stored, unused = kind.get_config_dict(source, **where)
    return kind.from_dict(stored, **unused)


def load(cls: Any, name: str, config: CycleCoTConfig | None, kwargs: dict[str, Any]) -> Any:
    """Build `cls` from a checkpoint. None of the checkpoint's code is run."""
    kwargs = {key: value for key, value in kwargs.items() if key not in SPENT}
    kwargs = {key: value for key, value in kwargs.items() if not (key in ALWAYS_TRUE and value)}
    kwargs.pop("trust_remote_code", None)  # consent to the checkpoint's code says nothing of the backbones'
    hub = {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}
    subfolder = kwargs.pop("subfolder", None) or ""
    source, revision = pin(name, kwargs.pop("revision", None), hub, subfolder)
    where = {"revision": revision, "subfolder": subfolder, **hub}
    with explained(name):
        config = stored_config(cls.config_class, source, **where) if config is None else copy.deepcopy(config)
        try:
            weights = load_file(str(cached_file(source, WEIGHTS, **where)))
        except SafetensorError as error:
            raise CycleCoTError(f"{WEIGHTS} of {name} is damaged ({error}). Copy or download it again.") from error
        generation_config = kwargs.pop("generation_config", None)
        if generation_config is None and optional_file(source, "generation_config.json", **where):
            generation_config = GenerationConfig.from_pretrained(source, **where)
        origin = config.base_model if config.bundled else None
        if config.bundled:
            _point_inside(config, source, where)
    config.override(config.take_settings(kwargs))
    config.override({f"{role}_model": name_of(kwargs.get(role)) for role in ROLES})
    config.name_or_path = name
    stored_class, stored_format = (config.architectures or [OUR_CLASS])[0], config.format_version
    if stored_class != OUR_CLASS and not subclasses(cls):
        raise CycleCoTError(
            f"{name} is a {stored_class}, with code of its own. Load it with that class"
            + (
                ", or with AutoModel and trust_remote_code=True."
                if CUSTOM_MODULE in str(config.to_dict().get("auto_map"))
                else "."
            )
        )

    model = cls(config, **kwargs)
    expected = trained_weights(model)
    for key in sorted(expected.keys() | weights.keys()):
        found, needed = (tuple(part[key].shape) if key in part else "absent" for part in (weights, expected))
        if found == "absent" and stored_format < 3 and not key.startswith(TRAINED_PARTS):
            warnings.warn(f"{name} does not hold {key}, which keeps its starting value.", stacklevel=3)
        elif found != needed:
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


def subclasses(kind: type) -> list[type]:
    """A user's, among its ancestors. The trainer's own only load the backbones in another way."""
    models = (one for one in kind.__mro__ if hasattr(one, "from_backbones"))
    return [one for one in models if not (flat_name(one.__module__) or one.__module__.startswith("cyclecot.trainer."))]


def answers_like_ours(model: Any, weights: dict[str, torch.Tensor]) -> bool:
    """Whether our own class can load it, as it can a subclass that changes only the loss."""
    members = (member for one in subclasses(type(model)) for member in vars(one).items())
    parts = [part for name in TRAINED_PARTS if (part := getattr(model, name)) is not None]
    inside = [module for part in parts for module in part.modules()]

    def is_ours(module: torch.nn.Module, *others: str) -> bool:
        return bool(flat_name(home := type(module).__module__)) or home.startswith(others)

    return (
        {name for name, value in members if inspect.isfunction(value)} <= LOSS_HOOKS
        and model.assistant_class is None
        and all(map(is_ours, parts))
        and all(
            is_ours(module, "torch.nn") and not (subclasses(type(model)) and is_hooked(module)) for module in inside
        )
        and all(key.startswith(TRAINED_PARTS) for key in weights)
    )


def custom_code(model: Any) -> str | None:
    """The module that lets AutoModel build a subclass. Without it, only a program that has the class can."""
    try:
        return module_for(type(model.config), type(model)) if subclasses(type(model)) else None
    except CycleCoTError as error:
        warnings.warn(f"The checkpoint will lack the code of {type(model).__name__}: {error}.", stacklevel=2)
        return None


def save(model: Any, folder: Path) -> None:
    """Write every file aside first, so that a failure leaves what the folder held."""
    if folder.is_file():
        raise CycleCoTError(f"{folder} is a file. Name a folder to save the model in.")
    model.config.check()
    folder.mkdir(parents=True, exist_ok=True)
    config = copy.deepcopy(model.config)
    weights = {key: value.cpu().contiguous().clone() for key, value in trained_weights(model).items()}
    is_ours, code = answers_like_ours(model, weights), custom_code(model)
    names = type(config).__name__, type(model).__name__
    classes = [f"{CUSTOM_MODULE}.{name}" for name in names] if code else OUR_CLASSES
    auto_map = {"AutoConfig": classes[0], "AutoModel": classes[1], "AutoModelForCausalLM": classes[1]}
    # `transformers serve` would look for any class that `architectures` names in its own package.
    config.update({"auto_map": auto_map, "architectures": None if is_ours else [names[1]]})
    config.update({"dtype": model.dtype, "format_version": FORMAT_VERSION})
    for left in folder.glob(".saving-*"):  # by a process that was killed
        shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as aside:
        save_file(weights, Path(aside, WEIGHTS), metadata={"format": "pt"})
        stored = json.loads(config.to_json_string()) | ({"model_type": CUSTOM_TYPE} if code and not is_ours else {})
        if model.is_for_upload:  # a user's rows were read from columns, and a benchmark's name is one word
            stored = without_paths(stored, not config.task_columns and str(config.task_name).isidentifier())
        Path(aside, "config.json").write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")
        shutil.copymode(Path(aside, "config.json"), Path(aside, WEIGHTS))  # safetensors writes for the owner alone
        # Not `save_pretrained`: it refuses sampling settings beside greedy decoding, which many bases ship.
        model.generation_config.to_json_file(Path(aside, "generation_config.json"))
        model.tokenizer.save_pretrained(aside)
        if model.tokenizer.is_fast:  # without its indentation, which is half of the file
            model.tokenizer.backend_tokenizer.save(str(Path(aside, "tokenizer.json")), pretty=False)
        for name, source in flat_code().items():
            Path(aside, f"{name}.py").write_text(source, encoding="utf-8")
        base = str(config.base_model), config.base_revision, config.base_license
        for name, content in licence_files(*base, model.hub_options).items():
            Path(aside, name).write_bytes(content)
        if code:
            Path(aside, f"{CUSTOM_MODULE}.py").write_text(code, encoding="utf-8")
        # The config goes last: a folder that has one is complete.
        for path in sorted(Path(aside).iterdir(), key=lambda path: path.name == "config.json"):
            os.replace(path, folder / path.name)
