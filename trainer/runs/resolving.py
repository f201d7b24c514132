"""Fitting the flags of `cyclecot train` to its method, and to a checkpoint that it starts from."""

import json
import logging
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from ...configuration_cyclecot import FORMER_DEFAULTS
from ...model.backbones import explained, pin
from ...model.checkpoint import stored_config
from ...model.errors import CycleCoTError
from ...model.methods import DEFAULT_METHOD, METHODS
from ..data.own_data import BUILT_IN
from ..data.task import is_usual
from ..generation.loading import task_settings
from ..training.arguments import DefaultEpochs
from ..training.checkpoints import asks_for_newest, asks_to_resume
from .folder import RUN_FILE
from .settings import PARTS, Flags, unused_by

logger = logging.getLogger(__name__)

BACKBONES = {"base_model", "base_revision", "assistant_model", "assistant_revision"}


def take_from_checkpoint(flags: Flags) -> None:
    """With `start_from`, the method and settings are that checkpoint's, and on its own task the instructions too."""
    run = flags.run
    if run.start_from is None:
        return
    source, revision = pin(run.start_from, None, {})
    if not revision and not all(Path(source, name).is_file() for name in ("config.json", "model.safetensors")):
        raise CycleCoTError(f"--start_from needs a trained model's folder, and {run.start_from} is none.")
    if not revision and Path(source).resolve().is_relative_to(Path(flags.training.output_dir).expanduser().resolve()):
        raise CycleCoTError("This run would replace its own --start_from. Choose another --output_dir.")
    if run.num_train_thoughts or (run.rationales != "given" and run.only_reinforces):
        raise CycleCoTError("--start_from skips the stage that --rationales and --num_train_thoughts are for.")
    if "model_type" not in task_settings(run.start_from):
        raise CycleCoTError(f"{run.start_from} is an ordinary model, not a checkpoint. Give it as --base_model.")
    with explained(run.start_from):
        config = stored_config(flags.model_class.config_class, source, revision=revision)
    if config.bundled:
        raise CycleCoTError(f"{run.start_from} is an export. Start from the checkpoint that it was made of.")
    given = {
        item.name: value for item in fields(flags.model) if (value := getattr(flags.model, item.name)) != item.default
    }
    used = {item.name for item in fields(flags.model)} - unused_by(config.method)
    config.override({name: given[name] for name in BACKBONES & used & given.keys()})  # other copies of them
    replaced = [name for name in given if name in used and given[name] != getattr(config, name)]
    replaced += ["method"] if run.method not in (DEFAULT_METHOD, config.method) else []
    if replaced:
        logger.warning("The checkpoint of --start_from keeps its own %s.", ", ".join(replaced))
    run.start_from, run.method = source, config.method
    vars(flags.model).update({name: getattr(config, name) for name in used})

    data = flags.data
    if config.is_anchored and data.assistant_instruction is None:  # its statistics hold for that one alone
        data.assistant_instruction = config.assistant_instruction
    if data.dataset == config.task_name or not {data.dataset, config.task_name} & set(BUILT_IN):
        if data.eval_dataset in BUILT_IN:
            raise CycleCoTError(f"{data.eval_dataset} has its own instructions. Score on it later, with cyclecot eval.")
        kept = ["assistant_instruction"]
        kept += ["base_instruction"] * (
            run.only_reinforces or not is_usual(config.base_instruction)
        )  # labels may change
        for name in kept:
            if getattr(data, name) is None:
                setattr(data, name, getattr(config, name))


def _keep_recorded_defaults(flags: Flags, unused: set[str]) -> None:
    """A resumed run keeps the defaults that it began with, which may be an earlier release's."""
    if not asks_to_resume(resume := flags.training.resume_from_checkpoint):
        return
    folder = Path(flags.training.output_dir) if asks_for_newest(resume) else Path(str(resume)).expanduser().parent
    with suppress(OSError, ValueError, KeyError, TypeError):  # the run's folder explains that
        record = json.loads((folder / RUN_FILE).read_bytes())
        if flags.model.projector in (None, record["settings"]["projector"]):
            for name in FORMER_DEFAULTS.keys() - unused:
                setattr(flags.model, name, getattr(flags.model, name) or record["settings"][name])
        if isinstance(flags.training.num_train_epochs, DefaultEpochs):
            flags.training.num_train_epochs = float(record["length"]["num_train_epochs"])


def _keep_former_defaults(flags: Flags) -> None:
    model = flags.model
    if model.projector == "anchored":
        return
    if model.projector is None and flags.config().is_anchored:
        logger.warning(
            "These settings are of format 1, so the projector is the paper's residual one. "
            "For today's defaults, add `format_version: 2` to the recipe or study."
        )
    vars(model).update({name: getattr(model, name) or value for name, value in FORMER_DEFAULTS.items()})
    flags.training.num_train_epochs = float(flags.training.num_train_epochs)


def fit_to_method(flags: Flags) -> None:
    """Put the settings that the method ignores back to their defaults, and refuse those that it cannot honour."""
    method, ignored = flags.run.method, []
    traits = METHODS[method]
    if flags.model.adapters == "assistant" and not traits.has("assistant"):
        flags.model.adapters, ignored = None, ["the assistant's adapter"]
    is_adapted = flags.model.adapters or "adapters" in traits.fixed
    unused = unused_by(method) | {name for name, part in PARTS.items() if part == "adapter" and not is_adapted}
    for group in (flags.run, flags.model):
        for item in fields(group):
            if item.name in unused:
                neutral = FORMER_DEFAULTS.get(item.name, item.default)  # as the records of runs hold it
                ignored += [] if getattr(group, item.name) in (item.default, neutral) else [item.name]
                setattr(group, item.name, neutral)
    if ignored:
        logger.warning(
            "The method %s%s ignores %s.",
            method,
            " without adapters" * any("lora" in name for name in ignored),
            ", ".join(ignored),
        )
    if flags.run.format_version == 1:
        _keep_former_defaults(flags)
    _keep_recorded_defaults(flags, unused)
    config = flags.config()
    vars(flags.model).update({name: getattr(config, name) for name in FORMER_DEFAULTS.keys() - unused})
    if traits.training == "peft" and (flags.training.shard_base or flags.model.lm_reduction != "mean"):
        raise CycleCoTError(f"The method {method} takes neither --shard_base nor --lm_reduction sum. Leave that out.")
    if flags.model.lora_alpha == 0:
        raise CycleCoTError("With --lora_alpha 0 an adapter can change nothing. Raise it.")
    if traits.has("stages") and flags.model.num_thoughts % flags.run.latent_stages:
        raise CycleCoTError(
            f"{traits.title} adds equally many thoughts in each stage. Make --latent_stages divide --num_thoughts."
        )
    if config.has_draft and flags.run.num_train_thoughts not in (None, config.num_thoughts):
        raise CycleCoTError("A draft fixes the number of thoughts. Leave --num_train_thoughts out.")
    if flags.run.reinforce_steps and config.adapts("base"):
        raise CycleCoTError("Reinforcement leaves the base untouched, and this model adapts it. Leave one out.")
    if flags.run.reinforce_steps and flags.training.world_size > 1:
        raise CycleCoTError("Reinforcement runs in one process. Train first, and then use --start_from.")
