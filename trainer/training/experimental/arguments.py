"""The settings of the stages before and after ordinary training."""

import math
from dataclasses import dataclass

from ....configuration_cyclecot import check_count
from ....model.errors import CycleCoTError
from ...system.flags import flag


@dataclass
class StageArguments:
    rationales: str = flag(
        "given", "Train on the data's steps, or on the base's own correct samples.", choices=("given", "self")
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
