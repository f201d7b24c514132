"""What the trainer refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from .arguments import CycleCoTTrainingArguments


def check_setup(
    model: CycleCoTForCausalLM, args: Any, tokenizer: PreTrainedTokenizerBase | None, others: dict[str, Any]
) -> None:
    if given := [name for name, value in others.items() if value is not None]:
        raise CycleCoTError(f"CycleCoTTrainer takes no {given[0]}: it has its own batches and loss.")
    if not isinstance(args, CycleCoTTrainingArguments):
        raise CycleCoTError(f"args must be CycleCoTTrainingArguments, not {type(args).__name__}.")
    if not hasattr(model, "forward_projector"):
        raise CycleCoTError("The model must be a CycleCoTForCausalLM. Make one with from_backbones(base, assistant).")
    if model.config.num_thoughts < 1 and not model.config.adapts("base"):
        raise CycleCoTError("With no thoughts there is nothing to train. Set num_thoughts to 1 or more.")
    if model.config.inference_only and (model.config.lambda_align or model.config.lambda_cycle):
        raise CycleCoTError("This export has no reverse projector. Train its checkpoint, or set both lambdas to 0.")
    if unused := [name for name in ("auxiliary_losses", "combine_losses") if hasattr(model, name)]:
        raise CycleCoTError(f"Nothing calls {type(model).__name__}.{unused[0]}. Override loss_terms in its place.")
    backbones = filter(None, (model.base, model.assistant))
    if any(weight.requires_grad for backbone in backbones for weight in backbone.parameters()):
        raise CycleCoTError("A checkpoint does not hold the backbones. Freeze them, and set adapters to adapt one.")
    if tokenizer is not None and tokenizer.get_vocab() != model.tokenizer.get_vocab():
        raise CycleCoTError("processing_class is not the base's tokenizer. Leave it out: the model has its own.")


@contextmanager
def explained_settings() -> Iterator[None]:
    """Trackers, optimizers and schedules check their settings and packages only as they are built."""
    try:
        yield
    except (CycleCoTError, torch.OutOfMemoryError):
        raise
    except (ValueError, TypeError, ImportError, RuntimeError, NotImplementedError) as error:
        raise CycleCoTError(f"The training arguments cannot be used: {' '.join(str(error).split())}") from error
