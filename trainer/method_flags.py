"""Fitting the flags of `cyclecot train` to its method, and to a checkpoint that it starts from."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ..backbones_cyclecot import explained
from ..configuration_cyclecot import METHODS as FIXED
from ..configuration_cyclecot import CycleCoTConfig
from ..errors_cyclecot import CycleCoTError
from .methods import METHODS

if TYPE_CHECKING:
    from .run_flags import Flags

logger = logging.getLogger(__name__)


def take_from_checkpoint(flags: "Flags") -> None:
    """With `start_from`, the method, the model's settings and the instructions are that checkpoint's."""
    run = flags.run
    if run.start_from is None:
        return
    folder = Path(run.start_from).expanduser().resolve()
    if not all((folder / name).is_file() for name in ("config.json", "model.safetensors")):
        raise CycleCoTError(f"--start_from needs a trained model's folder, and {run.start_from} is none.")
    if folder.is_relative_to(Path(flags.training.output_dir).expanduser().resolve()):
        raise CycleCoTError("This run would replace its own --start_from. Choose another --output_dir.")
    if run.rationales != "given" or run.num_train_thoughts:
        raise CycleCoTError("--start_from skips the stage that --rationales and --num_train_thoughts are for.")
    with explained(run.start_from):
        config = CycleCoTConfig.from_pretrained(folder)
    if config.bundled:
        raise CycleCoTError(f"{run.start_from} is an export. Start from the checkpoint that it was made of.")
    run.start_from, run.method, replaced = str(folder), config.method, []
    for item in fields(flags.model):
        if item.name not in METHODS[run.method].unused:
            given, stored = getattr(flags.model, item.name), getattr(config, item.name)
            replaced += [item.name] if given not in (item.default, stored) else []
            setattr(flags.model, item.name, stored)
    if replaced:
        logger.warning("The checkpoint of --start_from keeps its own %s.", ", ".join(replaced))
    for name in ("base_instruction", "assistant_instruction"):
        if getattr(flags.data, name) is None:
            setattr(flags.data, name, getattr(config, name))


def fit_to_method(flags: "Flags") -> None:
    """Put the settings that the method ignores back to their defaults, and refuse those that it cannot honour."""
    method, ignored = flags.run.method, []
    is_adapted = flags.model.adapters or "adapters" in FIXED[method]
    unused = METHODS[method].unused | (set() if is_adapted else {"lora_rank", "lora_alpha"})
    for group in (flags.run, flags.model):
        for item in fields(group):
            if item.name in unused and getattr(group, item.name) != item.default:
                setattr(group, item.name, item.default)
                ignored.append(item.name)
    if ignored:
        logger.warning(
            "The method %s%s ignores %s.",
            method,
            " without adapters" * any("lora" in name for name in ignored),
            ", ".join(ignored),
        )
    config = CycleCoTConfig(**FIXED[method] | flags.model_settings())
    if method == "lora" and (flags.training.shard_base or flags.model.lm_reduction != "mean"):
        raise CycleCoTError("The method lora takes neither --shard_base nor --lm_reduction sum. Leave that out.")
    if flags.model.lora_alpha == 0:
        raise CycleCoTError("With --lora_alpha 0 an adapter can change nothing. Raise it.")
    if method == "coconut" and flags.model.num_thoughts % flags.run.latent_stages:
        raise CycleCoTError(
            "Coconut adds equally many thoughts in each stage. Make --latent_stages divide --num_thoughts."
        )
    if flags.run.reinforce_steps and config.adapts("base"):
        raise CycleCoTError("Reinforcement leaves the base untouched, and this model adapts it. Leave one out.")
    if flags.run.reinforce_steps and flags.training.world_size > 1:
        raise CycleCoTError("Reinforcement runs in one process. Train first, and then use --start_from.")
