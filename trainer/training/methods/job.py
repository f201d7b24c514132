"""One run's training, and the usual way to do it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ....modeling_cyclecot import CycleCoTForCausalLM
from ...data import Example
from ...evaluation.metrics import Metric
from ..arguments import CycleCoTTrainingArguments
from ..trainer import CycleCoTTrainer

Trained = dict[str, Any]  # "training" and "notes", as the card shows them


@dataclass
class Job:
    """One run's training."""

    args: CycleCoTTrainingArguments
    rows: list[Example]
    validation: list[Example]
    callbacks: list[TrainerCallback]
    checkpoint: Path | None = None  # to resume from
    goes_on: bool = False  # the output folder holds the start of this very run
    latent_stages: int = 1
    metric: Metric | None = None
    is_trained: bool = False  # the model comes from an earlier run

    def run(self, model: CycleCoTForCausalLM) -> CycleCoTTrainer:
        options: dict[str, Any] = {"callbacks": self.callbacks, "compute_metrics": self.metric}
        trainer = CycleCoTTrainer(model, self.args, self.rows, self.validation or None, **options)
        trainer.train(self.checkpoint or False)
        return trainer


def train_once(model: CycleCoTForCausalLM, job: Job) -> Trained:
    trainer = job.run(model)
    return {"training": trainer.summary(), "notes": trainer.notes}
