"""The probability of every allowed answer, from the same logits as the confidence of the one that was written."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scipy.special import softmax

from .arguments import GenerationArguments
from .decoding import Completion, Request
from .engines import generate_completions
from .forms import Path, Tree
from .guides import Script
from .loading import Reasoner


def answer_probabilities(
    reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments
) -> Iterator[dict[str, float]]:
    """For each request, whose constraint lists its answers. They are those after its rationale, if it writes one."""
    written = dict(generate_completions(reasoner, requests, args))
    scripts = [list(_scripts(written[index])) for index in range(len(requests))]
    others = [replace(request, script=one) for request, its in zip(requests, scripts, strict=True) for one in its]
    longest = max((len(one.ids) for its in scripts for one in its), default=1)
    read = dict(generate_completions(reasoner, others, replace(args, max_new_tokens=longest)))
    in_order = (read[index] for index in range(len(others)))
    for index, (request, its) in enumerate(zip(requests, scripts, strict=True)):
        assert request.constraint
        # Its own answer comes last, so that no rounding sets its probability apart from its confidence.
        shares = _shares([*(next(in_order) for _ in its), written[index]], request.constraint.temperature)
        paths = _tree(written[index]).paths
        chances = [math.prod(shares.get(path[: end + 1], 1.0) for end in range(len(path))) for path in paths]
        yield dict(zip(request.constraint.answers, chances, strict=True))


def _tree(completion: Completion) -> Tree:
    assert completion.answer and isinstance(completion.answer.form, Tree)
    return completion.answer.form


def _forks(tree: Tree, path: Path) -> list[Path]:
    return [path[:end] for end in range(len(path)) if len(tree.branches[path[:end]]) > 1]


def _scripts(completion: Completion) -> Iterator[Script]:
    """A few other answers, which pass all the forks of the tree that this one did not."""
    assert completion.answer
    tree, start = _tree(completion), completion.answer.start
    passed = set(_forks(tree, tuple(completion.ids[start:])))
    for path in sorted(tree.paths, key=lambda path: -len(_forks(tree, path))):
        if not passed.issuperset(forks := _forks(tree, path)):
            passed.update(forks)
            yield Script((*completion.ids[:start], *path), tree, start)


def _shares(completions: Sequence[Completion], temperature: float) -> dict[Path, float]:
    """The probability of each branch, by the tokens down to it."""
    shares: dict[Path, float] = {}
    for completion in completions:
        assert completion.answer
        tree, path = _tree(completion), tuple(completion.ids[completion.answer.start :])
        for start, logits in zip(_forks(tree, path), completion.answer.forks, strict=True):
            chances = softmax([logit / temperature for logit in logits])
            shares |= {(*start, token): float(one) for token, one in zip(tree.branches[start], chances, strict=True)}
    return shares
