"""Samples and held-out rows that are the same on every machine, for every model and every training seed."""

import hashlib
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from .example import Example, transcript
from .statements import stated_answer
from .wording import without_punctuation

Key = Callable[[Example], str]
Splits = dict[str, list[Example]]
SPLITS = ("train", "validation", "test")
FEW_TWINS = 4  # in more rows than this, a question may be a stock phrase
_PUNCTUATION = re.compile(r"(?<!\d)[\s.,:;!?'\"‘’“”]+|[\s.,:;!?'\"‘’“”]+(?!\d)")  # but not between two digits


def rank(purpose: str, text: str) -> bytes:
    """A place in a fixed random order. Unlike `random.shuffle`, it cannot change with Python's version."""
    return hashlib.blake2b(f"{purpose}:{text}".encode(), digest_size=8).digest()


def question_key(example: Example) -> str:
    """Equal for questions that differ only in letter case, spacing, punctuation or Unicode form."""
    return without_punctuation(transcript(example.question, example.history))


def exchanges(example: Example, with_earlier: bool = False) -> set[tuple[str, str]]:
    """Its question with its answer, whatever came before them.

    `with_earlier` adds those of its chat, unless they are examples themselves.
    """
    pairs = {(example.prompt, example.answer), (example.prompt, example.reply or example.answer)}
    for asked, said in pairwise(example.history or () if with_earlier and not example.chat else ()):
        if (asked["role"], said["role"]) == ("user", "assistant"):
            pairs |= {(asked["content"], text) for text in (said["content"], stated_answer(said["content"])) if text}
    return {(without_punctuation(question), without_punctuation(answer) or answer) for question, answer in pairs}


def stock_questions(examples: Sequence[Example]) -> set[str]:
    """Those such as "Thanks" or "Is this spam?", which end many chats and leave the matter to what came before."""
    answers = defaultdict(list)
    for example in examples:
        if example.history:
            answers[without_punctuation(example.prompt)].append(without_punctuation(example.answer))
    return {
        question
        for question, given in answers.items()
        if len(given) > FEW_TWINS and (len(set(given)) > 1 or len(given) > len(examples) / 2)
    }


def _twin_keys(examples: Sequence[Example]) -> list[set[object]]:
    """Two examples share a key if training on one would give the other away."""
    if not any(example.history for example in examples):
        return [{question_key(example)} for example in examples]
    stock, held = stock_questions(examples), [exchanges(example, with_earlier=True) for example in examples]
    in_chats = Counter(without_punctuation(example.prompt) for example in examples if example.chat)
    stock |= {question for question, count in in_chats.items() if count > FEW_TWINS}  # such as the "Hi" that opens many
    rows = Counter(pair for pairs in held for pair in pairs)
    most = max(FEW_TWINS, len(examples) / 2)  # a worked example that opens every chat must not tie them all together
    asked = {pair for one in examples for pair in exchanges(one) if pair[0] not in stock and rows[pair] <= most}
    keys: list[set[object]] = []
    for example, pairs in zip(examples, held, strict=True):
        keys.append({example.chat or question_key(example), *(pairs & asked)})
        is_opening = all(message["role"] == "system" for message in example.history or ())
        if example.chat and is_opening and without_punctuation(example.prompt) not in stock:
            keys[-1].add(question_key(example))
    return keys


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
    names = [one.chat or _PUNCTUATION.sub("", transcript(one.question, one.history).casefold()) for one in examples]
    smaller: dict[str, str] = {}
    first: dict[object, str] = {}

    def smallest(name: str) -> str:
        while name in smaller:
            smaller[name], name = smaller.get(smaller[name], smaller[name]), smaller[name]
        return name

    for keys, name in zip(_twin_keys(examples), names, strict=True):
        for key in keys:
            low, high = sorted(map(smallest, (name, first.setdefault(key, name))))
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


def remove_overlaps(splits: Splits, notes: list[str], key: Key | None = None) -> None:
    """Leave each question in one split only. The test split stays whole, and validation comes before training."""
    rows = [example for name in SPLITS for example in splits.get(name, ())]
    keys: Iterator[set] = iter([{key(example)} for example in rows] if key else _twin_keys(rows))
    keyed = {name: [(example, next(keys)) for example in splits.get(name, ())] for name in SPLITS}
    for name, before in (("validation", ["test"]), ("train", ["validation", "test"])):
        taken = {one for other in before for _, its_keys in keyed[other] for one in its_keys}
        kept = [example for example, its_keys in keyed[name] if taken.isdisjoint(its_keys)]
        if removed := len(keyed[name]) - len(kept):
            splits[name], others = kept, " or ".join(before)
            notes.append(f"Left out {removed:,} of the {name} rows, whose questions are also in the {others} split.")
