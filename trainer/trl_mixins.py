"""What every use of TRL's trainers here has in common."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors_cyclecot import CycleCoTError
from .callbacks import SaveOnInterrupt, has_ended
from .checks import check_finite
from .evaluation.memory import is_out_of_memory


class Quiet:
    """It sends no usage report, and writes no card of its own."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        pass


class Guarded(Quiet):
    """It stops and goes on as `CycleCoTTrainer` does. `_interrupt` must be among its callbacks."""

    _interrupt: SaveOnInterrupt
    _to_save_memory: str

    def get_batch_samples(self: Any, *args: Any, **kwargs: Any) -> tuple[list, Any]:
        if has_ended(self.state, self.callback_handler.callbacks):
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **kwargs)  # type: ignore[misc]

    def training_step(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)  # type: ignore[misc]
        total, asked = self.accelerator.reduce(torch.stack([loss, loss.new_tensor(self._interrupt.asked)]), "sum")
        self._interrupt.agreed = bool(asked)
        check_finite(total, "loss", self.state.global_step, Path(str(self.args.output_dir)))
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        if self.accelerator.sync_gradients and self.accelerator.scaler is None:  # float16's scaler expects overflows
            norm = torch.nn.utils.get_total_norm(gradients)
            check_finite(norm, "gradient", self.state.global_step, Path(str(self.args.output_dir)))
        return loss

    def train(self: Any, resume_from_checkpoint: str | None = None) -> Any:
        self.args.eval_on_start &= not resume_from_checkpoint
        try:
            with self._interrupt.listening():
                return super().train(resume_from_checkpoint)  # type: ignore[misc]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise CycleCoTError(f"Memory ran out. {self._to_save_memory}, or use --activation_checkpointing.") from None
