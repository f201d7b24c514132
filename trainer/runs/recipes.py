"""From a recipe, and flags or keyword arguments on top of it, to a run's settings."""

import os
from argparse import Namespace
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from transformers import HfArgumentParser

from ...configuration_cyclecot import CycleCoTConfig, check_count
from ...model.backbones import SPREAD
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..system.flags import FlagParser, fill
from ..system.private import takes_mapping
from ..system.settings_file import read_settings
from .resolving import fit_to_method, take_from_checkpoint
from .settings import GROUPS, Flags

RECIPES = Path(str(files("cyclecot").joinpath("trainer", "recipes")))


def run_parser() -> FlagParser:
    """It has a flag for each setting of a run."""
    parser = FlagParser("train", None, [HfArgumentParser(list(GROUPS.values()), add_help=False)])
    parser.mappings = {name for name in parser.actions if takes_mapping(GROUPS["training"], name)}
    parser.mappings.add("chat_template_kwargs")
    return parser


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def read_recipe(name: str | os.PathLike) -> dict[str, Any]:
    if not (path := Path(name).expanduser()).is_file():
        if name not in shipped_recipes():
            raise CycleCoTError(f"There is no recipe {name}. Give a YAML file, or: {', '.join(shipped_recipes())}.")
        path = RECIPES / f"{name}.yaml"
    return read_settings(path, "recipe", "learning_rate: 0.001")


def with_recipe(name: str | os.PathLike | None, given: dict[str, Any]) -> dict[str, Any]:
    """What is given beats the recipe. With neither a recipe nor a dataset, the recipe is the quickstart."""
    if name is None and "dataset" in given:
        return given
    if name is None and "start_from" in given:
        raise CycleCoTError("--start_from needs the data to train on. Add --dataset.")
    recipe = {"format_version": 1} | read_recipe("quickstart" if name is None else name)
    if not isinstance(variables := recipe.pop("env", {}), dict):
        raise CycleCoTError("Write the recipe's env as lines of `NAME: value`.")
    os.environ.update({str(key): str(value) for key, value in variables.items()})
    return run_parser().checked(recipe, "the recipe") | given


def flags_from(settings: dict[str, Any], model_class: type[CycleCoTForCausalLM] = CycleCoTForCausalLM) -> Flags:
    """From settings that `FlagParser` has read or checked."""
    try:
        flags = Flags(*(fill(group, Namespace(**settings)) for group in GROUPS.values()))
    except (ValueError, TypeError) as error:  # from the checks of TrainingArguments
        raise CycleCoTError(" ".join(str(error).split())) from None
    flags.model_class = model_class
    flags.custom = {name: settings.get(name, default) for name, default in custom_defaults(model_class).items()}
    flags.model.adapters = None if flags.model.adapters == "none" else flags.model.adapters
    check_count("num_thoughts", flags.model.num_thoughts, 1)
    CycleCoTConfig(**asdict(flags.model))  # also a setting that the method ignores must make sense
    take_from_checkpoint(flags)
    fit_to_method(flags)
    if flags.backbones.dtype == "auto" and (flags.training.bf16 or flags.training.fp16):
        flags.backbones.dtype = "bfloat16" if flags.training.bf16 else "float16"
    device, wanted = flags.training.device, flags.backbones.device_map
    if wanted in SPREAD and flags.training.world_size > 1:
        raise CycleCoTError("--device_map spreads the models of one process. With several, use --shard_base.")
    if wanted not in (None, device.type, str(device), *SPREAD):
        raise CycleCoTError(
            f"Training runs on {device}, not on {wanted}. Choose with --use_cpu or CUDA_VISIBLE_DEVICES, "
            "or spread the frozen models with --device_map auto."
        )
    return flags


def custom_defaults(model_class: type[CycleCoTForCausalLM]) -> dict[str, Any]:
    """Of the settings that a subclass's config adds."""
    kind = model_class.config_class
    return {name: getattr(kind(), name) for name in kind.settings() if name not in CycleCoTConfig.settings()}
