"""The flags and recipes of `cyclecot train`."""

import argparse
import difflib
import math
from dataclasses import asdict, dataclass, fields
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from transformers import TrainingArguments
from trl import TrlParser

from ..backbones_cyclecot import SPREAD
from ..configuration_cyclecot import ADAPTED, CHOICES, CycleCoTConfig, check_count
from ..configuration_cyclecot import METHODS as FIXED
from ..errors_cyclecot import CycleCoTError
from .arguments import REFUSED, CycleCoTTrainingArguments
from .data import DataArguments
from .evaluation.arguments import GenerationArguments
from .evaluation.results import CONTROLS
from .flags import flag, refuse_unknown
from .loading import DEFAULT_PAIR, BackboneArguments
from .method_flags import fit_to_method, take_from_checkpoint
from .methods import METHODS
from .settings_file import read_settings

RECIPES = Path(str(files("cyclecot").joinpath("trainer", "recipes")))
RECIPE_FORMAT = 2


def _of_config(name: str, help: str) -> Any:
    choices = {"choices": CHOICES[name]} if name in CHOICES else {}
    return flag(getattr(CycleCoTConfig, name), help, **choices)


@dataclass
class ModelArguments:
    """The settings of `CycleCoTConfig` that a user chooses."""

    base_model: str = flag(DEFAULT_PAIR["base_model"], "The model that reasons: a Hub id or a folder.")
    assistant_model: str = flag(DEFAULT_PAIR["assistant_model"], "The model that reads the question first.")
    base_revision: str | None = _of_config("base_revision", "A branch, tag or commit of the base.")
    assistant_revision: str | None = _of_config("assistant_revision", "A branch, tag or commit of the assistant.")
    num_thoughts: int = _of_config("num_thoughts", "How many embeddings the assistant hands to the base.")
    lambda_align: float = _of_config("lambda_align", "The weight of the alignment loss.")
    lambda_cycle: float = _of_config("lambda_cycle", "The weight of the cycle loss.")
    states_position: str = _of_config("states_position", "Read the assistant at placeholders, or read its draft.")
    projector: str | None = _of_config(
        "projector", "By default anchored. Or the paper's residual one, or a linear one."
    )
    bottleneck_size: int = _of_config("bottleneck_size", "The inner width of a projector.")
    initial_gain: str | None = _of_config(
        "initial_gain",
        "Thoughts are as large as the base's hidden states, as its embeddings, or of RMS 1. By default hidden for the "
        "anchored projector and a static prompt, and else embedding.",
    )
    thought_size: float | None = _of_config("thought_size", "Their RMS as a number, in place of --initial_gain.")
    assistant_cue: str | None = _of_config(
        "assistant_cue", "Opening words of the assistant's reply, after which it is read. '' turns a task's own off."
    )
    distance: str = _of_config("distance", "Whether a squared distance is averaged or summed over the width.")
    lm_reduction: str = _of_config("lm_reduction", "Whether lm is averaged or summed over the target's tokens.")
    detach_align_target: bool = _of_config("detach_align_target", "Hold the base's states fixed in the alignment.")
    slot_position: str = _of_config("slot_position", "Slots end the question, or begin the answer.")
    slot_token_id: int | None = _of_config("slot_token_id", "The base's token that marks a slot.")
    placeholder_token_id: int | None = _of_config("placeholder_token_id", "The assistant's token for a thought.")
    adapters: str | None = flag(None, "Also train LoRA on these backbones.", choices=(*ADAPTED, "none"))
    lora_rank: int = _of_config("lora_rank", "The rank of every adapter.")
    lora_alpha: float = _of_config("lora_alpha", "An adapter's output is scaled by this, over its rank.")

    def __post_init__(self) -> None:
        check_count("num_thoughts", self.num_thoughts, 1)
        self.adapters = None if self.adapters == "none" else self.adapters  # to undo a recipe's
        CycleCoTConfig(**asdict(self))


@dataclass
class RunArguments:
    method: str = flag("cyclecot", "What is trained: CycleCoT, or a baseline.", choices=tuple(METHODS))
    num_train_thoughts: int | None = flag(None, "Train with this many thoughts, and then use --num_thoughts.")
    latent_stages: int = flag(2, "Coconut's stages after the first. Each turns one more written step into latent ones.")
    rationales: str = flag(
        "given", "Train on the data's steps, or on the base's own right chains.", choices=("given", "self")
    )
    rationale_samples: int = flag(4, "Chains that the base writes for each question, with --rationales self.")
    rationale_max_tokens: int = flag(320, "The longest of those chains.")
    reinforce_steps: int = flag(0, "Then take this many updates of GRPO, which rewards a right answer.")
    reinforce_samples: int = flag(8, "The answers to each question that such an update compares.")
    reinforce_learning_rate: float = flag(1e-4, "Its learning rate at the start.")
    reinforce_max_tokens: int = flag(256, "The longest of those answers. One that is cut off is wrong.")
    start_from: str | None = flag(None, "Reinforce this checkpoint, a folder, in place of a newly trained model.")
    max_train_samples: int | None = flag(None, "Train on a seeded sample of this many rows.")
    max_eval_samples: int | None = flag(None, "Score a seeded sample of this many test rows.")
    max_validation_samples: int | None = flag(None, "Validate on this many rows. By default, --max_eval_samples.")
    check_rows: int = flag(32, "Compare the model with its base on this many validation rows. 0 never does.")
    score_base: bool = flag(False, "Also score the base alone, on the same rows, into the subfolder base.")
    controls: list[str] | None = flag(
        None, "Also score with these in the slots, into the subfolder controls.", choices=tuple(CONTROLS)[1:]
    )
    dry_run: bool = flag(False, "Show a prompt, the lengths, the updates and the expected memory. Loads no weights.")
    overwrite: bool = flag(False, "Replace an earlier run in --output_dir, and a model in the Hub repository.")
    format_version: int = flag(
        RECIPE_FORMAT,
        "1 keeps the first release's defaults: the projector residual, initial_gain embedding and 2 epochs. "
        "A recipe without this setting has 1.",
        choices=(1, RECIPE_FORMAT),
    )

    def __post_init__(self) -> None:
        for name in ("latent_stages", "rationale_samples", "rationale_max_tokens", "reinforce_max_tokens"):
            check_count(name, getattr(self, name), 1)
        for name, least in (("reinforce_steps", 0), ("reinforce_samples", 2), ("check_rows", 0)):
            check_count(name, getattr(self, name), least)
        if not 0 <= self.reinforce_learning_rate < math.inf:
            raise CycleCoTError(f"reinforce_learning_rate must be 0 or more, not {self.reinforce_learning_rate}.")
        if self.start_from is not None and not self.reinforce_steps:
            raise CycleCoTError("--start_from names a model to reinforce. Add --reinforce_steps.")
        if self.num_train_thoughts is not None:
            check_count("num_train_thoughts", self.num_train_thoughts, 1)


class Flags(NamedTuple):
    run: RunArguments
    model: ModelArguments
    data: DataArguments
    generation: GenerationArguments
    backbones: BackboneArguments
    training: CycleCoTTrainingArguments

    def model_settings(self) -> dict[str, Any]:
        """The settings of the config that the method uses."""
        unused = METHODS[self.run.method].unused
        used = {name: value for name, value in asdict(self.model).items() if name not in unused and value is not None}
        return used | {"method": self.run.method}

    def config(self) -> CycleCoTConfig:
        """The model's, before its backbones complete it."""
        return CycleCoTConfig(**FIXED[self.run.method] | self.model_settings())


TITLES = ("the run", "the model", "the data", "scoring the test rows", "loading the frozen models", "training")


class _Help(argparse.HelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        """Each flag also has a spelling with hyphens, which is not listed."""
        value = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else "VALUE"
        return action.option_strings[0] + ("" if action.nargs in (0, "?") else f" {value}")

    def _get_help_string(self, action: argparse.Action) -> str:
        plain = action.default in (None, argparse.SUPPRESS) or action.nargs == 0 or "default" in (action.help or "")
        return (action.help or "") + ("" if plain else " (default: %(default)s)")


class RunParser(TrlParser):
    """TRL's parser, with short errors, and with a recipe's values checked as the flags' are."""

    def __init__(self) -> None:
        super().__init__(
            list(Flags.__annotations__.values()),
            prog="cyclecot train",
            usage="%(prog)s [--config RECIPE] [FLAGS]",
            description="Train a model, score it, write its card, and push it if asked. --config takes a YAML file of "
            f"these flags, or one of: {', '.join(shipped_recipes())}. A flag beats the recipe. With neither --config "
            "nor --dataset, the recipe is quickstart.",
            formatter_class=_Help,
            allow_abbrev=False,
        )

    def format_help(self) -> str:
        ours = {*CycleCoTTrainingArguments.__annotations__, "push_to_hub", "hub_model_id"}
        inherited = {item.name for item in fields(TrainingArguments)} - ours
        groups = [{item.name for item in fields(kind)} - inherited for kind in self.dataclass_types]
        text = self._get_formatter()
        text.add_usage(self.usage, [], [])
        text.add_text(self.description)
        for title, names in (*zip(TITLES, groups, strict=True), ("from transformers' TrainingArguments", inherited)):
            text.start_section(title)
            listed = names - REFUSED.keys()
            text.add_arguments([action for action in self._actions if action.dest in listed and action.nargs != 0])
            text.end_section()
        return text.format_help()

    def set_defaults_with_config(self, **recipe: Any) -> list[str]:
        return super().set_defaults_with_config(**{"format_version": 1} | self.checked(recipe, "the recipe"))

    @property
    def list_settings(self) -> set[str]:
        """Those whose one value may be a list."""
        return {action.dest for action in self._actions if action.nargs == "+"} | {"report_to", "optim_target_modules"}

    def given(self, argv: list[str]) -> dict[str, Any]:
        """The settings that these flags make, without the defaults of the others."""
        absent = object()
        start = argparse.Namespace(**{action.dest: absent for action in self._actions})
        namespace, unknown = self.parse_known_args(argv, start)
        if unknown:
            refuse_unknown(unknown, [action.option_strings[0] for action in self._actions])
        return {name: value for name, value in vars(namespace).items() if value is not absent}

    def checked(self, settings: dict[str, Any], where: str) -> dict[str, Any]:
        """The settings as their flags would have read them."""
        recipe = dict(settings)
        actions = {action.dest: action for action in reversed(self._actions) if action.dest != "help"}
        for name, value in recipe.items():
            if name not in actions:
                close = difflib.get_close_matches(str(name), actions, n=1)
                hint = f"Did you mean {close[0]}?" if close else "See --help."
                raise CycleCoTError(f"{where[0].upper()}{where[1:]} has an unknown setting {name}. {hint}")
            try:
                recipe[name] = _convert(actions[name], value)
            except (ValueError, TypeError, argparse.ArgumentTypeError):
                choices = actions[name].choices
                hint = f"Choose from: {', '.join(map(str, choices))}." if choices else "See --help."
                shown = "that" if name.endswith("_token") or isinstance(value, list | dict) else f"{value!r:.80}"
                raise CycleCoTError(f"In {where}, {name} cannot be {shown}. {hint}") from None
        return recipe

    def error(self, message: str) -> NoReturn:
        raise CycleCoTError(f"{message}. See `{self.prog} --help`.")


def _convert(action: Any, value: Any) -> Any:
    """What the flag would make of a recipe's value."""
    if value is None:
        return action.default
    if isinstance(value, dict) and action.dest in CycleCoTTrainingArguments._VALID_DICT_FIELDS:
        return value
    if action.nargs == "+" or (isinstance(value, list) and action.dest in ("report_to", "optim_target_modules")):
        items = [action.type(item) for item in (value if isinstance(value, list) else [value])]
        if action.choices and not set(items) <= set(action.choices):
            raise ValueError
        return items
    if isinstance(value, list | dict):
        raise TypeError
    if value is False and "no" in (action.choices or ()):  # YAML reads a bare no as false
        return "no"
    value = action.type(str(value))
    if action.choices and value not in action.choices:
        raise ValueError
    return value


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def recipe_path(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        if name not in shipped_recipes():
            raise CycleCoTError(f"There is no recipe {name}. Give a YAML file, or: {', '.join(shipped_recipes())}.")
        return RECIPES / f"{name}.yaml"
    read_settings(path, "recipe", "learning_rate: 0.001")
    return path


def parse(argv: list[str]) -> Flags:
    first = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    first.add_argument("--config", action="append")
    try:
        chosen, rest = first.parse_known_args(argv)
    except argparse.ArgumentError:
        raise CycleCoTError(f"--config needs a YAML file, or one of: {', '.join(shipped_recipes())}.") from None
    recipes = [recipe_path(name) for name in chosen.config or ()]
    if len(recipes) > 1:
        raise CycleCoTError("--config is given twice. Give one recipe, and flags on top of it.")
    words = {word.partition("=")[0] for word in rest}
    if not recipes and not words & {"--dataset", "--help", "-h"}:
        if words & {"--start_from", "--start-from"}:
            raise CycleCoTError("--start_from needs the data to reinforce on. Add --dataset.")
        recipes = [RECIPES / "quickstart.yaml"]
    return _parse(RunParser(), [*(["--config", str(recipes[0])] if recipes else []), *rest])


def flags_from(settings: dict[str, Any]) -> Flags:
    """What a recipe of these settings would give."""
    parser = RunParser()
    parser.set_defaults_with_config(**settings)
    return _parse(parser, [])


def _parse(parser: RunParser, argv: list[str]) -> Flags:
    try:
        *parsed, unknown = parser.parse_args_and_config(argv, return_remaining_strings=True)
    except (ValueError, TypeError) as error:  # from the checks of TrainingArguments
        raise CycleCoTError(" ".join(str(error).split())) from None
    if unknown:
        refuse_unknown(unknown, ["--config", *(action.option_strings[0] for action in parser._actions)])
    flags = Flags(*parsed)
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
