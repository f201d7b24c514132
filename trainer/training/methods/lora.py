"""LoRA on the base, through peft and TRL's `SFTTrainer`. The result becomes the model's own adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from ....modeling_cyclecot import CycleCoTForCausalLM
from ..answers import Answers
from ..checkpoints import PEFT_FOLDER
from ..encoding import encode_examples
from ..fast_path import choose_fast_path
from ..publishing_trainer import summarise
from .job import Job, Trained


@contextmanager
def through_peft(model: CycleCoTForCausalLM) -> Iterator[Any]:
    """The base as a `PeftModel` that starts from the model's adapter, and hands its weights back at the end."""
    from peft import LoraConfig, get_peft_model

    base, config, ours = model.base, model.config, model.base_adapter.layers
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=config.lora_rank,
        lora_alpha=config.lora_alpha,  # type: ignore[arg-type]
        target_modules=list(ours),
        fan_in_fan_out=any(isinstance(base.get_submodule(name), Conv1D) for name in ours),
    )
    forward = vars(base).get("forward")
    wrapped: Any = get_peft_model(base, lora, revision=config.base_revision)
    pairs = [
        (getattr(part, matrix).weight, getattr(base.get_submodule(name), matrix)["default"].weight)
        for name, part in ours.items()
        for matrix in ("lora_A", "lora_B")
    ]
    with torch.no_grad():
        for own, theirs in pairs:
            theirs.copy_(own)
    vars(base)["train"] = lambda mode=True: base  # its dropout stays off, as in every method
    try:
        with model.base_adapter.disabled():
            yield wrapped
        with torch.no_grad():
            for own, theirs in pairs:
                own.copy_(theirs)
    finally:
        wrapped.unload()
        del vars(base)["train"]
        vars(base).pop("forward", None)  # SFTTrainer puts its own there
        vars(base).update({"forward": forward} if forward else {})


def train(model: CycleCoTForCausalLM, job: Job) -> Trained:
    from .sft import LoraTrainer

    args = job.args
    rows = encode_examples(model, job.rows, args.max_length, "training")
    validation = encode_examples(model, job.validation, args.max_length, "validation") if job.validation else None
    answers = Answers(model, args, job.metric)
    if args.activation_checkpointing:
        model.activation_checkpointing_enable(args.activation_checkpointing_kwargs)  # type: ignore[arg-type]
    model.train()  # so that any kernels are those for training
    with through_peft(model) as wrapped:
        # Several processes share their gradients only where the loss comes through their wrapper's own forward.
        fast_path = choose_fast_path(model, args, args.max_length) if args.world_size == 1 else None
        trainer = LoraTrainer(wrapped, args, rows, validation, answers, job.callbacks, fast_path)
        trainer.train(job.checkpoint)
        wrapped.save_pretrained(Path(args.output_dir, PEFT_FOLDER), is_main_process=args.should_save)
    model.eval()
    notes = [part.note for part in (rows, validation) if part and part.note]
    return {"training": summarise(trainer, args, model.base), "notes": notes}
