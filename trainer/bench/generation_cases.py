"""Timed generation: many questions, and single answers."""

import hashlib
from collections import defaultdict
from statistics import median
from typing import Any

from tqdm.auto import tqdm

from ..generation.arguments import GenerationArguments
from ..generation.decoding import Request
from ..generation.engines import generate_completions
from ..generation.loading import Reasoner
from ..generation.plain_engine import call_generate, generate_plain
from ..generation.single_answer import speculative_options
from .limit import evaluation_limit
from .setup import Setup, now


def evaluate(setup: Setup, reasoner: Reasoner, batch_size: int, plain: bool) -> dict[str, Any]:
    args = GenerationArguments(max_new_tokens=setup.args.max_new_tokens, batch_size=batch_size)
    requests = [Request(reasoner.encode(one.prompt, args.max_new_tokens, one.history), 0) for one in setup.test]
    call_generate(reasoner, [requests[0].prompt], max_new_tokens=2)  # reads every weight once
    started = now()
    engine = generate_plain if plain else generate_completions
    completions = dict(tqdm(engine(reasoner, requests, args), total=len(requests), unit="answer"))
    seconds, tokens = now() - started, sum(completion.tokens for completion in completions.values())
    return {
        "seconds": seconds,
        "tokens": tokens,
        "limit": evaluation_limit(reasoner, setup.test, tokens),
        "texts": [hashlib.sha256(completions[row].text.encode()).hexdigest()[:6] for row in range(len(requests))],
    }


def _answer(reasoner: Reasoner, question: str, thoughts: bool, **options: Any) -> tuple[float, list[int]]:
    """The seconds and the new ids. Without thoughts, the base runs on its own, as any ordinary model does."""
    if not thoughts:
        reasoner = reasoner.with_settings(num_thoughts=0)
        reasoner.model.generate = reasoner.base.generate
    prompt, started = reasoner.encode(question, options["max_new_tokens"]), now()
    output = call_generate(reasoner, [prompt], **options)
    return now() - started, output[0, len(prompt) :].tolist()


def answer(setup: Setup, reasoner: Reasoner) -> dict[str, Any]:
    """Answers of a fixed length, with and without thoughts in turn, so that a drift of the machine meets both.

    All of the thoughts' cost falls before the first token, where it stands out from the noise of a long answer.
    """
    _answer(reasoner, setup.test[0].prompt, True, max_new_tokens=2)
    seconds: dict[str, list[float]] = defaultdict(list)
    for number, example in enumerate(tqdm(setup.test[: setup.args.repeats], unit="question")):
        for thoughts in (True, False) if number % 2 else (False, True):
            for name, length in (("first_seconds", 1), ("seconds", setup.args.max_new_tokens)):
                timed = _answer(reasoner, example.prompt, thoughts, max_new_tokens=length, min_new_tokens=length)
                seconds[name if thoughts else f"bare_{name}"].append(timed[0])
    return {name: median(times) for name, times in seconds.items()}


def speculate(setup: Setup, reasoner: Reasoner) -> dict[str, Any]:
    """Speculative decoding's seconds per token. The answers end by themselves: forced text repeats, and is easy."""
    speculative, limit = speculative_options(reasoner), {"max_new_tokens": setup.args.max_new_tokens}
    _answer(reasoner, setup.test[0].prompt, True, max_new_tokens=2)
    runs: dict[str, list[tuple[float, list[int]]]] = {"bare_seconds": [], "undrafted_seconds": [], "seconds": []}
    for example in tqdm(setup.test[: setup.args.repeats], unit="question"):
        runs["bare_seconds"].append(_answer(reasoner, example.prompt, False, **limit))
        runs["undrafted_seconds"].append(_answer(reasoner, example.prompt, True, **limit))
        runs["seconds"].append(_answer(reasoner, example.prompt, True, **limit, **speculative))
    same = [ours[1] == theirs[1] for ours, theirs in zip(runs["seconds"], runs["undrafted_seconds"], strict=True)]
    per_token = {name: sum(run[0] for run in own) / sum(len(run[1]) for run in own) for name, own in runs.items()}
    return per_token | {"same": sum(same), "answers": len(same), "tokens": sum(len(run[1]) for run in runs["seconds"])}
