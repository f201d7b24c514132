"""Time training and generation beside their baselines, on the same rows and in the same precision."""

import contextlib
import functools
import logging
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ... import __version__
from ...backbones_cyclecot import LoadOptions
from ...errors_cyclecot import CycleCoTError
from ..data import DataArguments, load_data
from ..evaluation.memory import is_out_of_memory
from ..evaluation.results import read_results
from ..flags import FlagParser, fill
from ..hardware import hardware_name
from ..loading import DEFAULT_PAIR, shown_name
from ..storage import write_json
from . import generation_cases, training_cases
from .setup import BenchArguments, Setup, peak_gb
from .shapes import SHAPES, write_pair
from .table import table

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
Case = Callable[..., dict[str, Any]]  # of the setup and the loaded model


def main(argv: list[str]) -> None:
    parser = FlagParser("bench", __doc__)
    parser.add_dataclass(BenchArguments)
    args = fill(BenchArguments, parser.parse(argv))
    data = load_data(DataArguments(dataset=args.dataset, data_dir=args.data_dir))
    train = data.split("train", args.steps * args.train_batch_size)
    test = data.split("test", args.questions)

    record = {"format_version": FORMAT_VERSION, "settings": _settings(args), "machine": _machine(args), "cases": {}}
    machine: Any = record["machine"]
    args.dtype = machine["precision"]  # a checkpoint's own may be another
    output = Path(args.output) if args.output else None
    if output and output.exists():
        earlier = read_results(output)
        if any(earlier.get(name) != record[name] for name in ("settings", "machine")):
            raise CycleCoTError(f"{output} is from other settings or another machine. Choose another --output.")
        record = earlier
    elif output and not output.parent.is_dir():
        raise CycleCoTError(f"There is no folder {output.parent}. Make it, or choose another --output.")

    measured: Any = record["cases"]
    cases = plan(args)
    with tempfile.TemporaryDirectory() as folder:
        backbones = {role: getattr(args, role) or usual for role, usual in DEFAULT_PAIR.items()}
        if args.shapes:
            texts = (f"{data.task.base_instruction} {one.prompt} {one.target}" for one in data.split("train", 10_000))
            backbones = write_pair(SHAPES[args.shapes], texts, Path(folder))
        setup = Setup(args, data.train_task, train, test, backbones)
        for number, (name, case) in enumerate(cases.items(), 1):
            if name not in measured:
                logger.info("Case %d of %d: %s", number, len(cases), name)
                measured[name] = in_new_process(case, setup)
                if output:
                    write_json(output, record)
    print(table({name: measured[name] for name in cases}))
    print("- " + "; ".join(f"{name}: {value}" for name, value in machine.items()) + ".")


def plan(args: BenchArguments) -> dict[str, Case]:
    train = training_cases.train
    sizes = sorted({min(size, args.questions) for size in args.batch_sizes or ()})
    parts: dict[str, dict[str, Case]] = {
        "training": {
            "plain training": functools.partial(train, epochs=1, fast_path=False),
            "cached training": functools.partial(train, epochs=2, prefix_cache_gb=1e6),
            "uncached training": functools.partial(train, epochs=2, prefix_cache_gb=0),
            "prompt tuning": training_cases.tune_prompt,
        },
        "evaluation": {
            f"{engine} {size}": functools.partial(generation_cases.evaluate, batch_size=size, plain=plain)
            for engine, plain, tried in (("engine", False, sizes), ("generate", True, [*sizes, 1]))
            for size in tried
        },
        "answer": {"answer": generation_cases.answer},
        "draft": {"draft": generation_cases.draft},
    }
    return {name: case for part in args.parts or () for name, case in parts[part].items()}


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
            reasoner = setup.load()
            return case(setup, reasoner) | {"peak_gb": peak_gb(reasoner.model.device)}
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return {}


def _settings(args: BenchArguments) -> dict[str, Any]:
    free = ("parts", "batch_sizes", "output", "data_dir")  # these choose cases, and change none
    settings = {name: value for name, value in asdict(args).items() if name not in free}
    return {name: shown_name(value) if isinstance(value, str) else value for name, value in settings.items()}


def _machine(args: BenchArguments) -> dict[str, Any]:
    options = LoadOptions.parse(args.loading_options())
    hardware = hardware_name(torch.device("cuda" if torch.cuda.is_available() and args.device_map != "cpu" else "cpu"))
    precision = str(options.chosen_dtype()).removeprefix("torch.")
    versions = {name: version(name) for name in ("torch", "transformers", "trl", "peft")}
    return {"hardware": hardware, "precision": precision, "cyclecot": __version__, **versions}
