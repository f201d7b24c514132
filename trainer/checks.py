"""What the trainer refuses."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..configuration_cyclecot import CycleCoTConfig
from ..errors_cyclecot import CycleCoTError
from .arguments import CycleCoTTrainingArguments
from .callbacks import is_whole, last_checkpoint


def check_setup(model: Any, args: Any, tokenizer: Any, others: dict[str, Any]) -> None:
    if given := [name for name, value in others.items() if value is not None]:
        raise CycleCoTError(f"CycleCoTTrainer takes no {given[0]}: it has its own batches, loss and metrics.")
    if not isinstance(args, CycleCoTTrainingArguments):
        raise CycleCoTError(f"args must be CycleCoTTrainingArguments, not {type(args).__name__}.")
    if not hasattr(model, "forward_projector"):
        raise CycleCoTError("The model must be a CycleCoTForCausalLM. Make one with from_backbones(base, assistant).")
    if model.config.num_thoughts < 1 and (model.config.has_draft or not model.config.adapts("base")):
        raise CycleCoTError("With no thoughts there is nothing to train. Set num_thoughts to 1 or more.")
    if model.config.inference_only and (model.config.lambda_align or model.config.lambda_cycle):
        raise CycleCoTError("This export has no reverse projector. Train its checkpoint, or set both lambdas to 0.")
    if args.shard_base and model.config.has_draft and model.assistant is model.base:  # processes would fall out of step
        raise CycleCoTError("A sharded base cannot write its own drafts. Take another assistant_model.")
    backbones = filter(None, (model.base, model.assistant))
    if any(weight.requires_grad for backbone in backbones for weight in backbone.parameters()):
        raise CycleCoTError("A checkpoint does not hold the backbones. Freeze them, and set adapters to adapt one.")
    if tokenizer is not None and tokenizer.get_vocab() != model.tokenizer.get_vocab():
        raise CycleCoTError("processing_class is not the base's tokenizer. Leave it out: the model has its own.")


@contextmanager
def explained_settings() -> Iterator[None]:
    """Trackers, optimisers and schedules check their settings and packages only as they are built."""
    try:
        yield
    except (CycleCoTError, torch.OutOfMemoryError):
        raise
    except (ValueError, TypeError, ImportError, RuntimeError, NotImplementedError) as error:
        raise CycleCoTError(f"The training arguments cannot be used: {' '.join(str(error).split())}") from error


class DivergedError(CycleCoTError):
    """These settings cannot be trained with, however often that is tried."""


def check_finite(values: torch.Tensor, what: str, updates: int, folder: Path) -> None:
    if not values.isfinite().all():
        last = last_checkpoint(folder)
        raise DivergedError(
            f"The {what} is not finite after {updates} updates. Lower the learning rate, or use bfloat16 or float32 "
            "in place of float16." + (f" The last good checkpoint is {last}." if last else "")
        )


def checkpoint_to_resume(resume: Any, output_dir: str, config: CycleCoTConfig) -> Path | None:
    if not resume:
        return None
    checkpoint = last_checkpoint(Path(output_dir)) if resume in (True, "last") else Path(resume)
    if not (checkpoint and is_whole(checkpoint)):
        raise CycleCoTError(f"{checkpoint or output_dir} holds no whole checkpoint to resume from.")
    stored = json.loads((checkpoint / "config.json").read_bytes())
    stored = {
        name: getattr(CycleCoTConfig, name) for name in ("method", "adapters", "states_position", "assistant_cue")
    } | stored  # may lack them
    for name in CycleCoTConfig.__annotations__:
        of_copy = name.endswith(("_model", "_revision", "_license", "_config"))  # another copy of a backbone will do
        if not of_copy and stored.get(name, now := getattr(config, name)) != now:
            raise CycleCoTError(
                f"{checkpoint} is from a model with {name} {stored[name]!r:.80}, not {now!r:.80}. "
                "Name this model's own checkpoint, or train in another output_dir."
            )
    return checkpoint
