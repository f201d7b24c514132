"""Test splits for the benchmarks that are published without one."""

import re
from itertools import combinations

from .example import Example
from .splits import Splits, hold_out

_COMMON_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a all an and are at did do does each for had has have he her his how if in is it left many more much now of "
        "on she some than the then there they to total was were with",
    )
)
STRATEGYQA_FIRST_ID = "b8677742616fef051f00"


def last_fifth(examples: list[Example], notes: list[str]) -> Splits:
    """StrategyQA's test rows in the paper are the last fifth of the official training file."""
    if examples and examples[0].id != STRATEGYQA_FIRST_ID:
        notes.append(
            "This copy of StrategyQA is not in the official order, so its test rows are not the paper's. "
            "Use --data_dir with the official file, cut in two."
        )
    cut = len(examples) * 4 // 5
    return {"train": examples[:cut], "test": examples[cut:]}


def stories(examples: list[Example]) -> dict[str, str]:
    """For each id, its story's name. Two problems tell one story if they share 35 % of their less common words."""
    words = {e.id: frozenset(re.findall(r"[a-z]+", e.question.lower())) - _COMMON_WORDS for e in examples}
    story = {id: {id} for id in words}
    for (one, these), (other, those) in combinations(words.items(), 2):
        shared = len(these & those)
        if shared >= 0.35 * (len(these) + len(those) - shared) and story[one] is not story[other]:
            joined = story[one] | story[other]
            story.update(dict.fromkeys(joined, joined))
    return {id: min(members) for id, members in story.items()}


def in_published_order(examples: list[Example], notes: list[str]) -> Splits:
    return {"test": sorted(examples, key=lambda example: (len(example.id), example.id))}  # the Hub's copy is shuffled


def by_story(examples: list[Example], notes: list[str]) -> Splits:
    """SVAMP varies each story about ten times, so whole stories are held out: 30 % for test and 7 % for validation."""
    examples = in_published_order(examples, notes)["test"]
    story = stories(examples)
    rest, test = hold_out(examples, len(examples) * 3 // 10, lambda example: story[example.id])
    train, validation = hold_out(rest, len(rest) // 10, lambda example: story[example.id])
    return {"train": train, "validation": validation, "test": test}
