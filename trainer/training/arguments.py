"""The settings of training. What a model needs in order to run is in its config."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.constants import HF_ASSETS_CACHE
from transformers import TrainingArguments

from ...configuration_cyclecot import CycleCoTConfig, check_count
from ...model.errors import CycleCoTError
from ..data import Example
from ..system.flags import flag
from ..system.private import use_one_gpu

PATIENCE = 2
SHARDING = "only the projectors are trained, and shard_base spreads a large base with FSDP"
# Settings of the parent class that would have no effect here, or a wrong one: (the accepted values, why).
REFUSED: dict[str, tuple[tuple, str]] = {
    "label_smoothing_factor": ((0,), "the loss is CycleCoT's own"),
    "neftune_noise_alpha": ((None,), "the base's embeddings stay as they are"),
    "use_liger_kernel": ((False,), "the loss is already computed in chunks"),
    "torch_compile": ((False,), "every batch has another length"),
    "torch_compile_backend": ((None,), "every batch has another length"),
    "torch_compile_mode": ((None,), "every batch has another length"),
    "do_train": ((True,), "to score a model without training it, there is `cyclecot eval`"),
    "bf16_full_eval": ((False,), "the projectors stay in float32"),
    "fp16_full_eval": ((False,), "the projectors stay in float32"),
    "average_tokens_across_devices": ((True,), "an optimizer step does not depend on the number of processes"),
    "train_sampling_strategy": (("random", "sequential"), "rows are not padded, so grouping them gains nothing"),
    "hub_strategy": (("end",), "only the finished model is uploaded"),
    "deepspeed": ((None,), SHARDING),
    "fsdp": ((None, False, "", []), SHARDING),
    "fsdp_config": ((None, {}), SHARDING),
    "parallelism_config": ((None,), SHARDING),
}

LOSS_TERMS = ("loss", "lm", "align", "cycle")
ROWS_TO_SEE, ROWS_FOR_A_LABEL, MOST_EPOCHS = 2400, 30, 5  # a run of the default length


class DefaultEpochs(float):
    """A number of epochs that nobody asked for, and which follows the rows once those are known."""


@dataclass(repr=False)  # the parent's hides the token
class CycleCoTTrainingArguments(TrainingArguments):
    """`TrainingArguments` with a few more settings, and with defaults that suit two small projectors.

    Args:
        output_dir: Where the model and its checkpoints go.
        learning_rate, num_train_epochs: By default 1e-3, and a length that follows the number of rows.
        max_length: Longer examples are left out and counted.
        early_stopping_patience: Validations without a new best, before the run stops.
        **others: `cyclecot train --help-all` describes each under "training".

    Example:
        >>> args = CycleCoTTrainingArguments("out", per_device_train_batch_size=4)
    """

    output_dir: str = flag("cyclecot-model", "Where the model, its checkpoints and its results go.")
    learning_rate: float = flag(1e-3, "AdamW's learning rate at the start. The paper's is 2e-5, for 10 epochs.")
    num_train_epochs: float = flag(
        DefaultEpochs(2),
        f"Passes over the training rows. By default, enough to see {ROWS_TO_SEE:,} rows, and {MOST_EPOCHS} at most. "
        "With the projector residual, 2. A classifier needs fewer.",
    )
    max_length: int = flag(1024, "Examples of more tokens, prompt and target together, are left out and counted.")
    early_stopping_patience: int | None = flag(
        None, "Stop after this many validations without a new best; 0 never does. 2 where the best model is kept."
    )
    shrink_thoughts: bool = flag(
        True, "At the end, pull an anchored projector towards a static prompt, as far as that validates better."
    )
    fast_path: bool = flag(True, "Skip the work that cannot change the loss. False runs the plain forward pass.")
    shard_base: bool = flag(False, "Spread the base's layers over the processes with FSDP. Takes the plain path.")
    prefix_cache_gb: float = flag(4.0, "CPU memory, in each process, for prompts' keys and values between epochs.")
    cache_states: bool = flag(True, "Keep the assistant's states on disk, where other runs find them.")
    cache_prefixes: bool = flag(False, "Keep the prompts' keys and values there too, up to --prefix_cache_gb a run.")
    states_cache_dir: str | None = flag(None, "Their folder. By default, cyclecot in Hugging Face's assets cache.")

    eval_max_new_tokens: int | None = flag(
        None, "The longest answer in a validation that generates. By default, twice the longest target."
    )

    metric_for_best_model: str | None = flag(
        None, "loss, lm, align or cycle. By generating: accuracy, macro_f1, micro_f1, field_f1, --metric's score."
    )
    eval_strategy: str | None = flag(  # type: ignore[assignment]
        None, "When to validate: each epoch, unless --eval_steps is set.", choices=("no", "steps", "epoch")
    )
    save_strategy: str | None = flag(  # type: ignore[assignment]
        None, "When to save: each epoch, unless --save_steps is set.", choices=("no", "steps", "epoch", "best")
    )
    save_steps: float | None = flag(None, "Save a checkpoint after this many optimizer steps.")  # type: ignore[assignment]
    save_total_limit: int | None = flag(2, "Checkpoints to keep. The best and the last always stay.")
    load_best_model_at_end: bool | None = flag(  # type: ignore[assignment]
        None, "End with the best checkpoint. On where a run validates and saves.", nargs="?", const=True
    )
    eval_on_start: bool | None = flag(  # type: ignore[assignment]
        None, "Validate before the first optimizer step. On where a run validates.", nargs="?", const=True
    )
    logging_steps: float = flag(10, "Log the loss and its terms after this many optimizer steps.")
    do_train: bool = flag(True, "A run always trains.")
    hub_strategy: str = flag("end", "Only the finished model is uploaded.")
    restore_callback_states_from_checkpoint: bool = flag(True, "A resumed run remembers its early stopping.")
    resume_from_checkpoint: str | None = flag(
        None,
        "Resume from `last`, the newest whole checkpoint in --output_dir, or from a path.",
        nargs="?",
        const="last",
    )

    def __post_init__(self) -> None:
        self._check()
        self.eval_strategy = self.eval_strategy or ("steps" if self.eval_steps else "epoch")
        self.save_strategy = self.save_strategy or ("steps" if self.save_steps else "epoch")
        self.save_steps = self.save_steps or self.eval_steps or 500
        validates = self.eval_strategy != "no"
        keeps_best = validates and self.save_strategy != "no"
        if self.load_best_model_at_end and not keeps_best:
            raise CycleCoTError("load_best_model_at_end needs an eval_strategy and a save_strategy other than 'no'.")
        if (self.early_stopping_patience or self.eval_on_start or self.save_strategy == "best") and not validates:
            raise CycleCoTError("Early stopping, eval_on_start and saving the best need an eval_strategy, not 'no'.")
        keeps_best &= self.load_best_model_at_end is not False
        if self.early_stopping_patience is None:
            self.early_stopping_patience = PATIENCE if keeps_best else 0
        self.eval_on_start = validates and self.eval_on_start is not False
        self._metric_is_default = validates and not self.metric_for_best_model
        self.metric_for_best_model = self.metric_for_best_model or ("loss" if validates else None)
        self.auto_find_batch_size = False  # the trainer always splits a batch that does not fit, with the same gradient
        self.use_cpu |= not torch.accelerator.is_available()  # several processes on a CPU need this said

        # The parent asks for equal strategies. Our trainer saves after each validation instead.
        self.load_best_model_at_end = False
        super().__post_init__()
        self.load_best_model_at_end = keeps_best
        use_one_gpu(self)
        if self.shard_base and self.world_size == 1:
            raise CycleCoTError("shard_base needs several processes. Start them with torchrun or accelerate launch.")
        self.fast_path &= not self.shard_base  # its passes differ between the processes

    @property
    def cache_folder(self) -> Path | None:
        """Where runs share what they have computed, if they do."""
        folder = Path(self.states_cache_dir or Path(HF_ASSETS_CACHE, "cyclecot")).expanduser()
        return folder if self.cache_states else None

    @property
    def rows_per_update(self) -> int:
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def fit_to(self, config: CycleCoTConfig, examples: Sequence[Example]) -> None:
        """Set the defaults that depend on the model and on the training rows."""
        rows, to_see = len(examples), ROWS_TO_SEE
        is_json = config.answer_kind == "json" or config.category_field is not None
        if config.projector == "classifier" and not is_json:  # the base only has to learn to say each label
            to_see = max(ROWS_TO_SEE // 4, ROWS_FOR_A_LABEL * len({example.answer for example in examples}))
        if isinstance(self.num_train_epochs, DefaultEpochs):
            epochs = 2 if config.has_papers_projector else min(math.ceil(to_see / rows), MOST_EPOCHS)
            self.num_train_epochs = DefaultEpochs(epochs)
        if self._metric_is_default and config.is_anchored:  # align and cycle keep falling while lm overfits
            self.metric_for_best_model = "lm"

    def choice_of_best(self) -> dict[str, Any]:
        """The flags that decide which checkpoint a run ends with. None stands for the default."""
        validates, keeps = self.eval_strategy != "no", self.load_best_model_at_end
        patience = self.early_stopping_patience
        return {
            "metric_for_best_model": self.metric_for_best_model if validates and not self._metric_is_default else None,
            "early_stopping_patience": None if patience == (PATIENCE if keeps else 0) else patience,
            "load_best_model_at_end": False if validates and not keeps else None,
        }

    def updates_per_epoch(self, rows: int) -> int:
        batches = (math.floor if self.dataloader_drop_last else math.ceil)(
            rows / self.train_batch_size / self.world_size
        )
        return math.ceil(batches / self.gradient_accumulation_steps)

    def updates(self, rows: int) -> int:
        return self.max_steps if self.max_steps > 0 else math.ceil(self.num_train_epochs * self.updates_per_epoch(rows))

    def meets_rows_again(self, rows: int) -> bool:
        """Whether keeping prefixes pays. A process meets a row in one of every `world_size` epochs."""
        return self.cache_prefixes or self.updates(rows) > self.updates_per_epoch(rows) * self.world_size

    def _check(self) -> None:
        for name, (accepted, why) in REFUSED.items():
            if getattr(self, name) not in accepted:
                raise CycleCoTError(f"{name}={getattr(self, name)!r} cannot be honoured: {why}. Leave it out.")
        for plugin in ("FSDP", "DEEPSPEED"):
            if os.environ.get(f"ACCELERATE_USE_{plugin}", "").lower() == "true":
                raise CycleCoTError(f"Accelerate's {plugin} plugin cannot be honoured: {SHARDING}. Launch without it.")
        for name in ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"):
            check_count(name, getattr(self, name), 1)
        for name in ("seed", "data_seed"):
            if check_count(name, getattr(self, name) or 0) >= 2**32:
                raise CycleCoTError(f"{name} must be below 2**32.")
        if self.cache_prefixes and not self.cache_states:
            raise CycleCoTError("cache_prefixes needs the folder that cache_states=False turns off. Leave one out.")
        check_count("max_length", self.max_length, 1)
        check_count("early_stopping_patience", self.early_stopping_patience or 0)
        for name in ("learning_rate", "prefix_cache_gb", "num_train_epochs"):
            if not 0 <= getattr(self, name) < math.inf:
                raise CycleCoTError(f"{name} must be a number, 0 or more, not {getattr(self, name)!r}.")
        if self.max_steps == 0 or (self.max_steps < 0 and self.num_train_epochs == 0):
            raise CycleCoTError("This would train for no step. Raise num_train_epochs or max_steps.")
        if self.eval_max_new_tokens is not None:
            check_count("eval_max_new_tokens", self.eval_max_new_tokens, 1)
        if self.metric_for_best_model and self.greater_is_better is None:
            self.greater_is_better = self.metric_for_best_model.rpartition("_")[2] not in LOSS_TERMS


@dataclass
class StageArguments:
    """Of the stages before and after ordinary training."""

    rationales: str = flag(
        "auto",
        "Train on the data's steps, or on the base's own correct samples. auto turns to those if the steps do harm.",
        choices=("auto", "given", "self"),
    )
    rationale_samples: int = flag(4, "Rationales that the base samples for each question, with --rationales self.")
    rationale_max_tokens: int = flag(320, "The most tokens in such a rationale.")
    reinforce_steps: int = flag(0, "Then take this many optimizer steps of GRPO, which rewards a right answer.")
    reinforce_samples: int = flag(8, "The answers to each question that such a step compares.")
    reinforce_learning_rate: float = flag(1e-4, "Its learning rate at the start.")
    reinforce_max_tokens: int = flag(256, "The longest of those answers. One that is cut off is wrong.")

    def __post_init__(self) -> None:
        for name in ("rationale_samples", "rationale_max_tokens", "reinforce_max_tokens"):
            check_count(name, getattr(self, name), 1)
        check_count("reinforce_steps", self.reinforce_steps)
        check_count("reinforce_samples", self.reinforce_samples, 2)
        if not 0 <= self.reinforce_learning_rate < math.inf:
            raise CycleCoTError(f"reinforce_learning_rate must be 0 or more, not {self.reinforce_learning_rate}.")
