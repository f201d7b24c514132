"""Coconut (Hao et al. 2024), with the base trained through LoRA.

Stage k replaces the first k written steps by k · c latent ones, where c = num_thoughts / latent_stages. Stage 0 is
ordinary fine-tuning. The stages share the optimizer steps equally, and each has a new optimizer and schedule.
"""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....modeling_cyclecot import CycleCoTForCausalLM
from ...data import Example
from ..checkpoints import STAGE_FOLDER, last_checkpoint
from .job import Job, Trained

logger = logging.getLogger(__name__)


def without_steps(examples: Sequence[Example], count: int) -> list[Example]:
    """A step is a line of the rationale."""

    def rest(rationale: str) -> str | None:
        return "\n".join([line for line in rationale.splitlines() if line.strip()][count:]) or None

    return [replace(one, rationale=rest(one.rationale)) if count and one.rationale else one for one in examples]


def stage_of(job: Job, stage: int) -> Job:
    """The last stage writes to the run's own folder, and the others to subfolders."""
    args, checkpoint = copy.copy(job.args), job.checkpoint
    args.max_steps = math.ceil(job.args.updates(len(job.rows)) / (1 if job.is_trained else job.latent_stages + 1))
    args.data_seed = ((args.seed if args.data_seed is None else args.data_seed) + 1000 * stage) % 2**32
    if stage < job.latent_stages:
        args.output_dir = str(Path(args.output_dir, STAGE_FOLDER.format(stage)))
        args.push_to_hub = False
        checkpoint = last_checkpoint(Path(args.output_dir)) if job.goes_on else None
    rows, validation = without_steps(job.rows, stage), without_steps(job.validation, stage)
    return replace(job, args=args, rows=rows, validation=validation, checkpoint=checkpoint)


def train(model: CycleCoTForCausalLM, job: Job) -> Trained:
    last = job.latent_stages
    per_stage = model.config.num_thoughts // last
    for stage in [last] if job.checkpoint or job.is_trained else range(last + 1):
        model.config.num_thoughts = stage * per_stage
        logger.info("Stage %d of 0 to %d: %d latent steps.", stage, last, model.config.num_thoughts)
        trainer = stage_of(job, stage).run(model)
    summary = trainer.summary()
    summary |= {"latent_stages": last, "updates_in_last_stage": summary["updates"]}
    whole_run = {"updates": None, "epochs": None, "validation_loss_before": None}  # which one stage cannot tell
    return {"training": summary | whole_run, "notes": trainer.notes}
