"""A benchmark's cases, each in a process of its own."""

import contextlib
import functools
import logging
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ..system.memory import is_out_of_memory
from . import generation_cases, serving_cases, training_cases
from .setup import BenchArguments, Setup, peak_gb

logger = logging.getLogger(__name__)

Case = Callable[[Setup], dict[str, Any]]


def plan(args: BenchArguments, has_labels: bool) -> dict[str, Case]:
    train = training_cases.train
    sizes = sorted({min(size, args.questions) for size in args.batch_sizes or ()})
    parts: dict[str, dict[str, Case]] = {
        "training": {
            "plain training": on_model(train, epochs=1, fast_path=False),
            "cached training": on_model(train, epochs=2, prefix_cache_gb=1e6),
            "uncached training": on_model(train, epochs=2, prefix_cache_gb=0),
            "prompt tuning": on_model(training_cases.tune_prompt),
        },
        "evaluation": {
            f"{engine} {size}": on_model(generation_cases.evaluate, batch_size=size, plain=plain)
            for engine, plain, tried in (("engine", False, sizes), ("generate", True, [*sizes, 1]))
            for size in tried
        },
        "answer": {"answer": on_model(generation_cases.answer)},
        "draft": {"draft": on_model(generation_cases.speculate)},
        "serving": {
            "serving tasks": serving_cases.mixed,
            "serving adapters": serving_cases.lora,
            "serving with transformers": serving_cases.transformers_serve,
            **({"serving labels": serving_cases.labels} if has_labels else {}),
        },
    }
    return {name: case for part in args.parts or () for name, case in parts[part].items()}


def on_model(case: Callable[..., dict[str, Any]], **options: Any) -> Case:
    """Of a function that also takes the loaded model."""
    return functools.partial(_with_model, functools.partial(case, **options))


def _with_model(case: Callable[..., dict[str, Any]], setup: Setup) -> dict[str, Any]:
    reasoner = setup.load()
    return case(setup, reasoner) | {"peak_gb": peak_gb(reasoner.model.device)}


def in_new_process(case: Case, setup: Setup) -> dict[str, Any]:
    """Each case has its own peak of memory, and inherits no cache. One that runs out of memory gives nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure, case, setup).result()
        except BrokenProcessPool:
            logger.warning("The system ended this case's process, as it does when memory runs out.")
            return {}


def measure(case: Case, setup: Setup) -> dict[str, Any]:
    with contextlib.redirect_stdout(sys.stderr):
        try:
            return case(setup)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return {}
