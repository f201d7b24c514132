"""Arithmetic word problems made from a seed, so that a first run needs no dataset."""

import random
import re
from itertools import cycle, islice
from pathlib import Path

import yaml

from .example import Example
from .task import usual_task

TASK = usual_task("word_problems", "Generated word problems", "number", card="word_problems")
_TEXTS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
NAMES, THINGS = _TEXTS["names"], _TEXTS["things"]


def _work(formula: str, numbers: dict[str, int]) -> list[tuple[int, str, int, int]]:
    """Each step as (left, operator, right, result)."""
    steps, left = [], numbers["a"]
    for operator, name in re.findall(r"(\W)(\w)", formula):
        right = numbers[name]
        result = {"+": left + right, "-": left - right, "*": left * right, "/": left // right}[operator]
        steps.append((left, operator, right, result))
        left = result
    return steps


def _problem(template: str, rng: random.Random, id: str) -> Example:
    def below(limit: int) -> int:  # of all its methods, Python promises only `random()` to stay the same
        return int(rng.random() * limit)

    formula, story = (part.strip() for part in template.split("|"))
    while True:
        numbers = {"a": 2 + below(8 if formula[1] in "*/" else 24), "b": 2 + below(8), "c": 2 + below(8)}
        if formula[1] == "/":
            numbers["a"] *= numbers["b"]
        steps = _work(formula, numbers)
        first, second = NAMES[below(len(NAMES))], NAMES[below(len(NAMES))]
        if first != second and all(result >= 2 for *_, result in steps):
            break
    question = story.format(P=first, Q=second, x=THINGS[below(len(THINGS))], **numbers)
    rationale = "\n".join("{} {} {} = {}".format(*step) for step in steps)
    return Example(question, str(steps[-1][-1]), rationale, id=id)


def generate(split: str) -> list[Example]:
    """The split's problems, all different. They take the templates in turn, and no two splits share a template."""
    rng = random.Random(f"word problems {split}")
    problems: dict[str, Example] = {}
    for template in islice(cycle(_TEXTS["templates"][split]), _TEXTS["sizes"][split]):
        while (problem := _problem(template, rng, f"{split}-{len(problems)}")).question in problems:
            pass
        problems[problem.question] = problem
    return list(problems.values())
