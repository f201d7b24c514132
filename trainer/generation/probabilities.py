"""The probability of every allowed answer, from the same logits as the confidence of the one that was written."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from scipy.special import softmax

from .arguments import GenerationArguments
from .decoding import Request
from .engines import generate_completions
from .forms import Path
from .guides import Script
from .loading import Reasoner


def answer_probabilities(
    reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, temperature: float
) -> Iterator[list[float]]:
    """For each request, those of the answers that its constraint lists, after any rationale that the model writes."""
    written: dict[int, Any] = dict(generate_completions(reasoner, requests, args))
    scripts = [(index, script) for index, one in written.items() for script in _scripts(one)]
    others = [replace(requests[index], script=script) for index, script in scripts]
    args = replace(args, max_new_tokens=max((len(script.ids) for _, script in scripts), default=1))
    # An answer's own shares stand, so that no rounding sets its probability apart from its confidence.
    shares = {index: _shares(one, temperature) for index, one in written.items()}
    for place, completion in generate_completions(reasoner, others, args):
        index = scripts[place][0]
        shares[index] = _shares(completion, temperature) | shares[index]
    for index in range(len(requests)):
        paths, known = written[index].answer.form.paths, shares[index]
        yield [math.prod(known.get(path[: end + 1], 1.0) for end in range(len(path))) for path in paths]


def _scripts(completion: Any) -> Iterator[Script]:
    """A few other answers, which pass all the forks of the tree that this one did not."""
    tree, start = completion.answer.form, completion.answer.start
    passed = set(tree.forks(tuple(completion.ids[start:])))
    for path in sorted(tree.paths, key=lambda path: -len(tree.forks(path))):
        if not passed.issuperset(forks := tree.forks(path)):
            passed.update(forks)
            yield Script((*completion.ids[:start], *path), tree, start)


def _shares(completion: Any, temperature: float) -> dict[Path, float]:
    """The probability of each branch at an answer's forks, by the tokens down to it."""
    answer = completion.answer
    shares: dict[Path, float] = {}
    for fork, logits in zip(answer.form.forks(tuple(completion.ids[answer.start :])), answer.forks, strict=True):
        chances = softmax([logit / temperature for logit in logits]).tolist()
        shares |= {(*fork, token): one for token, one in zip(answer.form.branches[fork], chances, strict=True)}
    return shares
