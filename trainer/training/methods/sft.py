"""TRL's `SFTTrainer` on our rows and arguments, validating and stopping as `CycleCoTTrainer` does."""

from dataclasses import fields
from typing import Any

import torch
from accelerate.utils import send_to_device
from datasets import Dataset
from peft import PeftModel
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput
from trl import SFTConfig, SFTTrainer

from ...system.private import Quiet, use_one_gpu
from ..answers import Answers
from ..arguments import CycleCoTTrainingArguments
from ..checks import explained_settings
from ..encoding import Row, Rows, collate, size_of
from ..fast_path import FastPath
from ..guards import GuardedSteps


def as_dataset(rows: list[Row]) -> Dataset:
    return Dataset.from_dict({"input_ids": [row.ids.tolist() for row in rows], "labels": [row.labels for row in rows]})


class QuietSFTTrainer(Quiet, SFTTrainer):
    pass


def sft_config(args: CycleCoTTrainingArguments) -> SFTConfig:
    shared = {item.name: getattr(args, item.name) for item in fields(TrainingArguments) if item.init}
    # The run uploads, and checkpoints activations. TRL's checkpoints hold its arguments, so these get no token.
    shared |= {"push_to_hub": False, "hub_token": None, "load_best_model_at_end": False}
    shared |= {"activation_checkpointing": False, "gradient_checkpointing": None}
    config = SFTConfig(**shared, max_length=None, dataset_kwargs={"skip_prepare_dataset": True})
    config.load_best_model_at_end = bool(args.load_best_model_at_end)
    use_one_gpu(config)
    return config


class LoraTrainer(GuardedSteps, Quiet, SFTTrainer):  # type: ignore[misc]
    def __init__(
        self,
        model: PeftModel,
        args: CycleCoTTrainingArguments,
        rows: Rows,
        validation: Rows | None,
        answers: Answers,
        callbacks: list[TrainerCallback],
        fast_path: FastPath | None = None,
    ) -> None:
        self._fast_path, self._validation = fast_path, validation or Rows()
        self._answers, tokenizer = answers, answers.model.tokenizer
        callbacks = self.with_guards(callbacks, args)
        datasets: Any = {"train_dataset": as_dataset(rows), "eval_dataset": validation and as_dataset(validation)}
        with explained_settings():
            super().__init__(model, sft_config(args), processing_class=tokenizer, callbacks=callbacks, **datasets)

    def compute_loss(
        self, model: torch.nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._fast_path is None:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        with self.accelerator.autocast():
            nll = self._fast_path(**{name: inputs[name] for name in ("input_ids", "attention_mask", "labels")})[0]
        tokens = size_of([inputs]).tokens if num_items_in_batch is None else int(num_items_in_batch)
        return (nll / tokens).to(self.args.device)

    @torch.no_grad()
    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **_: Any) -> EvalLoopOutput:
        """The mean over all target tokens. The parent's mean over batches could not be compared with other methods."""
        model: Any = self.model.eval()  # type: ignore[union-attr]
        share, size = self._validation[self.args.process_index :: self.args.world_size], self.args.eval_batch_size
        sums = torch.zeros(2, device=self.args.device)
        for start in range(0, len(share), size):
            batch = send_to_device(collate(share[start : start + size]), self.args.device)
            del batch["conversations"]  # there is no assistant
            tokens = size_of([batch]).tokens
            loss = self.compute_loss(model, batch) if self._fast_path else model(**batch, use_cache=False).loss
            sums += sums.new_tensor([float(loss) * tokens, tokens])
        nll, tokens = self.accelerator.reduce(sums, "sum")
        self.check_finite(nll, "validation loss")
        terms = {"loss": float(nll / tokens), "lm": float(nll / tokens), "align": 0.0, "cycle": 0.0}
        terms |= self._answers.validate(self._validation)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in terms.items()}
        return EvalLoopOutput(None, None, metrics, len(self._validation))  # type: ignore[arg-type]
