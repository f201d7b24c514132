"""`cyclecot eval` as a function."""

import logging
import os
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError, OutOfReachError
from ..data import DataArguments, load_data
from ..data.own_data import BUILT_IN
from ..evaluation.cautions import trained_on, unseen
from ..evaluation.controls import Control, training_rows_of
from ..evaluation.metrics import MetricArguments
from ..evaluation.results import CONTROLS
from ..evaluation.runner import check_evaluation, evaluate_model
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments, task_settings
from ..system.flags import fill
from .answering import GROUPS, flags_and_rows, named, reasoner_of

logger = logging.getLogger(__name__)


def evaluate(
    model: Any,
    dataset: Any,
    output_dir: str | os.PathLike | None = None,
    *,
    split: str = "test",
    max_eval_samples: int | None = None,
    thoughts: str = "own",
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `cyclecot eval` does: answer a dataset's questions, and score the answers.

    Args:
        model: A [`CycleCoTForCausalLM`], or the folder or Hub id of a checkpoint or of any causal language model.
        dataset: A benchmark's name, a file, a folder, a Hub id, a `datasets.Dataset`, or a list of rows.
        output_dir: Keeps the predictions and the results, and lets the same call resume.
        **settings: The command's other flags. `metric` may also be a function, or a loaded metric of `evaluate`.

    Returns:
        What results.json holds.

    Example:
        >>> rows = [{"question": "What is 2 + 3?", "answer": "5"}]
        >>> accuracy = evaluate("cyclecot-model", rows, max_new_tokens=8)["accuracy"]
    """
    flags, rows = flags_and_rows(settings, dataset, (*GROUPS, MetricArguments))
    if thoughts not in CONTROLS:
        raise CycleCoTError(f"There is no control {thoughts!r}. Choose from: {', '.join(CONTROLS)}.")
    generation = fill(GenerationArguments, flags)
    metric = fill(MetricArguments, flags).load_metric(fill(LoadArguments, flags).trust_remote_code)
    args, model = fill(DataArguments, flags), named(model)
    is_own = args.dataset not in BUILT_IN and (rows is not None or Path(args.dataset).expanduser().exists())
    trained = None
    with suppress(OutOfReachError):  # the flags and the rows are checked first
        trained = task_settings(model, settings.get("revision")) if is_own else None
    data = load_data(args, split == "test", rows, trained)
    hashes = None if split == "train" else trained_on(model, data, settings.get("revision"))
    data, left_out = unseen(data, split, hashes)
    if split == "train":
        logger.warning("Warning: --split train scores training rows, so it says nothing about new ones.")
    options: dict[str, Any] = {"split": split, "max_samples": max_eval_samples, "overwrite": overwrite}
    with tempfile.TemporaryDirectory() if output_dir is None else nullcontext(output_dir) as folder:
        check_evaluation(data, generation, Path(folder), **options, metric=metric)
        reasoner = reasoner_of(model, flags)
        options["control"] = Control(thoughts, training_rows_of(reasoner, data) if thoughts == "mean" else ())
        reasoner = reasoner.on_task(data)
        return evaluate_model(reasoner, data, generation, Path(folder), **options, metric=metric, left_out=left_out)
