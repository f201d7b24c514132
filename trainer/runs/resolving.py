"""From the settings that were given to those of a run. A setting is given if it is present, whatever its value."""

import logging
from pathlib import Path
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig
from ...model.backbones import explained, pin
from ...model.checkpoint import stored_config
from ...model.errors import CycleCoTError
from ...model.methods import DEFAULT_METHOD, METHODS
from ..data.own_data import BUILT_IN
from ..data.task import is_usual
from ..generation.loading import task_settings
from ..training.arguments import CycleCoTTrainingArguments
from ..training.checkpoints import asks_for_newest, asks_to_resume
from .folder import UNRECORDED, own_record
from .settings import CHOSEN, PARTS, RECIPE_FORMAT, Settings, unused_by

logger = logging.getLogger(__name__)

THOUGHTS_AT_EVERY_LAYER = 16
BACKBONES = {"base_model", "base_revision", "assistant_model", "assistant_revision"}


def resolve(given: Settings, config_class: type[CycleCoTConfig]) -> Settings:
    """A checkpoint to start from beats what is given, and that beats the defaults of an earlier release."""
    settings = dict(given)
    if "start_from" in given:
        source, config = _open_start(given, config_class)
        settings = _task_of_start(given, config) | given | _model_of_start(given, config) | {"start_from": source}
    if settings.get("format_version") == 1:
        settings |= implied_by_format_1(settings)
    if settings.get("format_version", RECIPE_FORMAT) < 3:
        settings = {"shrink_thoughts": False, "rationales": "given"} | settings
    if settings.get("thought_layers") == "all":
        settings.setdefault("num_thoughts", THOUGHTS_AT_EVERY_LAYER)
    if settings.get("dtype", "auto") == "auto" and (settings.get("bf16") or settings.get("fp16")):
        settings["dtype"] = "bfloat16" if settings.get("bf16") else "float16"
    if settings.get("rationales") == "auto":  # a resumed run may have decided
        del settings["rationales"]
    return _without_ignored(_defaults_of_resumed_run(settings) | settings, given)


def implied_by_format_1(settings: Settings) -> Settings:
    """The migration of a recipe or study of format 1: what it means where it is silent, and today's would not."""
    method = METHODS[settings.get("method", DEFAULT_METHOD)]
    implied: Settings = {"num_train_epochs": 2.0}
    if method.has("projector"):
        implied = {"projector": "residual"}  # the gain and the length follow from it
    elif method.has("size"):
        implied["initial_gain"] = "embedding"
    return {name: value for name, value in implied.items() if name not in settings}


def _output_dir(settings: Settings) -> Path:
    return Path(settings.get("output_dir", CycleCoTTrainingArguments.output_dir)).expanduser()


def _open_start(given: Settings, config_class: type[CycleCoTConfig]) -> tuple[str, CycleCoTConfig]:
    name = given["start_from"]
    source, revision = pin(name, None, {})
    if not revision and not Path(source, "model.safetensors").is_file():
        raise CycleCoTError(f"--start_from needs a trained model's folder, and {name} is none.")
    if not revision and Path(source).resolve().is_relative_to(_output_dir(given).resolve()):
        raise CycleCoTError("This run would replace its own --start_from. Choose another --output_dir.")
    if "num_train_thoughts" in given or (given.get("rationales") == "self" and given.get("reinforce_steps")):
        raise CycleCoTError("--start_from skips the stage that --rationales and --num_train_thoughts are for.")
    if "model_type" not in task_settings(name):
        raise CycleCoTError(f"{name} is an ordinary model, not a checkpoint. Give it as --base_model.")
    with explained(name):
        config = stored_config(config_class, source, revision=revision)
    if config.bundled:
        raise CycleCoTError(f"{name} is an export. Start from the checkpoint that it was made of.")
    config.override({name: given[name] for name in (BACKBONES - unused_by(config.method)) & given.keys()})
    return source, config


def _model_of_start(given: Settings, config: CycleCoTConfig) -> Settings:
    kept = {name: getattr(config, name) for name in ("method", *CHOSEN) if name not in unused_by(config.method)}
    if replaced := [name for name, value in kept.items() if given.get(name, value) != value]:
        logger.warning("The checkpoint of --start_from keeps its own %s.", ", ".join(replaced))
    return kept


def _task_of_start(given: Settings, config: CycleCoTConfig) -> Settings:
    """What a run keeps of its checkpoint's task. A derived instruction is derived again, to list new labels or keys."""
    dataset = given["dataset"]
    kept: Settings = {}
    if config.is_anchored:  # its statistics hold for that instruction alone
        kept["assistant_instruction"] = config.assistant_instruction
    own_rows_fit = dataset not in BUILT_IN and (config.task_name not in BUILT_IN or config.answer_labels)
    if given.get("new_task") or not (own_rows_fit or dataset == config.task_name):
        return kept
    if (test := given.get("eval_dataset")) in BUILT_IN:
        raise CycleCoTError(f"{test} has its own instructions. Score on it later, with cyclecot eval.")
    kept["assistant_instruction"] = config.assistant_instruction
    if not is_usual(config.base_instruction) or not (config.base_instruction or "answer_kind" in given):
        kept["base_instruction"] = config.base_instruction
    if own_rows_fit and config.answer_kind and given.get("answer_kind", config.answer_kind) == config.answer_kind:
        kept |= {"answer_kind": config.answer_kind, "target_format": config.target_format}
    return kept


def _defaults_of_resumed_run(settings: Settings) -> Settings:
    """A resumed run keeps the defaults that it began with, which may be an earlier release's."""
    if not asks_to_resume(resume := settings.get("resume_from_checkpoint")):
        return {}
    record = own_record(_output_dir(settings) if asks_for_newest(resume) else Path(str(resume)).expanduser().parent)
    before: dict[str, Any] = UNRECORDED | record["settings"] | record.get("length", {}) if record else {}
    names = ["num_train_epochs", "rationales"]
    if settings.get("projector") in (None, before.get("projector")):
        names += [
            "projector",
            "initial_gain",
            *(["assistant_model"] if before.get("projector") == "classifier" else []),
        ]
    return {name: before[name] for name in names if name in before}


def _without_ignored(settings: Settings, given: Settings) -> Settings:
    """One recipe serves all methods, so a setting of a part that the method lacks gets only a warning."""
    method = settings.get("method", DEFAULT_METHOD)
    traits, unused, ignored = METHODS[method], unused_by(method), []
    if settings.get("adapters") == "assistant" and not traits.has("assistant"):
        settings, ignored = settings | {"adapters": None}, ["the assistant's adapter"]
    if not (settings.get("adapters") or "adapters" in traits.fixed):
        unused |= {name for name, part in PARTS.items() if part == "adapter"}
    if ignored := ignored + [name for name in PARTS if name in unused and name in given]:
        lacks = " without adapters" if any("lora" in name for name in ignored) else ""
        logger.warning("The method %s%s ignores %s.", method, lacks, ", ".join(ignored))
    return {name: value for name, value in settings.items() if name not in unused}
