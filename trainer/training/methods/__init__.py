"""The ways to train a method. Its declaration in `model.methods` names one."""

from . import coconut, lora
from .job import Job, train_once

__all__ = ["TRAININGS", "Job"]

TRAININGS = {"once": train_once, "in_stages": coconut.train, "peft": lora.train}
