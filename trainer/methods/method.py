"""What the methods have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ..arguments import CycleCoTTrainingArguments
from ..cyclecot_trainer import CycleCoTTrainer
from ..data import Example

Trained = dict[str, Any]  # "training" and "notes", as the card shows them

# The settings of each part. A method without the part has no use for them.
AUXILIARY_LOSSES = {"lambda_align", "lambda_cycle", "distance", "detach_align_target"}
PROJECTORS = {"projector", "bottleneck_size"}
SIZE = {"initial_gain", "thought_size"}
ASSISTANT = {
    "assistant_model",
    "assistant_revision",
    "placeholder_token_id",
    "states_position",
    "assistant_cue",
    *PROJECTORS,
    *AUXILIARY_LOSSES,
}


@dataclass
class Job:
    """One run's training."""

    args: CycleCoTTrainingArguments
    rows: list[Example]
    validation: list[Example]
    callbacks: list[TrainerCallback]
    checkpoint: Path | None = None  # to go on from
    goes_on: bool = False  # the output folder holds the start of this very run
    latent_stages: int = 1

    def run(self, model: Any) -> CycleCoTTrainer:
        trainer = CycleCoTTrainer(model, self.args, self.rows, self.validation or None, callbacks=self.callbacks)
        trainer.train(str(self.checkpoint) if self.checkpoint else False)
        return trainer


def train_once(model: Any, job: Job) -> Trained:
    trainer = job.run(model)
    return {"training": trainer.summary(), "notes": trainer.notes}


@dataclass(frozen=True)
class Method:
    title: str
    summary: str  # opens its card, with {base} and {assistant} filled in
    unused: set[str]  # settings that it ignores, so that one recipe serves every method
    train: Callable[[Any, Job], Trained] = train_once
