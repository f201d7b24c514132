"""What a classifier can learn of a task's examples."""

from collections import Counter
from collections.abc import Sequence

from scipy.stats import entropy

from ..data import Example, Task
from ..data.cells import parsed
from ..data.labels import is_closed_set

LARGEST_SHARE = 0.9  # of the rows, for one category: a field that is more constant tells too little


def categories_of(examples: Sequence[Example], field: str) -> list[str]:
    """That field's words, and '' for an answer that has none there."""
    return [_words(example).get(field, "") for example in examples]


def _words(example: Example) -> dict[str, str]:
    fields = answer if isinstance(answer := parsed(example.answer), dict) else {}
    return {field: value for field, value in fields.items() if isinstance(value, str)}


def category_field(examples: Sequence[Example]) -> str | None:
    """Of the fields of JSON answers that nearly always hold one of a few words, the one that tells most."""
    answers, most, bits = list(map(_words, examples)), LARGEST_SHARE * len(examples), dict[str, float]()
    for field, count in Counter(field for answer in answers for field in answer).items():
        if count > most and is_closed_set(words := [answer.get(field, "") for answer in answers]):
            counts = sorted(Counter(words).values())
            if counts[-1] <= most:
                bits[field] = entropy(counts)
    return max(sorted(bits), key=bits.__getitem__, default=None)


def suits_classifier(task: Task, examples: Sequence[Example]) -> bool:
    """Whether the answer is all there is to write, and is a label or holds one that has a few rows on average."""
    if not all(example.is_answer_alone for example in examples):
        return False
    if task.kind == "label":
        return 2 <= len({example.answer for example in examples}) <= len(examples) / 2
    return task.kind == "json" and category_field(examples) is not None
