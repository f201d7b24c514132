"""What a kind of assistant adds to training. The kind names its own class, as `Assistant.teacher`."""

import pkgutil

from torch import Tensor

from ...model.batches import PerRow
from ...modeling_cyclecot import CycleCoTForCausalLM
from .arguments import CycleCoTTrainingArguments
from .encoding import Batch, Row, Rows


class Teacher:
    """This one adds nothing."""

    def __init__(self, model: CycleCoTForCausalLM, args: CycleCoTTrainingArguments) -> None:
        self.model = model

    def check(self, rows: Rows) -> None:
        """Refuse training rows that cannot teach it. The model may have no weights."""

    def prepare(self, rows: Rows) -> None:
        """Fit what must be fitted before the first step."""

    def take_fast_path(self, longest: int) -> None:
        """The trainer does, on rows of up to `longest` tokens."""

    def teach(self, batch: Batch) -> tuple[PerRow | None, dict[str, Tensor]]:
        """The assistant's states, where they come for free, and further summed losses, which are divided like `lm`."""
        return None, {}

    def shown(self, row: Row) -> dict[str, str]:
        """What the assistant learns from a row, for a dry run."""
        return {}


def teacher_of(model: CycleCoTForCausalLM, args: CycleCoTTrainingArguments) -> Teacher:
    name = model.assistant_module and model.assistant_module.teacher
    return (pkgutil.resolve_name(name) if name else Teacher)(model, args)
