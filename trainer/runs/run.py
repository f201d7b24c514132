"""One run from start to end: check, train, score, write the card, and push if asked."""

import contextlib
import gc
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.backbones import LoadOptions
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Data, Example
from ..evaluation.cautions import (
    cut_anew,
    hashes_of,
    remember_training,
    trained_on,
    unseen,
    validate_on_unseen,
    write_record,
)
from ..evaluation.comparison import compare_controls
from ..evaluation.controls import Control
from ..evaluation.results import CONTROLS, CONTROLS_FOLDER
from ..evaluation.runner import check_evaluation, encode_questions, evaluate_model
from ..evaluation.shards import Processes
from ..generation.loading import Reasoner
from ..generation.random_weights import RandomBackbone
from ..system.storage import lock_folder
from . import dry_run
from .against_base import FEWEST_SOLVED, check_against_base, for_base, may_train_twice, takes_own_rationales
from .folder import BASE_FOLDER, CHECK_FOLDER, FIRST_MODEL, RunFolder, settings_of
from .own_code import custom_defaults, load_model_class
from .publishing import check_destination, push_if_asked, write_run_card
from .recipes import flags_from, run_parser, with_recipe
from .result import RunResult
from .settings import Flags
from .stages import TO_RESUME, data_of_run, load_model, new_model, train_model, training_rows

logger = logging.getLogger(__name__)


def train(
    config: str | os.PathLike | None = None,
    *,
    model_class: type[CycleCoTForCausalLM] | str = CycleCoTForCausalLM,
    **settings: Any,
) -> RunResult | None:
    """Do what `cyclecot train` does: train a model, score it, write its card, and push it if asked.

    Args:
        config: A recipe's file or name.
        model_class: A subclass to train.
        **settings: The command's flags, and any settings that the subclass's config adds. `metric` may be a function.

    Returns:
        A [`RunResult`]. It is None after a dry run, and in all processes but the first.

    Example:
        >>> result = train(dataset="word_problems", max_train_samples=8, max_eval_samples=4, output_dir="out")
        >>> accuracy = result.results["accuracy"]
    """
    if not isinstance(settings.get("dataset", ""), str | os.PathLike):
        raise CycleCoTError("train takes a dataset's name or path. For rows in memory, use CycleCoTTrainer.")
    model_class = load_model_class(model_class) if isinstance(model_class, str) else model_class
    custom = {name: settings.pop(name) for name in custom_defaults(model_class) if name in settings}
    custom |= {"metric": settings.pop("metric")} if not isinstance(settings.get("metric"), str | None) else {}
    flags = flags_from(with_recipe(config, run_parser().checked(settings, "the call")) | custom, model_class)
    if flags.run.dry_run:
        print(describe_run(flags))
        return None
    return run(flags)


def run(flags: Flags, on_scored: Callable[[RunResult], None] = lambda result: None) -> RunResult | None:
    """It trains once, or twice where the data's rationales harm the base."""
    with contextlib.suppress(_BelowBaseError):
        return _run(flags, on_scored)
    gc.collect()  # the first model's backbones
    flags.training.resume_from_checkpoint = None
    try:
        return _run(
            replace(flags, run=replace(flags.run, rationales="self", overwrite=True)), on_scored, is_second=True
        )
    except KeyboardInterrupt:  # the folder holds a run by now, so the same command alone would be refused
        raise KeyboardInterrupt(TO_RESUME) from None


class _BelowBaseError(Exception):
    """The data's rationales have harmed a base that can write its own."""


def _run(flags: Flags, on_scored: Callable[[RunResult], None], is_second: bool = False) -> RunResult | None:
    """All that can be refused is refused before the first optimizer step."""
    run, training = flags.run, flags.training
    leads = training.process_index == 0
    if not leads:
        logging.getLogger("cyclecot").setLevel(logging.ERROR)
    data, rows, validation, seen = _rows(flags)
    folder = RunFolder(flags, settings_of(flags, data.train_task, [rows, validation]), is_second)
    data, left_out = unseen(data, "test", seen)
    scoring: dict[str, Any] = {"max_samples": run.max_eval_samples, "metric": flags.metric}
    check_evaluation(data, flags.generation, folder.path, **scoring, overwrite=run.overwrite or not folder.finished)
    scoring |= {"left_out": left_out, "overwrite": run.overwrite}

    with lock_folder(folder.path, "run") if leads else contextlib.nullcontext():
        if leads:
            check_destination(flags, data, folder)
        model = load_model(flags, data, folder)
        if leads:
            folder.hold_to(Reasoner(model).describe())
        _check_test_prompts(model, flags, data)
        trained = folder.finished or train_model(model, flags, data, rows, validation, folder)
        remember_training(model, seen)
        if leads:
            write_record(folder.path, seen)  # with what a checkpoint without a record is presumed to have seen
        try:
            warning = check_against_base(model, flags, data, len(validation), seen, folder.path / CHECK_FOLDER)
            if Processes().on_main(lambda: bool(warning) and takes_own_rationales(flags, data, rows, folder.path)):
                if leads:
                    model.save_pretrained(kept := folder.path / FIRST_MODEL)
                    write_record(kept, seen)
                    logger.warning("It is kept in %s, and another is trained on the base's own rationales.", kept)
                raise _BelowBaseError
            results, baseline = _score(model, flags, data, rows, folder.path, scoring)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("The model is saved. To finish scoring it, add --resume_from_checkpoint.") from None
        if not leads:
            return None
        controls = compare_controls(folder.path)
        result = RunResult(model, folder.path, trained["training"], results, baseline, controls, warning)
        write_run_card(flags, data, result, trained["notes"])
        on_scored(result)
        result.url = push_if_asked(flags, data, folder)
        return result


def describe_run(flags: Flags) -> str:
    data, rows, validation, _ = _rows(flags)
    kind = type(flags.model_class.__name__, (flags.model_class,), {"backbone_class": RandomBackbone})
    options = flags.backbones.loading_options(flags.training.device)
    options |= {"dtype": LoadOptions.parse(options).chosen_dtype(), "device_map": "meta"}
    options |= {"initial_gain": "one", "thought_size": None}  # no weights, so no RMS
    text = dry_run.describe(new_model(kind, flags, data, options), flags, rows, validation)
    if min(flags.run.check_rows, len(validation)) >= FEWEST_SOLVED and may_train_twice(flags, data, rows):
        text += "\nIf this model ends below its base, another may be trained on the base's own rationales."
    return text


def _rows(flags: Flags) -> tuple[Data, list[Example], list[Example], set[str]]:
    """The data, the rows to train and to validate on, and the hashes of all that the model will have seen."""
    data, start = data_of_run(flags), flags.run.start_from
    if earlier := start and trained_on(start, data):
        cut_anew(data, earlier)
        if not validate_on_unseen(data, earlier):
            training = flags.training
            training.eval_strategy, training.early_stopping_patience = "no", 0
            training.eval_on_start = training.load_best_model_at_end = False
    rows, validation = training_rows(flags, data)
    return data, rows, validation, hashes_of(rows).union(earlier or ())


def _check_test_prompts(model: CycleCoTForCausalLM, flags: Flags, data: Data) -> None:
    reasoner, examples = Reasoner(model), data.split("test", flags.run.max_eval_samples)
    encode_questions(reasoner.with_task(data), examples, flags.generation, "Test question")
    for name in ("own", *(flags.run.controls or ())):
        Control(name).check(reasoner, examples, flags.generation)


def _score(
    model: CycleCoTForCausalLM, flags: Flags, data: Data, rows: list[Example], folder: Path, options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The model's results on the test rows and, if asked, those of its base alone. Controls go to their folders."""
    reasoner, baseline = Reasoner(model), None
    reasoner = reasoner.with_task(data)
    results = evaluate_model(reasoner, data, flags.generation, folder, **options)
    if flags.run.score_base:
        logger.info("Scoring the base alone.")
        with reasoner.as_bare_base() as bare:
            baseline = evaluate_model(bare, data, for_base(flags), folder / BASE_FOLDER, **options)
    for name in flags.run.controls or ():
        logger.info("Scoring with %s.", CONTROLS[name])
        own_folder = folder / CONTROLS_FOLDER / name
        evaluate_model(reasoner, data, flags.generation, own_folder, **options, control=Control(name, rows))
    return results, baseline
