"""Samples and held-out rows that are the same on every machine, for every model and every training seed."""

import hashlib
import heapq
import re
from collections import Counter
from collections.abc import Callable

from .example import Example, transcript
from .wording import without_punctuation

Key = Callable[[Example], str]
Splits = dict[str, list[Example]]
SPLITS = ("train", "validation", "test")
_PUNCTUATION = re.compile(r"(?<!\d)[\s.,:;!?'\"‘’“”]+|[\s.,:;!?'\"‘’“”]+(?!\d)")  # but not between two digits


def rank(purpose: str, text: str) -> bytes:
    """A place in a fixed random order. Unlike `random.shuffle`, it cannot change with Python's version."""
    return hashlib.blake2b(f"{purpose}:{text}".encode(), digest_size=8).digest()


def question_key(example: Example) -> str:
    """Equal for questions that differ only in letter case, spacing, punctuation or Unicode form."""
    return without_punctuation(transcript(example.question, example.history))


def wording_key(example: Example) -> str:
    """Equal for questions with the same letters and digits. The built-in benchmarks' splits rest on it."""
    return re.sub(r"[\W_]+", "", example.question.casefold())


def template_key(example: Example) -> str:
    """Also equal for questions that differ only in their numbers."""
    return re.sub(r"\d+", "0", wording_key(example))


def sample(examples: list[Example], limit: int | None) -> list[Example]:
    """At most `limit` examples, in their order. A smaller sample is part of every larger one."""
    if limit is None or limit >= len(examples):
        return list(examples)
    chosen = heapq.nsmallest(limit, range(len(examples)), key=lambda i: rank("sample", examples[i].id))
    return [examples[i] for i in sorted(chosen)]


def balanced_sample(examples: list[Example], limit: int | None) -> list[Example]:
    """The same, taking each answer's rows in turn."""
    taken: Counter[str] = Counter()
    turns = {}
    for index in sorted(range(len(examples)), key=lambda i: rank("sample", examples[i].id)):
        turns[index] = taken[examples[index].answer]
        taken[examples[index].answer] += 1
    return [examples[index] for index in sorted(sorted(turns, key=turns.__getitem__)[:limit])]


def _group_names(examples: list[Example]) -> list[str]:
    """One name for all forms of a question. Names decide which rows are held out, so their spelling is fixed."""
    names = [_PUNCTUATION.sub("", transcript(one.question, one.history).casefold()) for one in examples]
    smaller: dict[str, str] = {}
    first: dict[str, str] = {}

    def smallest(name: str) -> str:
        while name in smaller:
            smaller[name], name = smaller.get(smaller[name], smaller[name]), smaller[name]
        return name

    for example, name in zip(examples, names, strict=True):
        low, high = sorted(map(smallest, (name, first.setdefault(question_key(example), name))))
        if low != high:
            smaller[high] = low
    return list(map(smallest, names))


def hold_out(examples: list[Example], size: int, key: Key | None = None) -> tuple[list[Example], list[Example]]:
    """(The rest, about `size` held-out examples). One question's or key's examples stay together, and some remain."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(map(key, examples) if key else _group_names(examples)):
        groups.setdefault(name, []).append(index)
    held: set[int] = set()
    for name in sorted(groups, key=lambda name: rank("hold out", name))[:-1]:
        if len(held) >= size:
            break
        # A group that is far too large is passed over, so that one common question cannot empty the training split.
        if len(held) + len(groups[name]) <= size + max(size // 10, 5):
            held.update(groups[name])
    if not held and len(groups) > 1:
        held.update(groups[min(groups, key=lambda name: len(groups[name]))])
    return [e for i, e in enumerate(examples) if i not in held], [examples[i] for i in sorted(held)]


def cut_validation(splits: Splits, key: Key | None = None) -> None:
    """Move a tenth of the training rows, and at most 256: enough for early stopping, and cheap after each epoch."""
    splits["train"], splits["validation"] = hold_out(splits["train"], max(1, min(len(splits["train"]) // 10, 256)), key)


def remove_overlaps(splits: Splits, notes: list[str], key: Key = question_key) -> None:
    """Leave each question in one split only. The test split stays whole, and validation comes before training."""
    taken = set(map(key, splits.get("test", ())))
    for name, others in (("validation", "the test split"), ("train", "the validation or test split")):
        if examples := splits.get(name):
            keys = list(map(key, examples))
            splits[name] = [example for example, its_key in zip(examples, keys, strict=True) if its_key not in taken]
            taken.update(keys)
            if removed := len(examples) - len(splits[name]):
                notes.append(f"Left out {removed:,} of the {name} rows, whose questions are also in {others}.")
