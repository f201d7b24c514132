"""When checkpoints are written, and when a run stops."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments


def has_ended(state: TrainerState, callbacks: list[Any]) -> bool:
    """Whether a run was resumed from the checkpoint at which it had ended."""
    stoppers = [one for one in callbacks if isinstance(one, EarlyStoppingCallback)]
    stopped = any(one.early_stopping_patience_counter >= one.early_stopping_patience for one in stoppers)
    return bool(state.global_step) and (stopped or state.global_step >= state.max_steps)


class AtStart(TrainerCallback):
    """Acts just before the first optimizer step, when nothing is left to be refused."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.should_save:
            self.action()


class StopOnOneSet(EarlyStoppingCallback):
    """Each validation set is reported alone, and the parent would warn of all but one."""

    def on_evaluate(self, args: TrainingArguments, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:  # type: ignore[override]
        if f"eval_{args.metric_for_best_model}" in metrics:
            super().on_evaluate(args, state, control, metrics, **kwargs)


class SaveAfterValidation(TrainerCallback):
    """Any validation may find the best model, so each needs its checkpoint."""

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save |= args.load_best_model_at_end and state.global_step > 0


class SaveOnInterrupt(TrainerCallback):
    """Ctrl-C lets the optimizer step finish and saves it before the run stops. A second Ctrl-C stops it at once."""

    def __init__(self) -> None:
        self.asked = False  # in this process
        self.agreed = False  # by all processes, at the end of an optimizer step

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note(*_: Any) -> None:
            self.asked = True
            with suppress(OSError):  # not through the logger, whose lock the interrupted code may hold
                os.write(2, b"\nStopping once this step is saved. Press Ctrl-C again to stop now.\n")
            signal.signal(signal.SIGINT, signal.default_int_handler)

        self.asked = self.agreed = False
        # Only the main thread gets signals, and a caller's own handler stays in charge.
        main = threading.current_thread() is threading.main_thread()
        if ours := main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.asked or self.agreed:  # it came too late to stop the training, but it stops what would follow
            raise KeyboardInterrupt

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # At an epoch's end the checkpoint comes after the validation, so that a resumed run does not miss that.
        epoch_saves = args.save_strategy == "epoch" or (args.load_best_model_at_end and args.eval_strategy == "epoch")
        epoch_ends = float(state.epoch or 0).is_integer() or control.should_training_stop
        control.should_save |= self.agreed and not (epoch_ends and epoch_saves)

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.agreed:
            raise KeyboardInterrupt(f"Step {state.global_step} of {state.max_steps} is saved.")
