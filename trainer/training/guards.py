"""How every trainer here stops and resumes: on Ctrl-C, on a loss that is not finite, and when memory runs out."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import EarlyStoppingCallback, TrainerCallback, TrainingArguments

from ...model.errors import CycleCoTError
from ..system.memory import is_out_of_memory
from .callbacks import SaveAfterValidation, SaveOnInterrupt, has_ended
from .checkpoints import check_same_choice, last_checkpoint


class DivergedError(CycleCoTError):
    """These settings cannot be trained with, however often that is tried."""


class Guarded:
    """A mixin for a `Trainer`, whose callbacks must come from `with_guards`."""

    _to_save_memory = "Lower --per_device_train_batch_size and raise --gradient_accumulation_steps"

    def with_guards(
        self, callbacks: Iterable[TrainerCallback], args: TrainingArguments, stopper: type = EarlyStoppingCallback
    ) -> list[TrainerCallback]:
        self._interrupt = SaveOnInterrupt()
        callbacks = [*callbacks, SaveAfterValidation(), self._interrupt]
        patience = getattr(args, "early_stopping_patience", 0)
        if patience and not any(isinstance(one, EarlyStoppingCallback) for one in callbacks):
            callbacks.append(stopper(patience))
        return callbacks

    def get_batch_samples(self: Any, *args: Any, **kwargs: Any) -> tuple[list, Any]:
        if has_ended(self.state, self.callback_handler.callbacks):
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **kwargs)  # type: ignore[misc]

    def check_finite(self: Any, values: Tensor, what: str) -> None:
        if not values.isfinite().all():
            last = last_checkpoint(Path(self.args.output_dir))
            raise DivergedError(
                f"The {what} is not finite after {self.state.global_step} steps. Lower the learning rate, or use "
                "bfloat16 or float32 in place of float16." + (f" The last good checkpoint is {last}." if last else "")
            )

    def check_step(self: Any, loss: Tensor, interrupted: Tensor) -> None:
        """Both are sums over the processes, so that all of them stop together."""
        self._interrupt.agreed = bool(interrupted)
        self.check_finite(loss, "loss")
        if self.accelerator.sync_gradients and self.accelerator.scaler is None:  # float16's scaler expects overflows
            gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
            self.check_finite(torch.nn.utils.get_total_norm(gradients), "gradient")

    def train(self: Any, resume_from_checkpoint: Any = None) -> Any:
        if resume_from_checkpoint:
            check_same_choice(Path(resume_from_checkpoint), self.args.metric_for_best_model)
        on_start = self.args.eval_on_start
        self.args.eval_on_start &= not resume_from_checkpoint
        try:
            with self._interrupt.listening():
                return super().train(resume_from_checkpoint and str(resume_from_checkpoint))  # type: ignore[misc]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise CycleCoTError(f"Memory ran out. {self._to_save_memory}, or use --activation_checkpointing.") from None
        finally:
            self.args.eval_on_start = on_start


class GuardedSteps(Guarded):
    """The same, for a trainer that keeps its own `training_step`."""

    def training_step(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)  # type: ignore[misc]
        self.check_step(*self.accelerator.reduce(torch.stack([loss, loss.new_tensor(self._interrupt.asked)]), "sum"))
        return loss
