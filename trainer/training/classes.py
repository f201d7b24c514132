"""What a classifier can learn of a task's examples."""

from collections.abc import Sequence

from ..data import Example, Task
from ..data.cells import parsed
from ..data.labels import is_closed_set


def categories_of(examples: Sequence[Example]) -> list[str] | None:
    """Where all answers are JSON objects: the values of their first field that always holds one of a few words."""
    objects = [parsed(example.answer) for example in examples]
    if not objects or not all(isinstance(one, dict) for one in objects):
        return None
    columns = ([one.get(key) for one in objects] for key in objects[0])
    return next((one for one in columns if all(isinstance(x, str) for x in one) and is_closed_set(one)), None)


def suits_classifier(task: Task, examples: Sequence[Example]) -> bool:
    """Whether the answer is all there is to write, and is a label or holds one that has a few rows on average."""
    if not all(example.is_answer_alone for example in examples):
        return False
    if task.kind == "label":
        return 2 <= len({example.answer for example in examples}) <= len(examples) / 2
    return task.kind == "json" and categories_of(examples) is not None
