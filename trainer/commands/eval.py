"""Score a CycleCoT checkpoint, or any causal language model, on a dataset."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env
from transformers.utils.logging import disable_progress_bar

from ...model.errors import CycleCoTError
from ..data import DataArguments
from ..evaluation.metrics import MetricArguments
from ..evaluation.results import CONTROLS, summary
from ..evaluation.shards import Processes
from ..runs.answering import GROUPS
from ..runs.evaluating import evaluate
from ..system.flags import FlagParser

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    parser = FlagParser("eval", __doc__)
    parser.add_argument("model", help="A folder or a Hub id.")
    parser.add_argument("--output_dir", type=Path, required=True, help="Where the predictions and results go.")
    parser.add_argument("--overwrite", action="store_true", help="Start again, and replace an earlier evaluation.")
    parser.add_argument("--split", choices=["train", "validation", "test"], default="test", help="Default: test.")
    parser.add_argument("--max_eval_samples", type=int, help="Score a seeded sample, the same for every model.")
    parser.add_argument("--thoughts", choices=CONTROLS, default="own", help="What the slots get. Default: own.")
    for arguments in (MetricArguments, *GROUPS):
        parser.add_dataclass(arguments)
    settings: dict[str, Any] = {"dataset": DataArguments.dataset} | vars(parser.parse(argv))
    with _launched(settings):
        results = evaluate(**settings)
        if Processes().index == 0:
            logger.info("%s: %s", results["data"]["task"], summary(results))
            print(json.dumps(results, indent=2))


@contextmanager
def _launched(settings: dict[str, Any]) -> Iterator[None]:
    """Under `torchrun` or `accelerate launch`, join the other processes and take this one's own device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield
        return
    if settings.get("device_map") not in (None, "cpu"):
        raise CycleCoTError(
            "Each process loads the model on a device of its own. Leave --device_map out, or start a single process."
        )
    cpu = settings.get("device_map") == "cpu" or parse_flag_from_env("ACCELERATE_USE_CPU")
    state = PartialState(cpu=cpu or not torch.accelerator.is_available())
    settings["device_map"] = "cpu" if state.device.type == "cpu" else str(state.device)
    if not state.is_main_process:
        logging.getLogger("cyclecot").setLevel(logging.WARNING)
        disable_progress_bar()
    try:
        yield
    finally:
        state.destroy_process_group()
