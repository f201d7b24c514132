"""Timed training runs. All take the same rows in the same batches, with the optimizer step included."""

import tempfile
from typing import Any

import torch
from transformers import TrainerCallback

from ..generation.loading import Reasoner
from ..training.encoding import collate, encode, encode_examples
from ..training.trainer import CycleCoTTrainer, CycleCoTTrainingArguments
from .limit import training_limits
from .setup import Setup, now

MAX_LENGTH = 1024


class _Clock(TrainerCallback):
    """Each epoch's seconds. The first has all that the trainer does before it, such as filling its caches."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.marks.append(now())

    def time(self, trainer: Any) -> dict[str, Any]:
        trainer.add_callback(self)
        self.marks = [now()]
        trainer.train()
        seconds = [end - start for start, end in zip(self.marks, self.marks[1:], strict=False)]
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return {"seconds": seconds[0], "later_seconds": seconds[-1], "first_loss": losses[0]}


def _settings(setup: Setup, reasoner: Reasoner, folder: str, epochs: int) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "per_device_train_batch_size": setup.args.train_batch_size,
        "num_train_epochs": epochs,
        "train_sampling_strategy": "sequential",
        "max_length": MAX_LENGTH,
        "eval_strategy": "no",
        "save_strategy": "no",
        "logging_steps": 1,
        "use_cpu": reasoner.model.device.type == "cpu",
    }


def _warm_up(setup: Setup, reasoner: Reasoner) -> None:
    """One row forwards and backwards, which reads every weight and loads the kernels, and changes nothing."""
    example = setup.test[0]
    batch = collate([encode(reasoner.prompts, example.prompt, example.target)])
    trained = [weight for weight in reasoner.model.parameters() if weight.requires_grad]
    torch.autograd.grad(reasoner.model(**batch).loss, trained, allow_unused=True)


def train(setup: Setup, reasoner: Reasoner, epochs: int, **settings: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        args = CycleCoTTrainingArguments(**_settings(setup, reasoner, folder, epochs), cache_states=False, **settings)
        trainer = CycleCoTTrainer(reasoner.model, args, setup.train)
        _warm_up(setup, reasoner)
        return _Clock().time(trainer) | training_limits(reasoner, setup.train, args.prefix_cache_gb > 0)


def tune_prompt(setup: Setup, reasoner: Reasoner) -> dict[str, Any]:
    """PEFT's prompt tuning under TRL, on our prompts with as many virtual tokens in place of the slots."""
    from peft import PromptTuningConfig, get_peft_model
    from trl import SFTConfig

    from ..training.methods.sft import QuietSFTTrainer, as_dataset

    _warm_up(setup, reasoner)
    reasoner.base.train = lambda mode=True: reasoner.base  # its dropout stays off, as it does for us  # type: ignore[method-assign]
    limits = training_limits(reasoner, setup.train, False)
    rows = encode_examples(reasoner.model.with_settings(num_thoughts=0), setup.train, MAX_LENGTH, "training")
    prompt = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=reasoner.config.num_thoughts)
    with tempfile.TemporaryDirectory() as folder:
        # TRL's defaults of mixed precision and activation checkpointing would slow it down here.
        args = SFTConfig(**_settings(setup, reasoner, folder, 1), bf16=False, activation_checkpointing=False)
        model: Any = get_peft_model(reasoner.base, prompt)
        trainer = QuietSFTTrainer(model, args, train_dataset=as_dataset(rows), processing_class=reasoner.tokenizer)
        return _Clock().time(trainer) | {"limit": limits["later_limit"]}
