"""What a benchmark, the generated problems and a user's data have in common once they are read."""

from dataclasses import dataclass, field

from .splits import Splits
from .task import Task


@dataclass
class Source:
    task: Task
    origin: str  # where the rows came from, with no absolute path
    splits: Splits
    absent: dict[str, str] = field(default_factory=dict)  # for a split with no rows: why, and what to do
    notes: list[str] = field(default_factory=list)
    columns: str = ""  # which of a user's columns took which role
    is_whole: bool = False  # whether the test split is all of a user's file
