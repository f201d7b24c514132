"""Time training, generation and serving beside their baselines, on the same rows and in the same precision."""

import logging
import tempfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ... import __version__
from ...model.backbones import LoadOptions
from ...model.errors import CycleCoTError
from ..bench.running import in_new_process, on_model, plan
from ..bench.serving_cases import write_tasks
from ..bench.setup import BenchArguments, Setup
from ..bench.shapes import SHAPES, write_pair
from ..bench.table import table
from ..data import DataArguments, load_data
from ..evaluation.results import read_results
from ..generation.loading import DEFAULT_PAIR
from ..system.flags import FlagParser, fill
from ..system.hardware import hardware_name
from ..system.names import short_name
from ..system.storage import write_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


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
    cases = plan(args, data.task.kind == "label")
    with tempfile.TemporaryDirectory() as folder:
        backbones = {role: getattr(args, role) or usual for role, usual in DEFAULT_PAIR.items()}
        if args.shapes:
            texts = (f"{data.task.base_instruction} {one.prompt} {one.target}" for one in data.split("train", 10_000))
            backbones = write_pair(SHAPES[args.shapes], texts, Path(folder))
        setup = Setup(args, data.train_task, train, test, backbones, Path(folder))
        if any(name.startswith("serving") for name in cases.keys() - measured.keys()):
            in_new_process(on_model(write_tasks), setup)
        for number, (name, case) in enumerate(cases.items(), 1):
            if name not in measured:
                logger.info("Case %d of %d: %s", number, len(cases), name)
                measured[name] = in_new_process(case, setup)
                if output:
                    write_json(output, record)
    print(table({name: measured[name] for name in cases}))
    print("- " + "; ".join(f"{name}: {value}" for name, value in machine.items()) + ".")


def _settings(args: BenchArguments) -> dict[str, Any]:
    free = ("parts", "batch_sizes", "output", "data_dir")  # these choose cases, and change none
    settings = {name: value for name, value in asdict(args).items() if name not in free}
    return {name: short_name(value) if isinstance(value, str) else value for name, value in settings.items()}


def _machine(args: BenchArguments) -> dict[str, Any]:
    options = LoadOptions.parse(args.loading_options())
    hardware = hardware_name(torch.device("cuda" if torch.cuda.is_available() and args.device_map != "cpu" else "cpu"))
    precision = str(options.chosen_dtype()).removeprefix("torch.")
    versions = {name: version(name) for name in ("torch", "transformers", "trl", "peft")}
    return {"hardware": hardware, "precision": precision, "cyclecot": __version__, **versions}
