"""From a recipe, and flags or keyword arguments on top of it, to a run's settings."""

import os
from argparse import Namespace
from dataclasses import asdict, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from transformers import HfArgumentParser

from ...configuration_cyclecot import CycleCoTConfig, check_count
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..system.flags import FlagParser, fill
from ..system.private import takes_mapping
from ..system.settings_file import read_settings
from .own_code import custom_defaults, load_model_class
from .resolving import resolve
from .settings import CHOSEN, GROUPS, Flags, ModelArguments, RunArguments, Settings
from .trust import check_trusted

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


def with_recipe(name: str | os.PathLike | None, given: Settings) -> Settings:
    """What is given beats the recipe. With neither a recipe nor a dataset, the recipe is the quickstart."""
    if name is None and (given.get("dataset") or given.get("start_from")):
        return given
    recipe, parser = read_recipe("quickstart" if name is None else name), run_parser()
    if not isinstance(variables := recipe.pop("env", {}), dict):
        raise CycleCoTError("Write the recipe's env as lines of `NAME: value`.")
    check_trusted({"env": variables}, given, "the recipe")
    os.environ.update({str(key): str(value) for key, value in variables.items()})
    parser.custom = custom_settings([recipe], given, "the recipe")
    recipe = parser.checked(recipe, "the recipe")
    check_trusted(recipe, given, "the recipe")
    return recipe | given


def custom_settings(parts: list[Settings], given: Settings, where: str) -> set[str]:
    """The settings that are added by the classes which a file's parts, or the user, name as model_class."""
    custom: set[str] = set()
    for part in parts:
        check_trusted({"model_class": part.get("model_class")}, given, where)
        named = (part | given).get("model_class")
        for name in filter(None, named if isinstance(named, list) else [named]):
            custom.update(custom_defaults(load_model_class(str(name))))
    return custom


def flags_from(settings: Settings, model_class: type[CycleCoTForCausalLM] = CycleCoTForCausalLM) -> Flags:
    """From settings that `FlagParser` has read or checked. One that is None was not given."""
    given = {name: value for name, value in settings.items() if value is not None}
    if given.get("adapters") == "none":
        given["adapters"] = None
    if model_class is CycleCoTForCausalLM:
        model_class = load_model_class(given.get("model_class"))
    custom = {name: given.get(name, default) for name, default in custom_defaults(model_class).items()}
    if unknown := given.keys() - custom.keys() - {item.name for group in GROUPS.values() for item in fields(group)}:
        raise CycleCoTError(f"{model_class.__name__} has no setting {min(unknown)}. Set it beside its model_class.")
    if "start_from" in given and "dataset" not in given:
        raise CycleCoTError("--start_from needs the data to train on. Add --dataset.")
    # Also a setting that the method ignores must make sense.
    fill(RunArguments, Namespace(**given))
    model = fill(ModelArguments, Namespace(**given))
    check_count("num_thoughts", model.num_thoughts, 1)
    CycleCoTConfig(**asdict(model))
    resolved = Namespace(**resolve(given, model_class.config_class))
    try:
        groups: list[Any] = [fill(group, resolved) for group in GROUPS.values()]
    except (ValueError, TypeError) as error:  # from the checks of TrainingArguments
        raise CycleCoTError(" ".join(str(error).split())) from None
    left_open = frozenset(CHOSEN.keys() - vars(resolved).keys() if groups[0].format_version >= 3 else ())
    return Flags(*groups, model_class=model_class, custom=custom, left_open=left_open)  # type: ignore[misc]
