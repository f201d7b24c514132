"""Comparing a trained model with its base on validation rows, and what follows where it ends below."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Data, Example
from ..evaluation.cautions import unseen
from ..evaluation.comparison import compare_predictions
from ..evaluation.folder import finished_lines
from ..evaluation.intervals import shown_difference
from ..evaluation.predictions import PREDICTIONS_FILE, read_predictions
from ..evaluation.results import RESULTS_FILE
from ..evaluation.runner import encode_questions, evaluate_model, examples_to_score
from ..generation.arguments import GenerationArguments
from ..generation.loading import Reasoner
from ..training.methods.rationales import right_chain
from .folder import BASE_FOLDER, CHECK_FOLDER
from .settings import Flags

logger = logging.getLogger(__name__)

NOT_GUESSED = ("number", "math")  # a right answer of these kinds vouches for its rationale
FEWEST_SOLVED, LEAST_SHARE_SOLVED = 8, 0.25  # by a base that is to write the rationales


def for_base(flags: Flags) -> GenerationArguments:
    """The base alone has no thoughts to vary, so its completions differ by sampling."""
    args = flags.generation
    return replace(args, thought_noise=0.0, temperature=args.temperature or None) if args.thought_noise else args


def check_against_base(
    model: CycleCoTForCausalLM, flags: Flags, data: Data, validation_rows: int, seen: set[str], folder: Path
) -> str | None:
    """A warning, if the model answers fewer of some validation rows than its base alone."""
    reasoner, data = Reasoner(model), replace(data, task=data.train_task)
    count = min(flags.run.check_rows, validation_rows)
    if not count:
        return None
    try:
        data, left_out = unseen(data, "validation", seen)
        count = len(encode_questions(reasoner, examples_to_score(data, "validation", count), flags.generation))
    except CycleCoTError as error:
        logger.warning("The model is not compared with its base on the validation rows. %s", error)
        return None
    logger.info("Scoring the model and its base alone on %d validation rows.", count)
    options: dict[str, Any] = {"split": "validation", "max_samples": count, "left_out": left_out}
    options["overwrite"] = flags.run.overwrite
    own = evaluate_model(reasoner, data, flags.generation, folder, **options)
    with reasoner.as_bare_base() as bare:
        base = evaluate_model(bare, data, for_base(flags), folder / BASE_FOLDER, **options)
    if own["accuracy"] >= base["accuracy"] or flags.training.process_index:
        return None
    change = compare_predictions(read_predictions(folder / BASE_FOLDER), read_predictions(folder))
    warning = (
        f"This model ends below its base alone on {count} validation rows: {100 * own['accuracy']:.1f} % against "
        f"{100 * base['accuracy']:.1f} %, a change of "
        f"{shown_difference(change['difference'], change['ci_low'], change['ci_high'])} points."
    )
    logger.warning(warning)
    return warning


def may_train_twice(flags: Flags, data: Data, rows: list[Example]) -> bool:
    """Whether the base's own rationales could take the place of these rows'."""
    run, config = flags.run, flags.config()
    is_published_method = config.has_papers_projector or config.traits.has("stages")
    if run.rationales != "auto" or run.start_from or is_published_method:
        return False
    return data.train_task.kind in NOT_GUESSED and not all(row.is_answer_alone for row in rows)


def takes_own_rationales(flags: Flags, data: Data, rows: list[Example], folder: Path) -> bool:
    """Whether the model in `folder`, which the check found below its base, gives way to another."""
    is_in_use = (folder / RESULTS_FILE).exists()  # an earlier command has scored it, and may have pushed it
    if is_in_use or not may_train_twice(flags, data, rows):
        return False
    lines = finished_lines(folder / CHECK_FOLDER / BASE_FOLDER / PREDICTIONS_FILE)
    solved = {line["id"]: bool(right_chain(line, flags.run.rationale_max_tokens)) for line in lines}
    return sum(solved.values()) >= max(FEWEST_SOLVED, LEAST_SHARE_SOLVED * len(solved))
